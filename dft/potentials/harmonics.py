"""Real spherical harmonics up to degree 3, in the convention of e3nn, which both networks were trained in."""

from functools import cache
from itertools import product

import numpy as np

DEGREES = range(4)
COMPONENTS = [slice(degree**2, (degree + 1) ** 2) for degree in DEGREES]


def compute_harmonics(directions: np.ndarray) -> np.ndarray:
    """(…, 16) for unit vectors (…, 3). Each has a mean square of 1 on the sphere; y is the polar axis."""
    x, y, z = np.moveaxis(directions, -1, 0)
    polynomials = [x**0, x, y, z]
    polynomials += [x * z, x * y, 3 * y**2 - 1, y * z, z**2 - x**2]
    polynomials += [x * (3 * z**2 - x**2), x * y * z, x * (5 * y**2 - 1), y * (5 * y**2 - 3)]
    polynomials += [z * (5 * y**2 - 1), y * (z**2 - x**2), z * (z**2 - 3 * x**2)]
    squared_norms = [
        1,
        3,
        3,
        3,
        15,
        15,
        5 / 4,
        15,
        15 / 4,
        35 / 8,
        105,
        21 / 8,
        7 / 4,
        21 / 8,
        105 / 4,
        35 / 8,
    ]
    return np.stack(polynomials, axis=-1) * np.sqrt(squared_norms)


@cache
def _get_quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Directions (50, 3), and the matrix (16, 50) that expands a polynomial of degree ≤ 6 in harmonics."""
    heights, weights = np.polynomial.legendre.leggauss(5)
    y, angle = (grid.ravel() for grid in np.meshgrid(heights, np.arange(10) * np.pi / 5))
    directions = np.stack([np.sqrt(1 - y**2) * np.sin(angle), y, np.sqrt(1 - y**2) * np.cos(angle)], axis=1)
    return directions, compute_harmonics(directions).T * np.tile(weights, 10) / 20


def compute_wigner_matrices(rotations: np.ndarray) -> np.ndarray:
    """(…, 16, 16), which transform the harmonics as the orthogonal matrices (…, 3, 3) transform vectors."""
    directions, expansion = _get_quadrature()
    return (expansion @ compute_harmonics(directions @ rotations.mT)).mT


def compute_coupling(first: int, second: int, third: int) -> np.ndarray:
    """e3nn's `wigner_3j` for degrees with an even sum: the normalised integral of three harmonics."""
    directions, expansion = _get_quadrature()
    a, b = (compute_harmonics(directions)[:, COMPONENTS[degree]] for degree in (first, second))
    integrals = np.einsum("na,nb,cn->abc", a, b, expansion[COMPONENTS[third]])
    return integrals / np.linalg.norm(integrals)


@cache
def fit_monomial_matrix(degree: int) -> np.ndarray:
    """(3^degree, components), which maps the products of `degree` factors from x, y, z to the harmonics."""
    directions = _get_quadrature()[0]
    monomials = np.prod(directions[:, np.array(list(product(range(3), repeat=degree)), int)], axis=2)
    return np.linalg.lstsq(monomials, compute_harmonics(directions)[:, COMPONENTS[degree]])[0]
