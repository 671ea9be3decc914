"""The nearest periodic neighbours of every atom, sorted into shells."""

from collections.abc import Callable
from functools import cache
from math import exp, floor, sqrt

import numpy as np

NEIGHBOURS = 24
# A shell holds the atoms up to 1% further than its nearest. That tolerates rounded coordinates, and being
# irrational it is never met exactly by a cell with round axial ratios.
SHELL_WIDTH = exp(0.01)
# Up to this many atoms in a job, interpreting the search is faster than loading numba.
MAX_INTERPRETED_ATOMS = 1500

Shells = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]


def find_shells(
    lattice: np.ndarray, positions: np.ndarray, spacing: float, min_distance: float, compiled: bool
) -> Shells:
    """Find each atom's nearest periodic neighbours.

    If the last shell has n atoms and only k neighbours are missing, all n are kept with weight k/n: a hard
    cut would depend on the order of the sites.

    Args:
        lattice: Reduced cell vectors (3, 3), in Å.
        positions: Cartesian coordinates (atoms, 3), in Å.
        spacing: The cube root of the volume per atom, in Å.
        min_distance: The search stops early at a shorter distance than this, in Å.
        compiled: Whether to use numba.

    Returns:
        Degrees (atoms,); sources, ranks and weights (edges,); and the shortest distance, in Å.
    """
    inverse = np.linalg.inv(lattice)
    coordinates = positions @ inverse % 1
    plane_spacings = (inverse**2).sum(axis=0) ** -0.5
    # Sorting the atoms into bins keeps the time linear in their number.
    bins = (plane_spacings / (1.3 * spacing)).clip(1, len(positions)).astype(np.int64)
    bin_of_atom = np.ravel_multi_index(
        tuple((coordinates * bins).astype(np.int64).T), bins.tolist(), mode="clip"
    )
    members = bin_of_atom.argsort()
    bin_starts = bin_of_atom[members].searchsorted(np.arange(bins.prod() + 1))
    search = _compile_search() if compiled else _search_shells
    radius = min(2.0 * spacing, 8.0)
    return search(
        lattice,
        coordinates @ lattice,
        coordinates * bins,
        bins,
        bins / plane_spacings,
        members,
        bin_starts,
        radius,
        min_distance,
    )


@cache
def _compile_search() -> Callable[..., Shells]:
    from numba import njit

    return njit(cache=True)(_search_shells)


def _search_shells(
    lattice: np.ndarray,
    positions: np.ndarray,
    bin_coordinates: np.ndarray,  # (atoms, 3) in units of bins
    bins: np.ndarray,  # (3,) along each cell vector
    density: np.ndarray,  # (3,) bins per Å
    members: np.ndarray,  # the atoms, bin by bin
    bin_starts: np.ndarray,  # where each bin starts in `members`
    radius: float,
    min_distance: float,
) -> Shells:
    """Scalar loops only: array expressions would take numba several times as long to compile."""
    degrees, sources, ranks, weights = [0][:0], [0][:0], [0][:0], [0.0][:0]  # empty, but typed for numba
    shortest = np.inf
    for atom in range(len(positions)):
        while True:
            low = [floor(bin_coordinates[atom, axis] - radius * density[axis]) for axis in range(3)]
            high = [floor(bin_coordinates[atom, axis] + radius * density[axis]) + 1 for axis in range(3)]
            neighbours, distances = [-1], [-1.0]  # sorted, after a sentinel
            for i in range(low[0], high[0]):
                for j in range(low[1], high[1]):
                    for k in range(low[2], high[2]):
                        a, b, c = i // bins[0], j // bins[1], k // bins[2]
                        x = a * lattice[0, 0] + b * lattice[1, 0] + c * lattice[2, 0] - positions[atom, 0]
                        y = a * lattice[0, 1] + b * lattice[1, 1] + c * lattice[2, 1] - positions[atom, 1]
                        z = a * lattice[0, 2] + b * lattice[1, 2] + c * lattice[2, 2] - positions[atom, 2]
                        bin_index = (
                            ((i - a * bins[0]) * bins[1] + j - b * bins[1]) * bins[2] + k - c * bins[2]
                        )
                        for slot in range(bin_starts[bin_index], bin_starts[bin_index + 1]):
                            other = members[slot]
                            dx, dy, dz = (
                                x + positions[other, 0],
                                y + positions[other, 1],
                                z + positions[other, 2],
                            )
                            distance = sqrt(dx * dx + dy * dy + dz * dz)
                            if distance > radius or (other == atom and a == b == c == 0):
                                continue
                            if (
                                len(neighbours) > NEIGHBOURS
                                and distance > distances[NEIGHBOURS] * SHELL_WIDTH
                            ):
                                continue
                            index = len(neighbours)
                            while distances[index - 1] > distance:
                                index -= 1
                            neighbours.insert(index, other)
                            distances.insert(index, distance)
            if len(neighbours) > NEIGHBOURS and distances[NEIGHBOURS] * SHELL_WIDTH <= radius:
                break
            radius *= 1.2
        radius = 1.1 * distances[NEIGHBOURS]  # the next atom most likely needs about the same

        neighbour_count = rank = 0
        while neighbour_count < NEIGHBOURS:
            end = neighbour_count + 1
            while (
                end + 1 < len(neighbours)
                and distances[end + 1] <= distances[neighbour_count + 1] * SHELL_WIDTH
            ):
                end += 1
            for slot in range(neighbour_count, end):
                sources.append(neighbours[slot + 1])
                ranks.append(rank)
                weights.append((min(end, NEIGHBOURS) - neighbour_count) / (end - neighbour_count))
            neighbour_count, rank = end, rank + 1
        degrees.append(neighbour_count)
        shortest = min(shortest, distances[1])
        if shortest < min_distance:
            break
    return np.array(degrees), np.array(sources), np.array(ranks), np.array(weights), shortest
