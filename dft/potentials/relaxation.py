"""Relax any number of crystals at once, each within its space group."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dft.core.crystal import Crystal
from dft.core.plausibility import PLAUSIBLE_VOLUMES
from dft.potentials.batch import CellBatch
from dft.potentials.grouping import split_batches
from dft.potentials.neighbours import MIN_DISTANCE
from dft.potentials.optimiser import minimise_batch
from dft.potentials.outcome import NOT_CONVERGED, Relaxation
from dft.potentials.weights import NetworkWeights

_VOLUME_STIFFNESS, _SHAPE_STIFFNESS = 40.0, 8.0  # eV/atom per unit coordinate squared, of a typical solid
_DISPLACEMENT_PER_RADIUS = 2.0  # Å that an atom may move per unit of the trust radius
_COLLAPSED = f"the cell is collapsed: it is flat, too dense, or has atoms closer than {MIN_DISTANCE} Å"
MAX_ATOMS = 1000  # without symmetry, the optimiser's memory grows with the square of this


def relax_crystals(
    weights: NetworkWeights,
    crystals: Sequence[Crystal],
    max_force: float,
    max_steps: int,
    device: str = "cpu",
) -> list[Relaxation]:
    """Relax the lattices and the positions.

    Args:
        weights: The network, which must cover the elements.
        crystals: The start structures.
        max_force: The tolerance of each atom's force in eV/Å, and of the virial in eV/atom.
        max_steps: A relaxation that needs more has not converged. With 0, the structures stay as they are.
        device: `cpu` or `cuda`.
    """
    results = {
        index: Relaxation(crystal, np.inf, reason)
        for index, crystal in enumerate(crystals)
        if (reason := _check_start(crystal))
    }
    valid = [index for index in range(len(crystals)) if index not in results]
    for members, batch in split_batches(weights, [crystals[index] for index in valid], device):
        indices, rows = [valid[member] for member in members], np.arange(len(members))
        lattices, frac_coords = batch.lattices, batch.frac_coords[batch.templates]
        if max_steps:
            energies, coordinates, converged = _minimise_energies(batch, max_force, max_steps)
            _, lattices, frac_coords = batch.deform_cells(rows, coordinates)
        else:
            energies = batch.evaluate_cells(rows, lattices, frac_coords, with_gradients=False)[0]
            converged = np.isfinite(energies)
        failures = np.where(converged, "", np.where(np.isfinite(energies), NOT_CONVERGED, _COLLAPSED))
        for index, lattice, positions, energy, failure in zip(
            indices, lattices, frac_coords, energies.tolist(), failures.tolist(), strict=True
        ):
            numbers = crystals[index].numbers
            relaxed = Crystal(lattice, numbers, positions[: len(numbers)])
            results[index] = Relaxation(relaxed, energy, failure or None)
    return [results[index] for index in range(len(crystals))]


def compute_forces(
    weights: NetworkWeights, crystals: Sequence[Crystal], device: str = "cpu"
) -> list[np.ndarray]:
    """The forces (atoms, 3) in each crystal, in eV/Å."""
    results: dict[int, np.ndarray] = {}
    for indices, batch in split_batches(weights, crystals, device):
        rows = np.arange(len(indices))
        by_position = batch.evaluate_cells(rows, batch.lattices, batch.frac_coords[batch.templates])[2]
        results |= dict(
            zip(indices, _project_forces(batch, rows, batch.lattices, by_position)[1], strict=True)
        )
    return [results[index][: len(crystal)] for index, crystal in enumerate(crystals)]


def _check_start(crystal: Crystal) -> str | None:
    if len(crystal) > MAX_ATOMS:
        return f"the cell has {len(crystal):,} atoms, and the limit is {MAX_ATOMS:,}"
    return None if PLAUSIBLE_VOLUMES[0] <= crystal.volume_per_atom < np.inf else _COLLAPSED


def _minimise_energies(
    batch: CellBatch, max_force: float, max_steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shifts = batch.displacements[batch.templates] @ batch.lattices[:, None]
    step_weights = np.linalg.norm(shifts, axis=3).max(axis=2) / _DISPLACEMENT_PER_RADIUS
    step_weights = np.pad(step_weights, [(0, 0), (batch.strains.shape[1], 0)])
    stiffness = np.full(step_weights.shape, _SHAPE_STIFFNESS)
    stiffness[:, 0] = _VOLUME_STIFFNESS
    return minimise_batch(partial(_compute_objective, batch, max_force), stiffness, step_weights, max_steps)


def _compute_objective(
    batch: CellBatch, max_force: float, rows: np.ndarray, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    deformations, lattices, frac_coords = batch.deform_cells(rows, coordinates)
    energies, virials, by_position = batch.evaluate_cells(rows, lattices, frac_coords)
    strains = batch.strains[batch.templates[rows]]
    by_strain = np.einsum("nqab,nab->nq", strains, virials @ deformations)
    by_shift, forces = _project_forces(batch, rows, lattices, by_position)
    squared_norms = [3, *[1] * (strains.shape[1] - 1)]
    virials = np.einsum("nq,nqab->nab", np.einsum("nqab,nab->nq", strains, virials) / squared_norms, strains)
    residuals = np.linalg.norm(np.hstack([virials, forces]), axis=2).max(axis=1)
    return energies, np.hstack([by_strain, by_shift]), residuals < max_force


def _project_forces(
    batch: CellBatch, rows: np.ndarray, lattices: np.ndarray, by_position: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients by displacement coordinate, and the forces (cells, atoms, 3) in eV/Å that they imply."""
    modes = batch.displacements[batch.templates[rows]] @ lattices[:, None]
    by_shift = np.einsum("nqia,nia->nq", modes, by_position)
    squared_norms = np.einsum("nqia,nqia->nq", modes, modes).clip(min=1e-12)
    forces = -np.einsum("nq,nqia->nia", by_shift / squared_norms, modes) * batch.atom_counts[rows, None, None]
    return by_shift, forces
