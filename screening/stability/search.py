"""The search for competing phases that a reference lacks, on the prototypes of a library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, parse_formula
from dft.hull import Hull
from screening.engine.relax import relax_crystals
from screening.stability.library import MAX_SITES, Candidates, PrototypeLibrary, load_shipped_library
from screening.stability.phases import select_lower_phases

if TYPE_CHECKING:
    from training.model import Model

# The relaxations for one combination of elements, by their number, and for a compound's own composition.
BUDGETS, OWN_BUDGET = {2: 15, 3: 70, 4: 50}, 15
_PREDICTIONS_PER_RELAXATION = 4
_MAX_STEPS = 40  # a cell that needs more is far from any minimum of its prototype
_ENERGY_PER_LOG_PRIOR = (
    0.06  # eV/atom of predicted hull distance that weigh as much as a factor e in the prior
)
_SIZE_PENALTY = 1.0  # the power of the atom count that a candidate's cost grows with


def find_competitors(
    formulas: Iterable[str],
    hull: Hull,
    potential: Potential,
    *,
    model: Model | None = None,
    library: PrototypeLibrary | None = None,
    searched: Iterable[str] = (),
    **options: Any,
) -> pa.Table:
    """Search the chemical systems of some compounds for phases below a hull.

    Args:
        formulas: The compounds. Those with an element that `hull` lacks are ignored.
        hull: The known phases, on the scale of `potential`.
        potential: Relaxes the shortlist.
        model: The network that helps to choose it; by default the shipped one.
        library: The prototypes; by default the shipped ones.
        searched: The formulas of earlier calls, whose combinations of elements are left out.
        **options: Those of `relax_crystals`.

    Returns:
        The table of `select_lower_phases`.
    """
    from training.model import Model

    compositions = [each for each in map(parse_formula, formulas) if each.keys() <= set(hull.elements)]
    crystals = shortlist_competitors(
        compositions,
        hull,
        library or load_shipped_library(),
        model or Model.load(),
        map(parse_formula, searched),
    )
    crystals = [crystal for crystal in crystals if not potential.describe_known_error(crystal.composition)]
    limited = potential.model_copy(update={"max_steps": min(potential.max_steps, _MAX_STEPS)})
    relaxed = relax_crystals(crystals, limited, description="Relaxing competitors", **options)
    return select_lower_phases([crystal.formula for crystal in crystals], relaxed, hull)


def shortlist_competitors(
    compositions: Iterable[Mapping[str, float]],
    hull: Hull,
    library: PrototypeLibrary,
    model: Model,
    searched: Iterable[Mapping[str, float]] = (),
) -> list[Crystal]:
    """Choose the cells most likely to lower the hull in the chemical systems of some compounds.

    Each combination of two to four elements is searched once, however many compounds contain it. Candidates
    are ranked by how many known phases they resemble, and by the network's prediction.

    Args:
        compositions: The compounds. Their elements must be in `hull`.
        hull: The known phases.
        library: The prototypes.
        model: The network. It is not used for elements that it does not know.
        searched: Compounds whose combinations of elements are left out.

    Returns:
        The unrelaxed cells.
    """
    counts, earlier = (
        [{NUMBERS[symbol]: amount for symbol, amount in each.items()} for each in group]
        for group in (compositions, searched)
    )
    systems = _list_subsystems(counts) - _list_subsystems(earlier)
    pools = [(library.list_candidates(system), BUDGETS[len(system)]) for system in sorted(systems)]
    pools += [(_list_polymorphs(library, each), OWN_BUDGET) for each in counts if 1 < len(each) <= MAX_SITES]
    if not pools:
        return []
    chosen = Candidates.join([_choose_candidates(*pool, hull, library, model) for pool in pools])
    rows = np.unique(np.column_stack([chosen.prototypes, chosen.numbers]), axis=0, return_index=True)[1]
    return library.build_crystals(chosen[rows])


def _list_subsystems(counts: list[dict[int, float]]) -> set[tuple[int, ...]]:
    return {subset for each in counts for size in BUDGETS for subset in combinations(sorted(each), size)}


def _list_polymorphs(library: PrototypeLibrary, counts: Mapping[int, float]) -> Candidates:
    candidates = library.list_candidates(sorted(counts))
    amounts, expected = library.amounts[candidates.prototypes], np.zeros(max(counts) + 1)
    expected[list(counts)] = np.array(list(counts.values())) / sum(counts.values())
    fractions = amounts / amounts.sum(axis=1, keepdims=True)
    return candidates[np.isclose(fractions, expected[candidates.numbers]).all(axis=1)]


def _choose_candidates(
    candidates: Candidates, budget: int, hull: Hull, library: PrototypeLibrary, model: Model
) -> Candidates:
    atom_counts = library.amounts[candidates.prototypes].sum(axis=1)
    scores = library.compute_log_priors(candidates) - _SIZE_PENALTY * np.log(atom_counts)
    rows = np.argsort(-scores, kind="stable")[: _PREDICTIONS_PER_RELAXATION * budget]
    candidates, scores = candidates[rows], scores[rows]
    if len(rows) > budget:
        scores -= _predict_distances(candidates, hull, library, model).clip(min=0) / _ENERGY_PER_LOG_PRIOR
    return candidates[np.argsort(-scores, kind="stable")[:budget]]


def _predict_distances(
    candidates: Candidates, hull: Hull, library: PrototypeLibrary, model: Model
) -> np.ndarray:
    """Zeros where the model cannot predict them."""
    known = {0, *(NUMBERS[symbol] for symbol in model.elements)}
    if (
        not known.issuperset(candidates.numbers[0].tolist())
        or model.metadata.architecture.network == "elemnet"
    ):
        return np.zeros(len(candidates))
    means = model.predict_graphs(library.build_graphs(candidates)).mean
    if "e_form" in means and model.scale == hull.scale:
        return means["e_form"] - hull.energy(candidates.numbers, library.amounts[candidates.prototypes])
    return means.get("e_above_hull", np.zeros(len(candidates)))
