"""The SOAP power spectrum of each atom (Bartók et al., 2013), equal to DScribe's."""

from typing import Any

import numpy as np
from scipy.special import sph_harm_y

from training.alloys.binary import Neighbourhoods, Pair

# In the form of DScribe's arguments. Å.
SETTINGS: dict[str, Any] = {
    "r_cut": 6.0,
    "n_max": 6,
    "l_max": 6,
    "sigma": 0.5,
    "weighting": {"function": "poly", "r0": 6.0, "c": 1.0, "m": 1.0},
}


def compute_radial_basis() -> tuple[np.ndarray, np.ndarray]:
    """DScribe's orthonormal Gaussian basis: its exponents (l, n) and their mixing (l, n, n)."""
    from dscribe.descriptors import SOAP

    soap = SOAP(species=[1], **SETTINGS)
    return soap.get_basis_gto(SETTINGS["r_cut"], SETTINGS["n_max"], SETTINGS["l_max"])


def get_layout(pair: Pair) -> list[tuple[object, int]]:
    a, b = pair
    n, degree_count = SETTINGS["n_max"], SETTINGS["l_max"] + 1
    same_species_size = degree_count * n * (n + 1) // 2
    return [((a, a), same_species_size), ((a, b), degree_count * n * n), ((b, b), same_species_size)]


def compute_power_spectrum(exponents: np.ndarray, mixing: np.ndarray, group: Neighbourhoods) -> np.ndarray:
    """(atoms, features), in the blocks of `get_layout`."""
    atom_count, n = len(group.centres), SETTINGS["n_max"]
    # The atom itself comes first, as a neighbour at distance 0.
    x, y, z = np.vstack([np.zeros(3), group.vectors]).T
    r = np.sqrt(x**2 + y**2 + z**2)[:, None]
    polar, azimuth = np.arctan2(np.hypot(x, y), z)[:, None], np.arctan2(y, x)[:, None]
    envelope = (1 + 2 * (r / SETTINGS["r_cut"]) ** 3 - 3 * (r / SETTINGS["r_cut"]) ** 2) ** SETTINGS[
        "weighting"
    ]["m"]
    eta = 1 / (2 * SETTINGS["sigma"] ** 2)

    spectrum = np.empty((atom_count, len(exponents), 2 * n, 2 * n))
    for degree, alpha in enumerate(exponents):
        overlap = (np.pi / (alpha + eta)) ** 1.5 * (eta * r / (alpha + eta)) ** degree
        radial = envelope * overlap * np.exp(-alpha * eta / (alpha + eta) * r**2) @ mixing[degree].T
        harmonics = sph_harm_y(degree, np.arange(degree + 1), polar, azimuth)
        real = np.hstack([harmonics[:, :1].real, 2**0.5 * harmonics[:, 1:].view(float)])
        basis = radial[:, :, None] * real[:, None] * (8 * np.pi**2 / (2 * degree + 1)) ** 0.25
        density = group.sum_by_species(basis[1:])
        density[np.arange(atom_count), group.centres] += basis[0]
        density = density.reshape(atom_count, 2 * n, -1)
        np.matmul(density, density.transpose(0, 2, 1).copy(), out=spectrum[:, degree])

    indices = np.arange(spectrum[0].size).reshape(spectrum.shape[1:])
    row, column = np.triu_indices(n)
    blocks = indices[:, row, column], indices[:, :n, n:], indices[:, n + row, n + column]
    return spectrum.reshape(atom_count, -1).take(np.concatenate([block.ravel() for block in blocks]), axis=1)
