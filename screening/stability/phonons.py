"""Phonons at the Brillouin zone's centre and boundary, and the cells that imaginary modes lead to."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal

IMAGINARY_THZ = -0.3  # a mode above this is within the error of finite differences
MAX_ATOMS = 200  # of a supercell. A cell's longest axes are not doubled if it would have more.
_DISPLACEMENT = 0.02  # Å, of the finite differences
_AMPLITUDE = 0.2  # Å that the farthest atom moves along a mode: enough to leave the saddle point


@dataclass(frozen=True)
class Phonons:
    lowest_frequency: float  # THz, negative if imaginary; without the three translations
    distorted_cells: list[Crystal]  # along the imaginary modes, unrelaxed


def compute_phonons(crystal: Crystal, potential: Potential, max_atoms: int = MAX_ATOMS) -> Phonons:
    """Compute the modes of a relaxed crystal that fit in its primitive cell doubled along each axis."""
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    cell = crystal.to_primitive(1e-3).to_reduced()
    repeats = np.ones(3, int)
    for axis in np.argsort(np.linalg.norm(cell.lattice, axis=1)):
        repeats[axis] += 2 * repeats.prod() * len(cell) <= max_atoms
    atoms = PhonopyAtoms(numbers=cell.numbers, cell=cell.lattice, scaled_positions=cell.frac_coords)
    with warnings.catch_warnings(action="ignore"):  # that the supercell has a lower symmetry
        phonopy = Phonopy(atoms, np.diag(repeats), primitive_matrix="P", symprec=1e-3)
    phonopy.generate_displacements(distance=_DISPLACEMENT)
    displaced = [
        Crystal(s.cell, s.numbers, s.scaled_positions) for s in phonopy.supercells_with_displacements or ()
    ]
    phonopy.forces = np.array(potential.compute_forces(displaced))
    phonopy.produce_force_constants(show_drift=False)
    phonopy.symmetrize_force_constants(show_drift=False)
    wave_vectors = np.array(list(product(*map(range, repeats)))) / 2
    modes = phonopy.run_qpoints(wave_vectors, with_eigenvectors=True)
    frequencies, eigenvectors = np.array(modes.frequencies), np.array(modes.eigenvectors)
    frequencies[0, np.argsort(np.abs(frequencies[0]))[:3]] = np.inf

    cells = []
    # Equivalent wave vectors have equal spectra.
    for point in np.unique(frequencies.round(2), axis=0, return_index=True)[1]:
        imaginary = eigenvectors[point].T[frequencies[point] < IMAGINARY_THZ]
        patterns = imaginary.reshape(-1, len(cell), 3) / np.sqrt(atoms.masses)[:, None]
        cells += _displace_cell(cell, wave_vectors[point], patterns)
    return Phonons(float(frequencies.min()), cells)


def _displace_cell(cell: Crystal, wave_vector: np.ndarray, patterns: np.ndarray) -> list[Crystal]:
    """Cells along the first of the complex `patterns` (modes, atoms, 3), and along a mixture of all."""
    if not len(patterns):
        return []
    corners = np.array(list(product(*map(range, 1 + (wave_vector > 0)))))
    positions = (corners[:, None] + cell.frac_coords).reshape(-1, 3)
    waves = np.tile(patterns, (1, len(corners), 1)) * np.exp(2j * np.pi * positions @ wave_vector)[:, None]
    # At these wave vectors a mode can be made real, and this phase maximises its real part.
    waves = (waves * np.exp(-0.5j * np.angle(np.square(waves).sum(axis=(1, 2), keepdims=True)))).real
    directions = [waves[0]]
    if len(waves) > 1:  # irrational weights, so that the mixture keeps no symmetry by accident
        directions.append(np.tensordot(1 / np.sqrt(np.arange(1, len(waves) + 1) + 0.3), waves, 1))
    repeats, cells = corners.max(axis=0) + 1, []
    for direction in directions:
        shifts = (
            _AMPLITUDE * direction / np.linalg.norm(direction, axis=1).max() @ np.linalg.inv(cell.lattice)
        )
        supercell = Crystal(
            cell.lattice * repeats[:, None],
            np.tile(cell.numbers, len(corners)),
            (positions + shifts) / repeats,
        )
        cells.append(supercell.to_primitive(1e-3))
    return cells
