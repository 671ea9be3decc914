"""Lower structures near a relaxed one: a perovskite's tilts and cis orderings, and any crystal's soft modes.

The tables are those of `relax_crystals`, as are the `options`. A row without an energy stays as it is.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from screening.engine.relax import get_crystal, relax_crystals
from screening.engine.table import build_column, build_map_column, build_string_column, read_column
from screening.stability.phonons import IMAGINARY_THZ, compute_phonons
from screening.stability.tilts import build_distortions

VERIFICATION_COLUMNS = ("dynamically_stable", "lowest_frequency", "distortion", "energy_gain")
SOFT_MODE = "soft mode"
MIN_GAIN = 5e-4  # eV/atom; a smaller one is within the relaxation's tolerance
_SECOND_STEP_MAX_ATOMS = 40  # of the supercell, which has little symmetry left

Trials = dict[int, list[tuple[str, Crystal]]]  # by row: the name and the cell of each distortion


def find_lowest_tilts(relaxed: pa.Table, potential: Potential, **options: Any) -> pa.Table:
    """Replace each five-atom perovskite by the lowest of its tilts and cis orderings, if that is lower.

    Returns:
        The columns of `relaxed`, `distortion` (its name, or null), its `energy_gain` in eV/atom, and
        `distortion_gains`, a map with the gain of each pattern.
    """
    trials = {row: list(build_distortions(cell).items()) for row, cell in _get_cells(relaxed).items()}
    distorted, e_form = _relax_trials(trials, potential, options), read_column(relaxed["e_form"])
    energies, gains = iter(read_column(distorted["e_form"])), [dict[str, float]() for _ in e_form]
    for row, group in trials.items():
        pairs = [(name, e_form[row] - next(energies)) for name, _ in group]
        gains[row] = {name: gain for name, gain in pairs if not np.isnan(gain)}
    lowest = _add_gains(relaxed, _keep_lowest(relaxed, trials, distorted))
    return lowest.append_column("distortion_gains", build_map_column(gains, float))


def find_lowest_structures(relaxed: pa.Table, potential: Potential, **options: Any) -> pa.Table:
    """As `find_lowest_tilts`, and follow the imaginary modes of any crystal, and then those of the lowest.

    Returns:
        Also `dynamically_stable` and `lowest_frequency` (THz), which describe the structures in `relaxed`.
    """
    frequencies, trials = np.full(len(relaxed), np.nan), Trials()
    for row, cell in _get_cells(relaxed).items():
        phonons = compute_phonons(cell, potential)
        frequencies[row] = phonons.lowest_frequency
        trials[row] = [*build_distortions(cell).items(), *((SOFT_MODE, c) for c in phonons.distorted_cells)]
    lower, trials = _keep_lowest(relaxed, trials, _relax_trials(trials, potential, options)), Trials()
    for row, cell in _get_cells(lower).items():
        if name := lower["distortion"][row].as_py():
            phonons = compute_phonons(cell.to_primitive(0.03), potential, _SECOND_STEP_MAX_ATOMS)
            name = name if name == SOFT_MODE else f"{name} + {SOFT_MODE}"
            trials[row] = [(name, distorted) for distorted in phonons.distorted_cells]
    is_known = ~np.isnan(frequencies)
    return (
        _add_gains(relaxed, _keep_lowest(lower, trials, _relax_trials(trials, potential, options)))
        .append_column("dynamically_stable", build_column(frequencies > IMAGINARY_THZ, is_known))
        .append_column("lowest_frequency", build_column(frequencies, is_known))
    )


def _get_cells(table: pa.Table) -> dict[int, Crystal]:
    rows = np.flatnonzero(~np.isnan(read_column(table["e_form"]))).tolist()
    return {row: cell for row in rows if (cell := get_crystal(table, row))}


def _relax_trials(trials: Trials, potential: Potential, options: dict[str, Any]) -> pa.Table:
    pairs = [pair for group in trials.values() for pair in group]
    relaxed = relax_crystals(
        [cell for _, cell in pairs], potential, description="Relaxing distortions", **options
    )
    return relaxed.append_column("distortion", build_string_column([name for name, _ in pairs]))


def _keep_lowest(table: pa.Table, trials: Trials, relaxed: pa.Table) -> pa.Table:
    """Of a row and its `relaxed` trials, keep the first that is the lowest to within `MIN_GAIN`."""
    if "distortion" not in table.column_names:
        table = table.append_column("distortion", build_string_column([None] * len(table)))
    combined = pa.concat_tables([table, relaxed])
    energies = np.nan_to_num(read_column(combined["e_form"]), nan=np.inf)
    chosen, first = np.arange(len(table)), len(table)
    for row, group in trials.items():
        rows = np.r_[row, first : first + len(group)]
        chosen[row] = rows[np.argmax(energies[rows] <= energies[rows].min() + MIN_GAIN)]
        first += len(group)
    return combined.take(build_column(chosen))


def _add_gains(start: pa.Table, lowest: pa.Table) -> pa.Table:
    gains = read_column(start["e_form"]) - read_column(lowest["e_form"])
    return lowest.append_column("energy_gain", build_column(gains, ~np.isnan(gains)))
