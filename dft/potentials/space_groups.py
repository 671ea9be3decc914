"""The space groups of relaxed cells."""

from functools import lru_cache

import numpy as np

from dft.core.crystal import Crystal
from dft.core.symmetry import analyse_symmetry

_SYMPREC, _VOLUME = 0.1, 20.0  # Å, as the Materials Project's, in the cell scaled to this many Å³/atom


def find_relaxed_space_group(crystal: Crystal) -> int:
    """Return the number of the space group, which may be higher than that of the start structure."""
    # Rounded, so that the many decorations of a prototype share a few analyses.
    lattice = (crystal.lattice * (_VOLUME / crystal.volume_per_atom) ** (1 / 3)).round(2) + 0
    return _find_space_group(lattice.tobytes(), crystal.frac_coords.tobytes(), crystal.element_labels)


@lru_cache(maxsize=4096)
def _find_space_group(lattice: bytes, frac_coords: bytes, labels: tuple[int, ...]) -> int:
    vectors, positions = (np.frombuffer(array).reshape(-1, 3) for array in (lattice, frac_coords))
    try:
        return analyse_symmetry(Crystal(vectors, np.array(labels), positions), _SYMPREC).number
    except ValueError:
        return 1
