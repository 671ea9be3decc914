"""Questions about results: filters, the MongoDB query that they stand for, and flat rows as the answer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import TYPE_CHECKING, Any

from dft.core.elements import get_atomic_number, parse_formula, reduce_composition
from dft.core.errors import InputError

if TYPE_CHECKING:
    from dft.store import Store

MAGNETIC = 0.1  # μB/cell: smaller moments are numerical noise
_MAX_RESULT_ELEMENTS = 8  # a prototype has no more sites

# A row has `formula`, one key a site, and then these.
COLUMNS: dict[str, type] = {
    "c_over_a": float,
    "e_above_hull": float,
    "sigma": float,
    "predicted": float,
    "potential_e_above_hull": float,
    "e_form": float,
    "decomposition": dict,
    "decomposition_ids": dict,
    "known_id": str,
    "known_structure": bool,
    "checks": str,
    "dynamically_stable": bool,
    "lowest_frequency": float,
    "band_gap": float,
    "magnetization": float,
    "in_prototype": bool,
    "calculator": str,
    "model_labelled": bool,
    "scale": str,
    "campaign": str,
    "round": int,
    "index": int,
    "chosen": str,
    "model": str,
    "hull": str,
    "calculation": str,
    "folder": str,
    "distortion": str,
    "energy_gain": float,
    "lattice": str,  # of an alloy, as is the next
    "n_atoms": int,
    "note": str,
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A result must meet all that are given. One with no gap or moment meets no filter on it."""

    elements: Sequence[str] = ()  # has all of these
    without: Sequence[str] = ()  # has none of these
    sites: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a site holds one of its elements
    formula: str | None = None  # has this composition, in any order of the elements
    max_distance: float | None = None  # eV/atom above the hull
    min_gap: float | None = None  # eV
    max_gap: float | None = None
    magnetic: bool | None = None
    known: bool | None = None  # the reference lists the composition, or was searched and does not
    round: int | None = None
    calculator: str | None = None
    campaign: str | None = None
    limit: int | None = None  # the maximum row count, nearest the hull first


def query(store: Store, **filters: Any) -> list[dict[str, Any]]:
    """Find results.

    Args:
        store: An open store.
        **filters: The fields of `Filters`. Distances are in eV/atom and band gaps in eV.

    Returns:
        The results that meet every filter, nearest the hull first. A row has `formula`, one key for each
        site, and the keys of `COLUMNS`.

    Raises:
        InputError: A filter has an invalid formula or value, or names an unknown element, site, calculator
            or campaign.
    """
    return list(stream_rows(store, Filters(**filters)))


def stream_rows(store: Store, filters: Filters) -> Iterator[dict[str, Any]]:
    """Iterate over the rows of `query`. Invalid filters raise `InputError` before the iteration."""
    check_filters(store, filters)
    return map(flatten_result, store.results.stream_results(build_mongo_filter(filters), filters.limit))


def get_site_names(store: Store, campaign: str | None = None) -> list[str]:
    """Return the distinct site names of the campaign `campaign`, or of all campaigns."""
    return list(
        dict.fromkeys(
            site for each in store.campaigns.find_campaigns(campaign) for site in each.get("sites", [])
        )
    )


def build_mongo_filter(filters: Filters) -> dict[str, Any]:
    """Build the filter document for the collection `results`."""
    terms: list[dict[str, Any]] = [{"elements": symbol} for symbol in _to_list(filters.elements)]
    for site, symbols in filters.sites.items():
        # The second term is redundant, but lets one index on `elements` serve every site name.
        terms += [{f"sites.{site}": {"$in": _to_list(symbols)}}, {"elements": {"$in": _to_list(symbols)}}]
    if filters.without:
        terms.append({"elements": {"$nin": _to_list(filters.without)}})
    if filters.magnetic:
        terms.append({"$or": [{"magnetization": {"$gt": MAGNETIC}}, {"magnetization": {"$lt": -MAGNETIC}}]})
    elif filters.magnetic is not None:
        terms.append({"magnetization": {"$gte": -MAGNETIC, "$lte": MAGNETIC}})
    if filters.known is not None:
        terms.append({"known_id": {"$type": "string" if filters.known else "null"}})
    comparisons = [
        ("e_above_hull", "$lte", filters.max_distance),
        ("band_gap", "$gte", filters.min_gap),
        ("band_gap", "$lte", filters.max_gap),
        ("formula", "$in", None if filters.formula is None else _list_formula_spellings(filters.formula)),
        ("round", "$eq", filters.round),
        ("calculator", "$eq", filters.calculator),
        ("campaign", "$eq", filters.campaign),
    ]
    terms += [{key: {operator: value}} for key, operator, value in comparisons if value is not None]
    return {"$and": terms} if terms else {}


def _list_formula_spellings(formula: str) -> list[str]:
    """List the reduced formula in every order of its elements, since results store it in site order."""
    counts = reduce_composition(parse_formula(formula))
    terms = [f"{symbol}{count}" if count > 1 else symbol for symbol, count in counts.items()]
    return ["".join(order) for order in permutations(terms)] if len(terms) <= _MAX_RESULT_ELEMENTS else []


def _to_list(symbols: Sequence[str]) -> list[str]:
    return [symbols] if isinstance(symbols, str) else list(symbols)


def check_filters(store: Store, filters: Filters) -> None:
    """Refuse a misspelt filter, which would otherwise give an empty result."""
    known = get_site_names(store, filters.campaign)
    for site in filters.sites:
        if site not in known:
            raise InputError(f"no site is named {site!r}; the sites are {known}")
    for symbols in [filters.elements, filters.without, *filters.sites.values()]:
        for symbol in _to_list(symbols):
            get_atomic_number(symbol)
    if filters.calculator is not None:
        used = store.results.list_calculators()
        if used and filters.calculator not in used:
            raise InputError(f"no result is from the calculator {filters.calculator!r}; they are from {used}")
    for name in ("max_distance", "min_gap", "max_gap"):
        if math.isnan(getattr(filters, name) or 0):
            raise InputError(f"{name} must be a number, not nan")
    for name in ("round", "limit"):
        if (count := getattr(filters, name)) is not None and not 1 <= count < 2**63:
            raise InputError(f"{name} must be a count from 1, not {count}")


def flatten_result(result: Mapping[str, Any]) -> dict[str, Any]:
    row = {"formula": result["formula"], **(result.get("sites") or {})}
    for key in COLUMNS:
        value = result.get(key)
        row[key] = value if value == value else None  # JSON has no NaN
    return row
