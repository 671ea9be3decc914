"""Every symmetrically distinct way to put two elements on a lattice (Hart and Forcade's superstructures)."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from dft.core.errors import InputError
from training.alloys.lattices import HermiteForm, Lattice, Supercell, compute_hermite_form

# The count doubles with each atom: 16 gives 163,000 on fcc.
MAX_ATOMS = 16


def enumerate_superstructures(lattice: Lattice, max_atoms: int) -> list[tuple[Supercell, np.ndarray]]:
    """Each distinct supercell, smallest first, with its labellings: (labellings, sites) of 0 and 1."""
    if not len(lattice.sites) <= max_atoms <= MAX_ATOMS:
        raise InputError(
            f"max_atoms is {max_atoms}: on {lattice.name} it must be from {len(lattice.sites)} to {MAX_ATOMS}"
        )
    sizes = range(1, max_atoms // len(lattice.sites) + 1)
    return [entry for cell_count in sizes for entry in _enumerate_size(lattice, cell_count)]


@cache
def _enumerate_size(lattice: Lattice, cell_count: int) -> list[tuple[Supercell, np.ndarray]]:
    superstructures = []
    seen: set[HermiteForm] = set()
    for matrix in _list_hermite_forms(cell_count):
        if matrix not in seen:
            images = [compute_hermite_form(matrix @ rotation) for rotation, _ in lattice.symmetry]
            seen.update(images)
            stabiliser = [
                operation
                for operation, image in zip(lattice.symmetry, images, strict=True)
                if image == matrix
            ]
            supercell = Supercell(lattice, matrix)
            superstructures.append((supercell, _list_labellings(supercell, stabiliser)))
    return superstructures


def _list_hermite_forms(cell_count: int) -> Iterator[HermiteForm]:
    for a, c in product(range(1, cell_count + 1), repeat=2):
        if cell_count % (a * c) == 0:
            for b, d, e in product(range(a), range(a), range(c)):
                yield (a, 0, 0), (b, c, 0), (d, e, cell_count // (a * c))


def _list_labellings(supercell: Supercell, symmetry: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """A labelling is a binary number, and represents its class if no symmetry makes it smaller."""
    sites = len(supercell.points)
    codes = np.arange(2**sites)
    half = sites // 2
    bits = codes[: 2 ** (sites - half), None] >> np.arange(sites - half) & 1

    def permute_codes(codes: np.ndarray, permutation: np.ndarray) -> np.ndarray:
        low, high = bits[:, :half] @ (1 << permutation[:half]), bits @ (1 << permutation[half:])
        return low[codes & (2**half - 1)] + high[codes >> half]

    shifts = supercell.translations[:, None]
    # Strictly smaller: one that a translation leaves unchanged belongs to a smaller cell.
    for permutation in supercell.fold_points(supercell.points + shifts)[1:]:
        codes = codes[codes < permute_codes(codes, permutation)]
    images = [
        supercell.fold_points(supercell.points @ rotation + shift + shifts) for rotation, shift in symmetry
    ]
    for permutation in np.unique(np.concatenate(images), axis=0):
        codes = codes[codes <= permute_codes(codes, permutation)]
    return (codes[:, None] >> np.arange(sites) & 1).astype(np.int8)
