"""The many-body tensor representation (Huo and Rupp, 2017) for each atom, equal to DScribe's."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from training.alloys.binary import Binary, Neighbourhoods, Pair

# Each term is in the form of DScribe's arguments. Å and 1/Å.
DISTANCES: dict[str, Any] = {
    "geometry": {"function": "inverse_distance"},
    "grid": {"min": 0.12, "max": 0.48, "n": 37, "sigma": 0.015},
    "weighting": {"function": "inverse_square", "r_cut": 10.0},
}
ANGLES: list[dict[str, Any]] = [
    {
        "geometry": {"function": "cosine"},
        "grid": {"min": -1.0, "max": 1.0, "n": 15, "sigma": 0.1},
        "weighting": {"function": "smooth_cutoff", "r_cut": cutoff},
    }
    for cutoff in (4.0, 5.5)
]


def compute_mbtr(alloy: Binary) -> list[np.ndarray]:
    """Each term's distributions for each atom: (structures, features), in the blocks of `get_layout`."""
    return [
        alloy.average_over_atoms(term["weighting"]["r_cut"], partial(compute_terms, term))
        for compute_terms, term in [
            (_compute_distance_terms, DISTANCES),
            *((_compute_angle_terms, term) for term in ANGLES),
        ]
    ]


def get_layout(pair: Pair) -> list[tuple[object, int]]:
    a, b = pair
    ends = [(a, a), (a, b), (b, b)]
    return [(bond, DISTANCES["grid"]["n"]) for bond in ends] + [
        ((term, centre, bond), settings["grid"]["n"])
        for term, settings in enumerate(ANGLES)
        for centre in pair
        for bond in ends
    ]


def _apply_smearing(values: np.ndarray, grid: dict[str, Any]) -> np.ndarray:
    """(…, bins) a Gaussian around each value, averaged over each bin."""
    width = (grid["max"] - grid["min"]) / (grid["n"] - 1)
    edges = grid["min"] + width * (np.arange(grid["n"] + 1) - 0.5)
    distinct, inverse = np.unique(values.round(10), return_inverse=True)
    return (np.diff(ndtr((edges - distinct[:, None]) / grid["sigma"])) / width)[inverse]


def _compute_distance_terms(term: dict[str, Any], group: Neighbourhoods) -> np.ndarray:
    # Halved, because both atoms of a pair count it.
    return group.sum_by_pair(
        _apply_smearing(1 / group.distances, term["grid"]) / group.distances[:, None] ** 2 / 2
    )


def _compute_angle_terms(term: dict[str, Any], group: Neighbourhoods) -> np.ndarray:
    """The angles at each atom are a quadratic form in its neighbours' species."""
    reduced_distances = group.distances / term["weighting"]["r_cut"]
    envelope = 1 + 2 * reduced_distances**3 - 3 * reduced_distances**2
    directions = group.vectors / group.distances[:, None]
    weights = np.outer(envelope, envelope) - np.diag(envelope**2)
    form = _apply_smearing(directions @ directions.T, term["grid"]) * weights[:, :, None]

    atom_count, neighbour_count, bin_count = len(group.centres), len(reduced_distances), term["grid"]["n"]
    half_summed = (group.species @ form.reshape(neighbour_count, neighbour_count * bin_count)).reshape(
        atom_count, neighbour_count, bin_count
    )
    both = (group.species[:, None] @ half_summed)[:, 0]
    with_any = group.sum_by_species(form.sum(axis=1))
    mixed = with_any[:, 1] - both
    return group.sum_by_centre(np.hstack([(with_any[:, 0] - mixed) / 2, mixed, both / 2]))
