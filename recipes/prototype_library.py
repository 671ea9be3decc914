"""Derive the library of prototypes for the competitor search from the Materials Project's small cells.

Phases near the hull are grouped by space group and site symmetries, and then by their interatomic distances.
Each frequent group gives a prototype: its most typical member, relaxed by Nequix-OAM, without its elements.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import spglib
from scipy.sparse import coo_array
from scipy.sparse.linalg import lsqr

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.entry import Entry
from dft.core.symmetry import analyse_symmetry
from screening.stability.library import MAX_SITES, SHIPPED_LIBRARY
from training.data.named_compounds import is_named

MAX_ATOMS, MAX_HULL_DISTANCE = 20, 0.03  # eV/atom
# A prototype needs so many phases, by its atom count: a larger cell costs more to try.
MIN_PHASE_COUNTS = {10: 2, 14: 4, MAX_ATOMS: 10}
SAME_STRUCTURE = 0.06  # root-mean-square difference of the logarithms of the distances
_NEIGHBOUR_COUNT = 8
_IMAGES = np.array(list(product(range(-2, 3), repeat=3)))


@dataclass(frozen=True)
class Phase:
    cell: Crystal  # its `numbers` are site labels
    elements: np.ndarray  # (sites,) atomic numbers
    signatures: tuple  # for each site, its atoms' site symmetries
    space_group: int
    distances: np.ndarray  # (sites, sites, neighbours) logarithms, at unit volume an atom

    def permute_sites(self, order: tuple[int, ...]) -> "Phase":
        cell = replace(self.cell, numbers=np.argsort(order)[self.cell.numbers])
        signatures = tuple(self.signatures[site] for site in order)
        return Phase(
            cell,
            self.elements[list(order)],
            signatures,
            self.space_group,
            self.distances[np.ix_(order, order)],
        )


def load_phases(structures: Path) -> list[Phase]:
    """The small phases of two to four elements near the hull, lowest first."""
    distance = "e_above_hull_mp2020_ev_atom"
    table = pq.read_table(
        structures, filters=[(distance, "<=", MAX_HULL_DISTANCE), ("n_sites", "<=", MAX_ATOMS)]
    )
    crystals = map(Crystal.from_row, table.sort_by(distance).to_pylist())
    return [
        describe_phase(c)
        for c in crystals
        if 2 <= len(c.composition) <= MAX_SITES and not is_named(c.composition)
    ]


def describe_phase(crystal: Crystal) -> Phase:
    primitive = analyse_symmetry(crystal, 0.05).prim_std_cell
    crystal = Crystal(np.array(primitive.basis), np.array(primitive.numbers), np.array(primitive.positions))
    elements, labels = np.unique(crystal.numbers, return_inverse=True)
    dataset = analyse_symmetry(crystal, 1e-3)
    symbols = np.array(["".join(sorted(symbol.replace(".", ""))) for symbol in dataset.site_symmetry_symbols])
    signatures = tuple(tuple(sorted(symbols[labels == site])) for site in range(len(elements)))
    lattice = spglib.niggli_reduce(crystal.lattice)
    frac_coords = crystal.frac_coords @ crystal.lattice @ np.linalg.inv(lattice) % 1
    offsets = frac_coords - frac_coords[:, None]
    vectors = ((offsets - offsets.round()) @ lattice)[:, :, None] + _IMAGES @ lattice
    lengths = np.sqrt(np.vecdot(vectors, vectors)) / np.cbrt(crystal.volume_per_atom)
    lengths[lengths < 1e-6] = np.inf
    distances = np.empty((len(elements), len(elements), _NEIGHBOUR_COUNT))
    for sender in range(len(elements)):
        nearest = np.log(np.sort(lengths[:, labels == sender].reshape(len(labels), -1))[:, :_NEIGHBOUR_COUNT])
        distances[:, sender] = [nearest[labels == site].mean(axis=0) for site in range(len(elements))]
    phase = Phase(Crystal(lattice, labels, frac_coords), elements, signatures, dataset.number, distances)
    return phase.permute_sites(tuple(sorted(range(len(elements)), key=signatures.__getitem__)))


def group_phases(phases: Iterable[Phase]) -> list[list[Phase]]:
    """Phases of one structure type, each with its sites in the order of the group's first."""
    families = defaultdict(list)
    for phase in phases:
        groups = families[phase.space_group, phase.signatures]
        orders = _list_site_orders(phase)
        variants = np.array([phase.distances[np.ix_(order, order)].ravel() for order in orders])
        leaders = np.array([group[0].distances.ravel() for group in groups]).reshape(-1, variants.shape[1])
        differences = np.sqrt(np.square(leaders[:, None] - variants).mean(axis=2))
        if groups and differences.min() < SAME_STRUCTURE:
            group, order = np.unravel_index(differences.argmin(), differences.shape)
            groups[group].append(phase.permute_sites(orders[order]))
        else:
            groups.append([phase])
    return [group for groups in families.values() for group in groups]


def build_library(phases: Iterable[Phase]) -> pa.Table:
    """The table of a `PrototypeLibrary`."""
    groups = [
        group
        for group in group_phases(phases)
        if len(group) >= next(count for size, count in MIN_PHASE_COUNTS.items() if len(group[0].cell) <= size)
    ]
    typical = [_find_medoid(group) for group in groups]
    outcomes = Potential().relax([replace(p.cell, numbers=p.elements[p.cell.numbers]) for p in typical])
    element_volumes, offsets = _fit_volumes(groups)
    rows = []
    for group, phase, outcome, offset in zip(groups, typical, outcomes, offsets, strict=True):
        if not isinstance(outcome, Entry):
            continue
        symmetries = [
            order
            for order in _list_site_orders(phase)
            if np.allclose(phase.permute_sites(order).distances, phase.distances, atol=1e-4)
        ]
        counts = np.zeros((MAX_SITES, len(SYMBOLS)), np.int64)
        for member, order in product(group, symmetries):
            counts[range(len(order)), member.elements[list(order)]] += 1
        cell = Crystal(
            outcome.crystal.lattice.round(5), phase.cell.numbers, outcome.crystal.frac_coords.round(6)
        )
        rows.append(
            cell.to_row()
            | {"site_permutations": symmetries, "element_counts": counts.ravel(), "log_volume_offset": offset}
        )
    return pa.Table.from_pylist(rows, metadata={"log_volumes": json.dumps(element_volumes.round(4).tolist())})


def _list_site_orders(phase: Phase) -> list[tuple[int, ...]]:
    """The permutations among sites of equal symmetry."""
    orders = permutations(range(len(phase.elements)))
    return [order for order in orders if tuple(phase.signatures[site] for site in order) == phase.signatures]


def _find_medoid(group: list[Phase]) -> Phase:
    median = np.median([phase.distances for phase in group], axis=0)
    return min(group, key=lambda phase: np.square(phase.distances - median).sum())


def _fit_volumes(groups: list[list[Phase]]) -> tuple[np.ndarray, np.ndarray]:
    """Fit a phase's log volume as the mean of a term for each atom's element, plus one for its group."""
    members = [(index, phase) for index, group in enumerate(groups) for phase in group]
    terms = [(row, len(SYMBOLS) + index, 1.0) for row, (index, _) in enumerate(members)]
    for row, (_, phase) in enumerate(members):
        terms += [(row, number, 1 / len(phase.cell)) for number in phase.elements[phase.cell.numbers]]
    rows, columns, values = zip(*terms, strict=True)
    log_volumes = np.log([phase.cell.volume_per_atom for _, phase in members])
    solution = lsqr(coo_array((values, (rows, columns))).tocsr(), log_volumes - log_volumes.mean(), damp=0.1)[
        0
    ]
    return solution[: len(SYMBOLS)] + log_volumes.mean(), solution[len(SYMBOLS) :]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", type=Path, help="Materials Project structures with MP2020 energies")
    library = build_library(load_phases(parser.parse_args().structures))
    pq.write_table(library, SHIPPED_LIBRARY, compression="zstd")
    print(f"{len(library)} prototypes")
