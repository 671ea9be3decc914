"""Checks of a calculated entry against the structures that its calculation started from."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import CalculationError
from dft.core.plausibility import check_cell_volume

# How far a relaxed cell may be from its start and still count as the same prototype.
MAX_SHIFT = 0.05  # of a fractional coordinate
MAX_SHEAR_DEGREES = 5.0
MAX_STRETCH = 1.5  # of one axis against another


def validate_entry(entry: Entry, starts: Sequence[Crystal]) -> Entry:
    """Check a calculator's result.

    Args:
        entry: The result.
        starts: The starting structures of its calculation.

    Returns:
        The entry with the property `in_prototype`.

    Raises:
        CalculationError: Its energy is not finite, its volume is implausible, or its composition differs.
    """
    energy = entry.e_form if entry.energy is None else entry.energy
    if energy is None or not np.isfinite(energy):
        raise CalculationError("the energy is not a number")
    if entry.composition != starts[0].composition:
        raise CalculationError(f"the result is for {entry.formula}, not for {starts[0].formula}")
    if entry.crystal and entry.energy is not None and (reason := check_cell_volume(entry.crystal)):
        raise CalculationError(reason)
    kept = entry.crystal is None or any(keeps_prototype(entry.crystal, start) for start in starts)
    return replace(entry, properties=entry.properties | {"in_prototype": kept})


def keeps_prototype(relaxed: Crystal, start: Crystal) -> bool:
    """Whether only the cell's lengths changed, and not by much. The order of the sites does not matter."""
    (lengths, angles), (old_lengths, old_angles) = _get_cell_parameters(relaxed), _get_cell_parameters(start)
    stretch = [new / old for new, old in zip(lengths, old_lengths, strict=True)]
    shear = max(abs(new - old) for new, old in zip(angles, old_angles, strict=True))
    if max(stretch) > MAX_STRETCH * min(stretch) or shear > MAX_SHEAR_DEGREES:
        return False
    if (
        relaxed.numbers.tolist() == start.numbers.tolist()
        and np.abs(relaxed.frac_coords - start.frac_coords).max() <= MAX_SHIFT / 2
    ):
        return True  # the usual case, which needs no matching of sites
    moves = relaxed.frac_coords[:, None] - start.frac_coords
    moves -= np.rint(moves)
    distances = np.where(relaxed.numbers[:, None] == start.numbers, np.abs(moves).max(axis=2), np.inf)
    moves = moves[np.arange(len(relaxed)), distances.argmin(axis=1)]
    # Against the median, so that a drift of the whole crystal does not count.
    return bool(np.abs(moves - np.median(moves, axis=0)).max() <= MAX_SHIFT)


def _get_cell_parameters(crystal: Crystal) -> tuple[list[float], list[float]]:
    """Lengths and angles in degrees. For three vectors, plain floats are several times faster than arrays."""
    metric = (crystal.lattice @ crystal.lattice.T).tolist()
    lengths = [math.sqrt(metric[axis][axis]) for axis in range(3)]
    cosines = [metric[i][j] / (lengths[i] * lengths[j]) for i, j in ((0, 1), (0, 2), (1, 2))]
    return lengths, [math.degrees(math.acos(cosine)) for cosine in cosines]
