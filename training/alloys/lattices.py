"""The parent lattices, their supercells, and the orderings of two elements on them.

Lengths are in nearest-neighbour distances. A *point* is a lattice site in integer coordinates: sixths of
the primitive vectors, which is fine enough for the second site of hcp.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.errors import InputError

POINT_DENOMINATOR = 6


@dataclass(frozen=True, eq=False)
class Lattice:
    """A parent lattice with a nearest-neighbour distance of 1."""

    name: str
    vectors: np.ndarray  # (3, 3) primitive vectors, one a row
    sites: np.ndarray  # (sites, 3) points

    @cached_property
    def volume_per_atom(self) -> float:
        return abs(float(np.linalg.det(self.vectors))) / len(self.sites)

    def compute_spacing(self, volume_per_atom: float) -> float:
        """Return the nearest-neighbour distance in Å for `volume_per_atom` in Å³."""
        return (volume_per_atom / self.volume_per_atom) ** (1 / 3)

    def to_cartesian(self, points: np.ndarray) -> np.ndarray:
        return points @ self.vectors / POINT_DENOMINATOR

    def get_sublattice(self, points: np.ndarray) -> np.ndarray:
        """Return the index in `sites` of which each point is a periodic image."""
        return (points[..., 2] % POINT_DENOMINATOR != 0).astype(np.int64)

    @cached_property
    def symmetry(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each operation takes points to `points @ rotation + shift`."""
        import spglib

        cell = (self.vectors.tolist(), (self.sites / POINT_DENOMINATOR).tolist(), [1] * len(self.sites))
        operations = spglib.get_symmetry(cell)
        assert operations is not None
        shifts = np.rint(operations["translations"] * POINT_DENOMINATOR).astype(np.int64)
        return list(zip(operations["rotations"].transpose(0, 2, 1).astype(np.int64), shifts, strict=True))

    def find_neighbours(self, radius: float) -> np.ndarray:
        """The points within `radius` of the origin, nearest first, without the origin."""
        points, distances = _list_points_within(self, int(radius) + 1)
        return points[1 : np.searchsorted(distances, radius + 1e-9)]


@cache
def _list_points_within(lattice: Lattice, radius: int) -> tuple[np.ndarray, np.ndarray]:
    extent = np.ceil(radius * np.linalg.norm(np.linalg.inv(lattice.vectors), axis=0)).astype(int) + 1
    cells = np.indices(2 * extent + 1).reshape(3, -1).T - extent
    points = (POINT_DENOMINATOR * cells[:, None] + lattice.sites).reshape(-1, 3)
    distances = np.linalg.norm(lattice.to_cartesian(points), axis=1).round(10)
    # Ties are broken by coordinates, so that the result for a smaller radius is a prefix.
    order = np.lexsort((*points.T, distances))
    order = order[distances[order] <= radius]
    return points[order], distances[order]


_ORIGIN = np.zeros((1, 3), dtype=np.int64)
LATTICES = {
    "fcc": Lattice("fcc", (1 - np.eye(3)) / np.sqrt(2), _ORIGIN),
    "bcc": Lattice("bcc", (1 - 2 * np.eye(3)) / np.sqrt(3), _ORIGIN),
    "hcp": Lattice(
        "hcp",
        np.array([[1, 0, 0], [1 / 2, np.sqrt(3) / 2, 0], [0, 0, np.sqrt(8 / 3)]]),
        np.array([[0, 0, 0], [2, 2, 3]]),
    ),
}


def get_lattice(name: str) -> Lattice:
    if name.lower() not in LATTICES:
        raise InputError(f"unknown lattice {name!r}: choose from {', '.join(LATTICES)}")
    return LATTICES[name.lower()]


HermiteForm = tuple[tuple[int, ...], ...]


def compute_hermite_form(matrix: np.ndarray) -> HermiteForm:
    """The one lower-triangular basis, with reduced off-diagonal terms, of the lattice that the rows span."""
    rows = matrix.tolist()

    def reduce_row(row: int, pivot: int) -> None:
        quotient = rows[row][pivot] // rows[pivot][pivot]
        rows[row] = [
            row_value - quotient * pivot_value
            for row_value, pivot_value in zip(rows[row], rows[pivot], strict=True)
        ]

    for pivot in (2, 1, 0):
        for row in range(pivot):
            while rows[row][pivot]:  # Euclid's algorithm
                rows[row], rows[pivot] = rows[pivot], rows[row]
                reduce_row(row, pivot)
        if rows[pivot][pivot] < 0:
            rows[pivot] = [-value for value in rows[pivot]]
        for row in range(pivot + 1, 3):
            reduce_row(row, pivot)
    return tuple(map(tuple, rows))


@dataclass(frozen=True)
class Supercell:
    """A periodic cell of whole primitive cells of `lattice`."""

    lattice: Lattice
    matrix: HermiteForm  # the cell's vectors in primitive vectors

    @cached_property
    def translations(self) -> np.ndarray:
        """(cells, 3) the origin of each primitive cell inside."""
        return POINT_DENOMINATOR * np.array(list(product(*map(range, np.diag(self.matrix)))))

    @cached_property
    def points(self) -> np.ndarray:
        return (self.translations[:, None] + self.lattice.sites).reshape(-1, 3)

    def fold_points(self, points: np.ndarray) -> np.ndarray:
        """The site of the supercell that each point is a periodic image of."""
        (a, _, _), (b, c, _), (d, e, f) = self.matrix
        x, y, z = np.moveaxis(points // POINT_DENOMINATOR, -1, 0)
        layers, z = np.divmod(z, f)
        rows, y = np.divmod(y - layers * e, c)
        x = (x - layers * d - rows * b) % a
        return ((x * c + y) * f + z) * len(self.lattice.sites) + self.lattice.get_sublattice(points)

    def find_neighbour_sites(self, offsets: np.ndarray) -> np.ndarray:
        """(sites, offsets) the site found at each offset from each site.

        The environment of hcp's second site is the inverse of the first's. Its offsets are inverted too, so
        one list of offsets describes every atom of a lattice.
        """
        signs = 1 - 2 * self.lattice.get_sublattice(self.points)
        return self.fold_points(self.points[:, None] + signs[:, None, None] * offsets)

    @cached_property
    def geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """The shortest cell vectors, and the sites' fractional coordinates in them."""
        from ase.geometry import minkowski_reduce

        _, change = minkowski_reduce(self.matrix @ self.lattice.vectors)
        matrix = change @ self.matrix
        return matrix @ self.lattice.vectors, (self.points / POINT_DENOMINATOR @ np.linalg.inv(matrix)).round(
            12
        ) % 1


@dataclass(frozen=True, eq=False, slots=True)
class Ordering:
    """Atoms on the ideal sites of a supercell."""

    supercell: Supercell
    numbers: np.ndarray  # (sites,) atomic numbers
    spacing: float  # Å between nearest neighbours

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume_per_atom(self) -> float:
        return self.supercell.lattice.volume_per_atom * self.spacing**3

    def crystal(self) -> Crystal:
        """Convert to a `Crystal`, with the atoms in alphabetical order."""
        vectors, frac_coords = self.supercell.geometry
        order = np.argsort([SYMBOLS[number] for number in self.numbers], kind="stable")
        return Crystal(vectors * self.spacing, self.numbers[order], frac_coords[order])


Structure = Ordering | Crystal


def get_elements(structure: Structure) -> tuple[int, ...]:
    return tuple(sorted(set(structure.numbers.tolist())))
