"""The compounds that users name: formulas, structure files and structure objects."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, SUBSCRIPTS_TO_DIGITS, parse_formula, reduce_composition, write_formula
from dft.core.errors import InputError
from dft.io.compositions import is_composition, write_composition
from screening.spaces.prototype import Prototype

Assignments = list[list[int]]  # the ways to put a formula on the sites, as atomic numbers by site

_TERM = re.compile(r"([A-Z][a-z]*)([1-9]\d{0,2})?")
_PATH = re.compile(r"/|\.[A-Za-z]|^(POS|CONT)CAR")


class Compound(NamedTuple):
    """One formula or structure of the input.

    Attributes:
        source: The formula as given, or the file and the position in it.
        prototype: What a formula is put on.
        content: A structure, a formula's assignments, or the bare formula of a table row without a cell.
    """

    source: str
    prototype: Prototype
    content: Crystal | Assignments | str


def list_inputs(inputs: Any) -> list[Any]:
    """Wrap a single input in a list: iterating over it would give its characters, elements or atoms."""
    is_single = (
        isinstance(inputs, str | os.PathLike | Crystal) or is_composition(inputs) or hasattr(inputs, "pbc")
    )
    return [inputs] if is_single else list(inputs)


def read_input(given: Any, position: int, prototype: Prototype) -> list[Compound]:
    """Read a formula, a `Composition`, a structure file or a structure object.

    Args:
        given: The input.
        position: Its 1-based position among the inputs, which names a structure object.
        prototype: What a formula is put on.

    Raises:
        InputError: A formula is invalid or does not fit `prototype`, or a structure is invalid.
    """
    if is_composition(given):
        formula = write_composition(given)
        return [Compound(formula, prototype, _list_assignments(formula, prototype))]
    # Unlike `Path.is_file`, `os.path.isfile` accepts an overlong name.
    if isinstance(given, str) and not _PATH.search(given) and not os.path.isfile(given):  # noqa: PTH113
        return [Compound(str(given), prototype, read_formula(given, prototype))]
    from dft.io.structures import read_crystals, validate_crystal

    if isinstance(given, str | Path):
        crystals = read_crystals(given)
        return [
            Compound(f"{given}:{number}" if len(crystals) > 1 else str(given), prototype, crystal)
            for number, crystal in enumerate(crystals, 1)
        ]
    try:
        return [Compound(f"structure {position}", prototype, validate_crystal(Crystal.from_any(given)))]
    except InputError as error:
        raise InputError(f"structure {position}: {error}") from None


def read_formula(formula: str, prototype: Prototype) -> Assignments:
    """Return the one assignment of a formula in site order, or else all that its composition has."""
    numbers = parse_site_numbers(formula, prototype)
    return [numbers] if numbers else _list_assignments(formula, prototype)


def parse_site_numbers(formula: str, prototype: Prototype) -> list[int] | None:
    """Read a formula in the order of the prototype's sites.

    Returns:
        The atomic number on each site, or None if the formula does not fit the sites in its own order.

    Raises:
        InputError: `formula` is invalid.
    """
    text = "".join(formula.translate(SUBSCRIPTS_TO_DIGITS).split())
    terms = _TERM.findall(text)
    if not terms or "".join(map("".join, terms)) != text or not all(symbol in NUMBERS for symbol, _ in terms):
        parse_formula(formula)
        return None
    amounts, counts = prototype.amounts.tolist(), [int(count or 1) for _, count in terms]
    if counts == amounts:
        return [NUMBERS[symbol] for symbol, _ in terms]
    # Sr2Ti2O6 is SrTiO3, so only the fractions of consecutive atoms count.
    atoms = [NUMBERS[symbol] for (symbol, _), count in zip(terms, counts, strict=True) for _ in range(count)]
    bounds = [bound * len(atoms) for bound in accumulate(amounts, initial=0)]
    total = sum(amounts)
    sites = [set(atoms[start // total : -(-stop // total)]) for start, stop in pairwise(bounds)]
    return [min(site) for site in sites] if all(len(site) == 1 for site in sites) else None


def _list_assignments(formula: str, prototype: Prototype) -> Assignments:
    """List every way to put the composition of `formula` on the sites, whatever its order."""
    counts, amounts = reduce_composition(parse_formula(formula)), prototype.amounts.tolist()
    multiple, remainder = divmod(sum(amounts), sum(counts.values()))

    def fill_sites(site: int, remaining: dict[int, int]) -> Iterator[list[int]]:
        if site == len(amounts):
            yield []
            return
        for number, count in remaining.items():
            if count >= amounts[site]:
                for rest in fill_sites(site + 1, remaining | {number: count - amounts[site]}):
                    yield [number, *rest]

    unit = {NUMBERS[symbol]: count * multiple for symbol, count in counts.items()}
    if not remainder and (assignments := list(fill_sites(0, unit))):
        return assignments
    example = write_formula(dict(zip(prototype.example, amounts, strict=True)))
    raise InputError(
        f"{formula!r} does not fit {prototype.name}, whose compounds have the proportions of {example}: "
        "give another --prototype or a structure file"
    )
