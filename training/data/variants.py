"""Labels for a prototype's unrelaxed cells, of which screening takes the lowest."""

import numpy as np
from numpy.typing import ArrayLike

# eV/atom for each unit of ln(c/a). A steeper one would turn errors in the shape into errors in the energy.
PENALTY = 0.15


def compute_variant_penalties(relaxed: ArrayLike, variants: ArrayLike) -> np.ndarray:
    """(compounds, variants): what to add to a relaxed energy to label each starting c/a, in eV/atom.

    Nearly all starts relax into the same minimum, so their energies say nothing about c/a. The variant
    nearest to the relaxed ratio gets the relaxed energy and the others more, by how much further they are.
    The lowest prediction then estimates the relaxed energy, and its variant the relaxed shape.
    """
    gaps = np.abs(np.log(np.asarray(relaxed)[:, None] / np.asarray(variants)))
    return PENALTY * (gaps - gaps.min(axis=1, keepdims=True))
