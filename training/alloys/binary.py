"""The structures of one binary alloy, as all five models receive them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from training.alloys.lattices import Ordering, Structure, Supercell

Pair = tuple[int, int]  # the atomic numbers of an alloy's two elements, lower first: species 0 and 1
Weights = dict[str, np.ndarray]  # a model's fitted parameters

SMALL_CELL = 2  # atoms
# Every formation energy depends on the pure elements, so they have ten times the weight, as in the paper.
PURE_WEIGHT = 10.0
ATOMS_PER_BATCH = 2048


def format_alloy_name(pair: Pair) -> str:
    return "".join(sorted(SYMBOLS[number] for number in pair))


@dataclass(frozen=True)
class Neighbourhoods:
    """Atoms whose neighbours have the same relative positions, so that only the species differ."""

    vectors: np.ndarray  # (neighbours, 3) Å
    centres: np.ndarray  # (atoms,) species
    species: np.ndarray  # (atoms, neighbours)
    structure_indices: np.ndarray  # (atoms,) the structure of each; one structure's atoms are adjacent

    @cached_property
    def distances(self) -> np.ndarray:
        return np.linalg.norm(self.vectors, axis=1)

    def sum_by_species(self, values: np.ndarray) -> np.ndarray:
        """(atoms, 2, …) the sums of `values` (neighbours, …) over the neighbours of each species."""
        flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
        sums = np.empty((len(self.centres), 2, flat.shape[1]))
        sums[:, 1] = self.species @ flat
        np.subtract(flat.sum(axis=0), sums[:, 1], out=sums[:, 0])
        return sums.reshape(len(sums), 2, *values.shape[1:])

    def sum_by_centre(self, values: np.ndarray) -> np.ndarray:
        """(atoms, 2 × features) each atom's `values` in the half for its species, and 0 in the other."""
        halves = np.zeros((len(values), 2, values.shape[1]))
        halves[np.arange(len(values)), self.centres] = values
        return halves.reshape(len(values), -1)

    def sum_by_pair(self, values: np.ndarray) -> np.ndarray:
        """(atoms, 3 × features) the sums of `values` (neighbours, features) over 0–0, 0–1 and 1–1 pairs."""
        sums = self.sum_by_species(values)
        pairs = np.zeros((len(sums), 3, values.shape[1]))
        pairs[np.arange(len(sums))[:, None], self.centres[:, None] + (0, 1)] = sums
        return pairs.reshape(len(sums), -1)


@dataclass(frozen=True, eq=False)
class Binary:
    """The structures of one alloy, with the cached arrays that the five methods share."""

    pair: Pair
    structures: Sequence[Structure]  # a Crystal is off the lattices

    def __len__(self) -> int:
        return len(self.structures)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(structure) for structure in self.structures])

    @cached_property
    def fractions(self) -> np.ndarray:
        """(structures, 2) each species' fraction of the atoms."""
        is_second = np.concatenate([structure.numbers for structure in self.structures]) == self.pair[1]
        fraction = np.add.reduceat(is_second, np.cumsum(self.sizes) - self.sizes, dtype=int) / self.sizes
        return np.stack([1 - fraction, fraction], axis=1)

    @cached_property
    def sample_weights(self) -> np.ndarray:
        """The weight of each structure's error in a fit."""
        return np.where(self.fractions.max(axis=1) == 1, PURE_WEIGHT, 1.0)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """Whether a structure may be left out of a fit. Small cells and pure elements never are."""
        return (self.sizes > SMALL_CELL) & (self.fractions.max(axis=1) < 1)

    @cached_property
    def sampling_order(self) -> np.ndarray:
        """The structures' indices in a fixed random order, with small cells and pure elements first."""
        order = np.random.default_rng(0).permutation(len(self))
        return order[np.argsort(self.is_scored[order], kind="stable")]

    @cached_property
    def supercells(self) -> dict[Supercell, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Of the orderings on each supercell: their indices, their species (n, sites) and their spacings."""
        by_supercell = defaultdict(list)
        for index, structure in enumerate(self.structures):
            if isinstance(structure, Ordering):
                by_supercell[structure.supercell].append((index, structure.numbers, structure.spacing))
        columns = {
            supercell: map(np.array, zip(*rows, strict=True)) for supercell, rows in by_supercell.items()
        }
        return {
            supercell: (indices, numbers == self.pair[1], spacings.round(7))
            for supercell, (indices, numbers, spacings) in columns.items()
        }

    def iterate_neighbourhoods(self, cutoff: float) -> Iterator[Neighbourhoods]:
        """Every atom once. All atoms on one lattice at one spacing share their geometry, in any supercell."""
        by_geometry = defaultdict(list)
        for supercell, (indices, species, spacings) in self.supercells.items():
            lattice = supercell.lattice
            sites = supercell.find_neighbour_sites(lattice.find_neighbours(cutoff / spacings.min()))
            for spacing in np.unique(spacings):
                rows = spacings == spacing
                neighbour_count = len(lattice.find_neighbours(cutoff / spacing))
                neighbour_species = species[rows][:, sites[:, :neighbour_count]].reshape(
                    rows.sum() * len(sites), neighbour_count
                )
                structure_indices = indices[rows].repeat(len(sites))
                by_geometry[lattice, spacing].append(
                    (species[rows].ravel(), neighbour_species, structure_indices)
                )
        for (lattice, spacing), parts in by_geometry.items():
            vectors = spacing * lattice.to_cartesian(lattice.find_neighbours(cutoff / spacing))
            centres, neighbour_species, structure_indices = map(np.concatenate, zip(*parts, strict=True))
            for start in range(0, len(structure_indices), ATOMS_PER_BATCH):
                part = slice(start, start + ATOMS_PER_BATCH)
                yield Neighbourhoods(
                    vectors, centres[part].astype(int), neighbour_species[part] * 1.0, structure_indices[part]
                )
        for index, structure in enumerate(self.structures):
            if isinstance(structure, Crystal):
                yield from _iterate_atoms(structure, structure.numbers == self.pair[1], index, cutoff)

    def average_over_atoms(
        self, cutoff: float, compute_features: Callable[[Neighbourhoods], np.ndarray]
    ) -> np.ndarray:
        """(structures, features) from the (atoms, features) that `compute_features` gives."""
        return self.average_terms(
            (group, compute_features(group)) for group in self.iterate_neighbourhoods(cutoff)
        )

    def average_terms(self, group_features: Iterable[tuple[Neighbourhoods, np.ndarray]]) -> np.ndarray:
        sums = None
        for group, values in group_features:
            if sums is None:
                sums = np.zeros((len(self), values.shape[1]))
            starts = np.flatnonzero(np.diff(group.structure_indices, prepend=-1))
            sums[group.structure_indices[starts]] += np.add.reduceat(values, starts)
        assert sums is not None, "an alloy has structures"
        return sums / self.sizes[:, None]


def _iterate_atoms(
    crystal: Crystal, species: np.ndarray, structure_index: int, cutoff: float
) -> Iterator[Neighbourhoods]:
    from ase.geometry import minkowski_reduce
    from ase.neighborlist import neighbor_list

    atoms = crystal.to_ase()
    atoms.set_cell(minkowski_reduce(crystal.lattice)[0])  # a skewed cell would take very many images
    centres, others, vectors = neighbor_list("ijD", atoms, cutoff)
    ends = np.searchsorted(centres, np.arange(len(crystal) + 1))
    for atom in range(len(crystal)):
        part = slice(ends[atom], ends[atom + 1])
        neighbour_species = species[None, others[part]] * 1.0
        yield Neighbourhoods(
            vectors[part], species[[atom]].astype(int), neighbour_species, np.array([structure_index])
        )


def stack_shared_columns(layouts: Sequence[Sequence[tuple[object, int]]]) -> list[np.ndarray]:
    """Where each alloy's features lie in a vector for all alloys.

    A layout lists (name, length) for each block of features. Blocks of one name, such as the Cu–Cu
    distances of two alloys, share their columns.
    """
    columns: dict[object, np.ndarray] = {}
    width = 0
    for name, length in (block for layout in layouts for block in layout):
        if name not in columns:
            columns[name] = np.arange(width, width + length)
            width += length
    return [np.concatenate([columns[name] for name, _ in layout]) for layout in layouts]
