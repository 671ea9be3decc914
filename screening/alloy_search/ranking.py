"""Rank an alloy's structures by their predicted distance to the hull, and choose a round's candidates."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dft.core.elements import NUMBERS
from dft.hull import Hull
from screening.spaces.alloys import AlloySpace
from training.alloys.binary import SMALL_CELL
from training.alloys.cluster_expansion import MIN_STRUCTURES_PER_LATTICE
from training.alloys.model import MIN_STRUCTURES, AlloyModel


@dataclass(frozen=True)
class Ranking:
    """Arrays (size,) over the whole space. Energies are in eV/atom."""

    space: AlloySpace
    e_form: np.ndarray
    sigma: np.ndarray | None
    e_above_hull: np.ndarray  # to the hull of all these energies, so that each composition has its best
    calculated: np.ndarray
    seconds: float

    @property
    def optimistic_distances(self) -> np.ndarray:
        """One σ below the prediction, where the model has a σ."""
        return self.e_above_hull - (0 if self.sigma is None else self.sigma)

    def is_near_hull(self, cutoff: float) -> np.ndarray:
        return self.optimistic_distances <= cutoff

    def table(self) -> pa.Table:
        """Return one row per structure, sorted by `e_above_hull`."""
        table = pa.Table.from_pylist(
            [self.space.describe_structure(index) for index in range(self.space.size)]
        )
        sigma = pa.nulls(len(table), pa.float64()) if self.sigma is None else self.sigma
        columns = {"e_form": self.e_form, "e_above_hull": self.e_above_hull, "sigma": sigma}
        for name, column in (columns | {"calculated": self.calculated}).items():
            table = table.append_column(name, pa.array(column))
        return table.take(np.argsort(self.e_above_hull, kind="stable"))


def rank(space: AlloySpace, model: AlloyModel, calculated: Mapping[int, float] | None = None) -> Ranking:
    """Predict every structure of an alloy space and its distance to the hull of those predictions.

    Args:
        space: The structures, which are scaled to the model's elemental volumes.
        model: A model fitted to this alloy.
        calculated: Formation energies by index, in eV/atom, which replace their predictions.

    Raises:
        InputError: `model` was not fitted to this alloy or, for `ce`, to one of its lattices.
    """
    start_time = time.perf_counter()
    is_calculated = np.isin(np.arange(space.size), list(calculated or {}))
    predicted = model.predict(
        [space.orderings[index] for index in np.flatnonzero(~is_calculated)], vegard=True
    )
    e_form, sigma = np.empty(space.size), np.zeros(space.size)
    e_form[~is_calculated] = predicted.e_form
    e_form[is_calculated] = [energy for _, energy in sorted((calculated or {}).items())]
    sigma[~is_calculated] = 0 if predicted.sigma is None else predicted.sigma

    by_energy = np.argsort(e_form)
    lowest = by_energy[np.unique((space.amounts[:, 0] / space.n_atoms)[by_energy], return_index=True)[1]]
    hull = Hull.from_formulas(map(space.formula, lowest), e_form[lowest], model.metadata.scale)
    numbers = np.tile([NUMBERS[symbol] for symbol in space.elements], (space.size, 1))
    distances = (e_form - hull.energy(numbers, space.amounts)).clip(0)
    seconds = time.perf_counter() - start_time
    return Ranking(
        space, e_form, None if predicted.sigma is None else sigma, distances, is_calculated, seconds
    )


def count_missing_structures(
    space: AlloySpace, calculated: Sequence[int], submitted: Sequence[int]
) -> dict[str, int]:
    """Count, by lattice, the unsubmitted cells of over `SMALL_CELL` atoms that a fit still needs."""
    is_large = space.n_atoms > SMALL_CELL
    required_count = max(
        MIN_STRUCTURES_PER_LATTICE, -(-MIN_STRUCTURES // len(set(space.lattice_names[is_large]) or [0]))
    )
    available = is_large & ~np.isin(np.arange(space.size), submitted)
    counts = {}
    for name in space.lattices:
        on_lattice = space.lattice_names == name
        counts[name] = int(
            np.clip(
                required_count - (on_lattice & is_large)[list(calculated)].sum(),
                0,
                (on_lattice & available).sum(),
            )
        )
    return counts


def choose_structures(
    space: AlloySpace,
    ranking: Ranking | None,
    calculated: Sequence[int],
    submitted: Sequence[int],
    budget: int,
    cutoff: float,
    random: np.random.Generator,
) -> dict[int, dict[str, Any]]:
    """Select small cells, then what a fit still needs, then the structures nearest the hull.

    Args:
        space: The alloy's structures.
        ranking: None before the first fit. With nothing calculated, the remainder is then sampled at random.
        calculated: The indices with a result.
        submitted: The indices of all earlier rounds, including failures.
        budget: The maximum number to select.
        cutoff: The maximum optimistic hull distance, in eV/atom.
        random: The generator for the random samples.

    Returns:
        For each selected index, the reason (`chosen`) and the prediction.
    """
    available = ~np.isin(np.arange(space.size), submitted)
    # Stratify by lattice and size, or nearly every sample would be one of the largest cells.
    _, stratum, counts = np.unique(
        np.char.add(space.lattice_names, space.n_atoms.astype(str)), return_inverse=True, return_counts=True
    )
    random_order = np.argsort(random.exponential(counts[stratum]))
    random_order = random_order[(available & (space.n_atoms > SMALL_CELL))[random_order]]

    priorities = [("small cell", np.flatnonzero(available & (space.n_atoms <= SMALL_CELL)))]
    for name, count in count_missing_structures(space, calculated, submitted).items():
        priorities.append(("random", random_order[space.lattice_names[random_order] == name][:count]))
    if ranking:
        order = np.argsort(ranking.optimistic_distances, kind="stable")
        priorities.append(("ranked", order[(available & ranking.is_near_hull(cutoff))[order]]))
    elif not calculated:
        priorities.append(("random", random_order))

    selected: dict[int, dict[str, Any]] = {}
    for reason, indices in priorities:
        for index in indices[:budget].tolist():
            if len(selected) < budget:
                selected.setdefault(
                    index, {"chosen": reason} | (_describe_prediction(ranking, index) if ranking else {})
                )
    return selected


def _describe_prediction(ranking: Ranking, index: int) -> dict[str, float | None]:
    return {
        "predicted": float(ranking.e_above_hull[index]),
        "predicted_e_form": float(ranking.e_form[index]),
        "sigma": None if ranking.sigma is None else float(ranking.sigma[index]),
    }
