"""A Gaussian process of the difference between DFT and the potential, as functions on arrays."""

import math

import numpy as np
from scipy.linalg import cholesky, solve_triangular

# Standard deviations in eV/atom of the difference's terms. Only their ratios matter once there are results.
OFFSET_STD, ELEMENT_STD, DISTANCE_STD, COMPOUND_STD, NOISE_STD = 0.1, 0.05, 0.1, 0.1, 0.02
DISTANCE_LENGTH_SCALE = 0.3  # eV/atom
MAX_RESIDUAL = 0.6  # eV/atom; a larger difference is a failed calculation, and is clipped
PRIOR_WEIGHT = 5  # of the standard deviations above, as a number of results
MAX_TRAINING_SIZE = 1500  # the cost grows with its square
_CHUNK_SIZE = 4096


def predict_residuals(
    element_vectors: np.ndarray,
    training: tuple[np.ndarray, np.ndarray],
    residuals: np.ndarray,
    queries: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Predict DFT's hull distance minus the potential's.

    The difference is modelled as an offset, a term for the element on each site, a smooth function of the
    potential's distance, and a term shared by compounds that are similar in all of these.

    Args:
        element_vectors: (119, features) descriptors by atomic number.
        training: Atomic numbers (m, sites) and the potential's distances (m,) of calculated compounds. The
            last `MAX_TRAINING_SIZE` are used, and m may be 0.
        residuals: (m,) their differences.
        queries: As `training`, for n other compounds.

    Returns:
        The means (n,) and the standard deviations (n,), in eV/atom.
    """
    unit = element_vectors / np.maximum(np.linalg.norm(element_vectors, axis=1, keepdims=True), 1e-9)
    similarity = np.exp(unit.astype(float) @ unit.T - 1)
    np.fill_diagonal(similarity, 1)
    known_sites, known_distances = (array[-MAX_TRAINING_SIZE:] for array in training)

    def compute_covariance(sites: np.ndarray, distances: np.ndarray) -> np.ndarray:
        by_site = [similarity[known][:, other] for known, other in zip(known_sites.T, sites.T, strict=True)]
        by_distance = np.exp(-0.5 * ((known_distances[:, None] - distances) / DISTANCE_LENGTH_SCALE) ** 2)
        return (
            OFFSET_STD**2
            + ELEMENT_STD**2 * sum(by_site) / len(by_site)
            + by_distance * (DISTANCE_STD**2 + COMPOUND_STD**2 * math.prod(by_site))
        )

    noise = NOISE_STD**2 * np.eye(len(known_sites))
    factor = cholesky(compute_covariance(known_sites, known_distances) + noise, lower=True)
    clipped = np.clip(residuals[-MAX_TRAINING_SIZE:], -MAX_RESIDUAL, MAX_RESIDUAL)
    whitened = solve_triangular(factor, clipped, lower=True)
    variance_factor = (whitened @ whitened + PRIOR_WEIGHT) / (len(whitened) + PRIOR_WEIGHT)
    prior_variance = np.square([OFFSET_STD, ELEMENT_STD, DISTANCE_STD, COMPOUND_STD, NOISE_STD]).sum()
    mean, variance = np.empty((2, len(queries[1])))
    for start in range(0, len(mean), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        weights = solve_triangular(factor, compute_covariance(queries[0][rows], queries[1][rows]), lower=True)
        mean[rows], variance[rows] = whitened @ weights, prior_variance - np.square(weights).sum(axis=0)
    return mean, np.sqrt(variance_factor * variance)
