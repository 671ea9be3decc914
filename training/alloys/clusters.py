"""The orbits of clusters on a lattice, and their cluster functions for many orderings at once."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from training.alloys.lattices import POINT_DENOMINATOR, Lattice, Supercell

# The widest cluster of 2 to 6 sites. The paper gives them in bcc cube edges; here in neighbour distances.
CUTOFFS = tuple(edges * 2 / 3**0.5 for edges in (8, 4, 2, 1.5, 1.5))


@dataclass(frozen=True)
class Orbits:
    """All clusters of one number of sites, once per primitive cell, sorted into classes by symmetry."""

    points: np.ndarray  # (points, 3) that the clusters are made of
    clusters: np.ndarray  # (clusters, sites) indices into `points`
    orbit: np.ndarray  # (clusters,)
    diameters: np.ndarray  # (orbits,) in nearest-neighbour distances, ascending

    def compute_functions(self, supercell: Supercell, spins: np.ndarray) -> np.ndarray:
        """(orderings, orbits) the sum over an orbit's clusters of the product of `spins`, for each atom.

        Thousands of clusters fold onto the same few sites of a small cell, so each product is taken once.
        """
        sites = np.sort(supercell.fold_points(self.points)[self.clusters], axis=1)
        keys = np.ravel_multi_index(tuple(sites.T), (len(supercell.points),) * sites.shape[1])
        _, first, folded = np.unique(keys, return_index=True, return_inverse=True)
        counts = csr_array((np.ones(len(keys)), (self.orbit, folded)))
        shifted = supercell.fold_points(supercell.points + supercell.translations[:, None])
        columns = np.ascontiguousarray(spins.T)
        sums = np.zeros((len(first), len(spins)), dtype=np.int16)
        for transformed in shifted:
            sums += columns[transformed[sites[first].T]].prod(axis=0, dtype=np.int8)
        return (counts @ sums).T / len(supercell.points)


@cache
def find_cluster_orbits(lattice: Lattice, cutoffs: tuple[float, ...] = CUTOFFS) -> list[Orbits]:
    """The orbits of 1, 2, … sites."""
    return [_find_orbits(lattice, size, cutoff) for size, cutoff in enumerate((0, *cutoffs), start=1)]


def _find_orbits(lattice: Lattice, size: int, cutoff: float) -> Orbits:
    offsets = lattice.find_neighbours(cutoff)
    parts, points = [], np.zeros((0, 3), dtype=np.int64)
    for sign, site in zip((1, -1), lattice.sites, strict=False):
        # A cluster is counted at its first site, so only the points after that site can join it.
        later = site + sign * offsets[_encode_points(sign * offsets) > 0]
        parts.append(
            len(points) + _find_cliques(lattice.to_cartesian(np.vstack([site, later])), size, cutoff)
        )
        points = np.vstack([points, site, later])
    clusters = np.concatenate(parts)

    def encode_clusters(transformed: np.ndarray) -> np.ndarray:
        """Equal for clusters that a translation relates: the sites' ranks, from the first site's cell."""
        ranks = np.sort(_encode_points(transformed)[clusters], axis=1)
        cells = _encode_points(transformed // POINT_DENOMINATOR * POINT_DENOMINATOR)[clusters]
        start = np.take_along_axis(
            cells, _encode_points(transformed)[clusters].argmin(axis=1)[:, None], axis=1
        )
        return np.ascontiguousarray(ranks - start).view(f"V{8 * size}").ravel()

    keys = encode_clusters(points)
    order = keys.argsort()
    # Two clusters are in one orbit if the first cluster that symmetry takes them to is the same.
    lowest = np.arange(len(clusters))
    for rotation, shift in lattice.symmetry:
        lowest = np.minimum(
            lowest, order[np.searchsorted(keys[order], encode_clusters(points @ rotation + shift))]
        )
    representatives, orbit = np.unique(lowest, return_inverse=True)
    positions = lattice.to_cartesian(points[clusters[representatives]])
    diameters = np.linalg.norm(positions[:, None] - positions[:, :, None], axis=-1).max(axis=(1, 2)).round(9)
    by_diameter = diameters.argsort(kind="stable")
    return Orbits(points, clusters, by_diameter.argsort()[orbit], diameters[by_diameter])


def _encode_points(points: np.ndarray) -> np.ndarray:
    """Encode points as integers, linearly and in lexicographic order."""
    return points @ np.array([2**24, 2**12, 1])


def _find_cliques(positions: np.ndarray, size: int, cutoff: float) -> np.ndarray:
    """The sets of `size` positions that hold the first one, and none further apart than `cutoff`."""
    from scipy.spatial.distance import cdist

    if size == 2:
        return np.array([(0, other) for other in range(1, len(positions))], dtype=np.int64).reshape(-1, 2)
    close = np.triu(cdist(positions, positions) < cutoff + 1e-9, 1)
    cliques = np.zeros((1, 1), dtype=np.int64)
    for _ in range(size - 1):
        rows, added = np.nonzero(close[cliques].all(axis=1))
        cliques = np.column_stack([cliques[rows], added])
    return cliques
