"""Imported formation energies that are too far below a reference's hull to be right."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from dft.core.elements import parse_formula
from dft.core.plausibility import E_FORM_RANGE
from dft.curation.rules import RejectionError, check_range, resolve_formation_energy

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from dft.curation.staging import StagedRecord, Staging
    from dft.hull import Hull, Reference

# eV/atom. A new composition can undercut a sparse hull by tenths; a new polymorph of a listed one cannot.
MAX_ENERGY_BELOW_HULL = 1.0
MAX_ENERGY_BELOW_LISTED_PHASE = 0.2
# The same two limits for an energy that lies on the hull once it is divided by the formula's atom count.
_PER_FORMULA_UNIT_LIMITS = (0.3, 0.1)
_PER_FORMULA_UNIT_TOLERANCE = 0.06  # eV/atom
_PROBE_ENERGY = 100.0  # eV/atom, which no phase has
UNIT_HINT = "is it in eV per formula unit instead of eV/atom?"
_composition_keys: WeakKeyDictionary[Hull, set[bytes]] = WeakKeyDictionary()


def find_hull_outliers(hull: Hull, formulas: Sequence[str], e_form: Sequence[float]) -> dict[int, str]:
    """Find the phases that are implausibly far below `hull`.

    Args:
        hull: The reference's phases.
        formulas: The phases to check.
        e_form: Their formation energies in eV/atom, on the hull's scale.

    Returns:
        The reason for each outlier, by index.
    """
    if not formulas:
        return {}
    reasons = {}
    # `e_above_hull` omits a phase with the row's own energy, which would make a copy of it look deep.
    probe_energies = np.full(len(formulas), _PROBE_ENERGY)
    depths = probe_energies - hull.e_above_hull(formulas, probe_energies) - e_form
    for index in np.flatnonzero(depths > min(_PER_FORMULA_UNIT_LIMITS)).tolist():
        formula, energy, depth = formulas[index], e_form[index], depths[index]
        hull_energy, is_listed = energy + depth, _lists_composition(hull, formula)
        if not is_listed and hull_energy > -1e-6:  # the reference has no compound to compare with
            continue
        atom_count = sum(parse_formula(formula).values())
        distance_per_atom = energy / atom_count - hull_energy
        limits = MAX_ENERGY_BELOW_HULL, MAX_ENERGY_BELOW_LISTED_PHASE
        if atom_count > 1 and abs(distance_per_atom) < _PER_FORMULA_UNIT_TOLERANCE:
            limits = _PER_FORMULA_UNIT_LIMITS
        if depth > limits[is_listed]:
            is_unit_plausible = atom_count > 1 and -_PER_FORMULA_UNIT_TOLERANCE < distance_per_atom < 0.3
            hint = f"; {UNIT_HINT}" if is_unit_plausible else ""
            reasons[index] = f"outlier: {depth:.2f} eV/atom below the reference hull{hint}"
    return reasons


def find_outliers(
    batch: Iterable[StagedRecord],
    elemental: Mapping[str, Mapping[str, float]],
    references: Sequence[Reference],
) -> dict[int, str]:
    """Find the records whose formation energy is known and cannot be right.

    Args:
        batch: The records. Those that are already rejected are skipped.
        elemental: By scale, the total energies of the imported elements in eV/atom.
        references: Each is compared with the entries on its scale.

    Returns:
        The reason for each outlier, by position.
    """
    reasons: dict[int, str] = {}
    entries = {record.position: record.entry for record in batch if record.entry and not record.reason}
    scales = {reference.hull.scale for reference in references}
    for reference in (*references, None):
        compared = {}
        for position, entry in entries.items():
            if entry.scale != reference.hull.scale if reference else entry.scale in scales:
                continue
            trusted = reference.elemental if reference else {}
            if (e_form := resolve_formation_energy(entry, trusted, elemental.get(entry.scale, {}))) is None:
                continue
            try:
                check_range("formation energy", e_form, E_FORM_RANGE)
                compared[position] = e_form
            except RejectionError as rejection:
                reasons[position] = str(rejection)
        if reference:
            positions, formulas = list(compared), [entries[position].formula for position in compared]
            outliers = find_hull_outliers(reference.listed, formulas, list(compared.values()))
            reasons |= {positions[index]: reason for index, reason in outliers.items()}
    return reasons


def reject_wrong_unit_file(staging: Staging, positions: range, suspect_count: int) -> None:
    """Reject the rest of a file if at least two, and half, of its records look like eV per formula unit.

    Its other rows have the same unit, and pass only because their energies are small.
    """
    if suspect_count >= max(2, len(positions) / 2):
        reason = f"outlier: {suspect_count:,} other entries of this file are far below the hull; {UNIT_HINT}"
        staging.reject_records(dict.fromkeys(positions, reason))


def _lists_composition(hull: Hull, formula: str) -> bool:
    from dft.hull.formulas import compute_atom_fractions

    if hull not in _composition_keys:
        _composition_keys[hull] = set(_list_composition_keys(hull.fractions))
    return _list_composition_keys(compute_atom_fractions([formula]))[0] in _composition_keys[hull]


def _list_composition_keys(fractions: csr_array) -> list[bytes]:
    fractions = fractions.sorted_indices()
    codes = np.rint(fractions.data * 1e6).astype(np.int64) * 128 + fractions.indices
    return [codes[start:end].tobytes() for start, end in pairwise(fractions.indptr.tolist())]
