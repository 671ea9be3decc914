"""Convert crystals to graphs, and reject invalid structures."""

from collections.abc import Sequence

import numpy as np

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from training.graphs.merging import merge_graphs
from training.graphs.neighbours import MAX_INTERPRETED_ATOMS, find_shells
from training.graphs.packed import Graphs

MAX_ATOMS = 20_000
# Atoms overlap when they are closer than both: the second limit leaves a uniformly shrunken cell valid.
OVERLAP_ANGSTROM = 0.5
OVERLAP_FRACTION_OF_SPACING = 0.25
_CRYSTALS_PER_CHUNK = 128  # so that the arrays of one merge stay in the cache


class InvalidCrystalError(InputError):
    """`position` is the index of the invalid crystal, so that a caller can name its file or row."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


def build_graphs(crystals: Sequence[Crystal], *, merged: bool = True) -> Graphs:
    """Build one graph per crystal.

    Args:
        crystals: Structures of 1 to `MAX_ATOMS` atoms.
        merged: Merge equivalent atoms and parallel edges. If false, each atom is a node.

    Raises:
        InvalidCrystalError: A crystal has an invalid size, no volume, non-finite values or overlapping atoms.
    """
    graphs, errors = build_valid_graphs(crystals, merged=merged)
    for position, reason in errors.items():
        raise InvalidCrystalError(reason, position)
    return graphs


def build_valid_graphs(crystals: Sequence[Crystal], *, merged: bool = True) -> tuple[Graphs, dict[int, str]]:
    """Return the graphs of the valid crystals, and the error message of each other crystal by its index."""
    compiled = sum(map(len, crystals)) > MAX_INTERPRETED_ATOMS
    parts, errors = [Graphs.empty()], {}
    for start in range(0, len(crystals), _CRYSTALS_PER_CHUNK):
        numbers, shells = [], []
        for position, crystal in enumerate(crystals[start : start + _CRYSTALS_PER_CHUNK], start):
            try:
                shells.append(_find_valid_shells(crystal, compiled))
                numbers.append(crystal.numbers.astype(np.int64))
            except InputError as error:
                errors[position] = f"{crystal.formula or 'a cell'}: {error}"
        if shells:
            sizes = np.array([*map(len, numbers)])
            edges = map(np.concatenate, zip(*shells, strict=True))
            full = Graphs(sizes, np.concatenate(numbers), np.repeat(1 / sizes, sizes), *edges)
            parts.append(merge_graphs(full) if merged else full)
    return Graphs.join(parts), errors


def build_site_graph(crystal: Crystal) -> Graphs:
    """Build the graph shared by all decorations of `crystal`, whose `numbers` are zero-based site labels."""
    return build_graphs([crystal])


def _find_valid_shells(crystal: Crystal, compiled: bool) -> list[np.ndarray]:
    if not 0 < len(crystal) <= MAX_ATOMS:
        raise InputError(f"it has {len(crystal):,} atoms, and a structure may have 1 to {MAX_ATOMS:,}")
    lattice = np.asarray(crystal.lattice, dtype=float)
    positions = crystal.frac_coords @ lattice
    if not np.isfinite(positions).all():
        raise InputError("its cell or coordinates are not finite numbers")
    spacing = crystal.volume_per_atom ** (1 / 3)
    if spacing < 1e-3:
        raise InputError("its cell has no volume")
    limit = min(OVERLAP_ANGSTROM, OVERLAP_FRACTION_OF_SPACING * spacing)
    lattice, shortest = _reduce_lattice(lattice)
    if shortest >= limit:
        *edges, shortest = find_shells(lattice, positions, spacing, limit, compiled)
    if shortest < limit:
        raise InputError(f"two atoms overlap: they are {shortest:.2f} Å apart")
    return edges


def _reduce_lattice(lattice: np.ndarray) -> tuple[np.ndarray, float]:
    """The same lattice with short vectors, and the shortest's length. A skewed cell is slow to search."""
    lattice = lattice.copy()
    while True:
        products = lattice @ lattice.T
        overlaps = products / products.diagonal() - np.eye(3)
        longer, shorter = divmod(int(np.abs(overlaps).argmax()), 3)
        if abs(overlaps[longer, shorter]) > 0.6:
            lattice[longer] -= np.round(overlaps[longer, shorter]) * lattice[shorter]
            continue
        # Three vectors at 120° in nearly one plane are each reduced against the others, yet not together.
        signs = np.array([1, *np.where(products[0, 1:] > 0, -1, 1)])
        if signs @ products @ signs > 0.9 * products.diagonal().max():
            return lattice, float(products.diagonal().min() ** 0.5)
        lattice[products.diagonal().argmax()] = signs @ lattice
