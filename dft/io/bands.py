"""Electronic properties from the eigenvalues of a DFT run."""

import numpy as np


def compute_band_gap(energies: np.ndarray, occupations: np.ndarray) -> float:
    """Compute the fundamental band gap.

    Args:
        energies: Eigenvalues, (spins, k-points, bands).
        occupations: Of the same shape; 1 for a full state.

    Returns:
        The gap in the unit of `energies`; 0 for a metal.
    """
    filled = occupations > 0.5
    counts = filled.sum(axis=2)
    # Where a band crosses the Fermi level, the distance between levels is only the grid's coarseness.
    if filled.all() or not filled.any() or (counts != counts[:, :1]).any():
        return 0.0
    return max(0.0, float(energies[~filled].min() - energies[filled].max()))
