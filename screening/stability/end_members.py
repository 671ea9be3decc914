"""End members: a prototype's decorations with repeated elements, such as KMgF3 for KMgF2H.

A reference lacks most of them, and a compound that lies above them only seems stable.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import combinations, permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dft.calculators.potential import Potential
from dft.core.elements import NUMBERS, SYMBOLS
from dft.hull import Hull
from screening.engine.relax import hash_decorations, relax_decorations
from screening.engine.shards import open_shard_runner
from screening.engine.table import Columns, format_formulas
from screening.spaces import SpaceSettings
from screening.spaces.prototype import Prototype
from screening.spaces.space import build_numbering
from screening.stability.phases import select_lower_phases

if TYPE_CHECKING:
    from screening.engine.scorer import Scorer
    from training.model import Model

_MAX_ENUMERATED_SITES = 5  # 6 sites have 45,936 end members for one compound
_MAX_UNFILTERED_COUNT = 500  # relaxing these takes about as long as loading the network
# eV/atom above the hull that a prediction less 2σ may have, if the model knows the prototype and if not.
_TRAINED_MARGIN, _UNTRAINED_MARGIN = 0.1, 0.25
_SHARD_SIZE = 2**15


def find_end_members(
    prototype: Prototype,
    numbers: np.ndarray,
    hull: Hull,
    potential: Potential,
    *,
    model: Model | None = None,
    elemental: Mapping[str, float] | None = None,
    checked: np.ndarray | None = None,
    **options: Any,
) -> pa.Table:
    """Find the end members of some compounds that lie below a hull.

    Args:
        prototype: The compounds' prototype.
        numbers: (n, sites) atomic numbers of the compounds.
        hull: The known phases, on the scale of `potential`.
        potential: Relaxes the end members.
        model: Shortlists them if there are many; by default the shipped one.
        elemental: The reference's total energies of the elements in eV/atom, if it has them.
        checked: (m, sites) compounds of an earlier call, whose end members are left out.
        **options: `directory`, `actors`, `keep_actors` and `progress`, as for `relax_candidates`.

    Returns:
        The table of `select_lower_phases`.
    """
    covered = np.isin(numbers, [NUMBERS[symbol] for symbol in hull.elements]).all(axis=1)
    members = list_end_members(prototype, numbers[covered])
    if checked is not None:
        members = members[~np.isin(_encode_rows(members), _encode_rows(list_end_members(prototype, checked)))]
    if len(members) > _MAX_UNFILTERED_COUNT:
        members = members[shortlist_end_members(prototype, members, hull, model, **options)]
    table = relax_decorations(
        prototype, members, potential, elemental=elemental, description="Relaxing end members", **options
    )
    return select_lower_phases(format_formulas(members, prototype.amounts).astype(str).tolist(), table, hull)


def list_distinct_systems(prototype: Prototype, numbers: np.ndarray) -> np.ndarray:
    """Reduce (n, sites) atomic `numbers` to one row for each set of end members."""
    is_enumerated = len(prototype.sites) <= _MAX_ENUMERATED_SITES
    return _find_unique_rows(np.sort(numbers, axis=1) if is_enumerated else numbers)


def list_end_members(prototype: Prototype, numbers: np.ndarray) -> np.ndarray:
    """List the decorations with a repeated element that the chemical systems of some compounds have.

    Pure elements and symmetry equivalents are left out. A prototype with more than five sites has too many,
    so there only those are listed in which one site of a compound takes the element of another.

    Args:
        prototype: The compounds' prototype.
        numbers: (n, sites) atomic numbers of the compounds.

    Returns:
        (end members, sites) atomic numbers.
    """
    site_count, numbers = len(prototype.sites), numbers.astype(np.uint8)
    sites = np.arange(site_count)
    if site_count > _MAX_ENUMERATED_SITES:
        patterns = [np.where(sites == old, new, sites) for old, new in permutations(sites, 2)]
        members = _find_unique_rows(numbers[:, patterns].reshape(-1, site_count))
        return members[(members != members[:, :1]).any(axis=1)]
    systems, parts = list_distinct_systems(prototype, numbers), [numbers[:0]]
    for size in range(2, site_count):
        subsystems = _find_unique_rows(systems[:, list(combinations(sites, size))].reshape(-1, size))
        subsystems = subsystems[(np.diff(subsystems, axis=1) > 0).all(axis=1)]
        parts.append(subsystems[:, _list_patterns(prototype, size)].reshape(-1, site_count))
    return np.concatenate(parts)


def shortlist_end_members(
    prototype: Prototype, members: np.ndarray, hull: Hull, model: Model | None = None, **options: Any
) -> np.ndarray:
    """Return the rows of `members` that the network cannot rule out. See `find_end_members`."""
    from screening.engine.scorer import create_scorer
    from training.model import Model

    model = model or Model.load()
    is_known = np.isin(members, [NUMBERS[symbol] for symbol in model.metadata.elements]).all(axis=1)
    can_use_hull = "e_form" in model.targets and model.scale == hull.scale
    if not is_known.any() or not (can_use_hull or "e_above_hull" in model.targets):
        return np.arange(len(members))
    rows, margin = (
        np.flatnonzero(is_known),
        _TRAINED_MARGIN if prototype.name in model.prototypes else _UNTRAINED_MARGIN,
    )
    shards = np.array_split(rows, max(-(-len(rows) // _SHARD_SIZE), min(4, len(rows))))
    tasks = {
        f"end member shard {number} of {len(shards)}": partial(_shortlist_shard, members[shard], margin)
        for number, shard in enumerate(shards, 1)
    }
    elements = np.flatnonzero(np.bincount(members[rows].ravel()))
    create_context = partial(
        create_scorer, prototype, elements, model, hull if can_use_hull else None, len(rows)
    )
    inputs = (hash_decorations(prototype, members), model.digest, hull.version, margin)
    with open_shard_runner(
        options.pop("directory", None), inputs, create_context, len(tasks), **options
    ) as runner:
        results = runner.run(tasks, "Screening end members").values()
    kept = [shard[result["row"]] for shard, result in zip(shards, results, strict=True)]
    return np.sort(np.concatenate([np.flatnonzero(~is_known), *kept]))


def _shortlist_shard(members: np.ndarray, margin: float, scorer: Scorer) -> Columns:
    columns = scorer.score_probe_variant(scorer.load_numbers(members))
    is_excluded = columns["e_above_hull"] - 2 * columns["sigma"] > margin
    return {"row": np.flatnonzero(~is_excluded.cpu().numpy())}


def _list_patterns(prototype: Prototype, size: int) -> np.ndarray:
    """(patterns, sites) the inequivalent ways to put all the elements 0 to `size` − 1 on the sites."""
    symbols = list(SYMBOLS[1 : size + 1])
    settings = SpaceSettings(elements=symbols, repeats=True, must_contain=[[symbol] for symbol in symbols])
    _, numbering = build_numbering(prototype, settings)
    return numbering.numbers(np.arange(numbering.size)) - 1


def _find_unique_rows(numbers: np.ndarray) -> np.ndarray:
    """`np.unique(axis=0)` for up to eight atomic numbers a row, some ten times as fast."""
    return numbers[np.unique(_encode_rows(numbers), return_index=True)[1]]


def _encode_rows(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.int64) @ (128 ** np.arange(numbers.shape[1])[::-1])
