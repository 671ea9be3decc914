"""Tables of relaxed phases that a reference lacks, and hull distances with those phases in the hull."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dft.core.elements import ELECTRONEGATIVITY_ORDER, NUMBERS, SYMBOLS, parse_formula
from dft.hull import Hull, Reference
from dft.hull.formulas import compute_atom_fractions
from dft.hull.hull import hash_compositions
from screening.engine.table import build_column, build_string_column, read_column
from screening.spaces.neutrality import get_known_states

SAME_MINIMUM = 0.002  # eV/atom: relaxations of one composition that end this close count as one phase
SAME_PHASE = 0.025  # eV/atom: as close as that, a potential's energy and a reference's count as one phase
_HALOGENS = ("F", "Cl", "Br", "I")


def select_lower_phases(formulas: list[str], relaxed: pa.Table, hull: Hull) -> pa.Table:
    """Keep the distinct phases below `hull` of a table of `relax_crystals`.

    Returns:
        The columns of `relaxed` after `formula` and `e_above_hull`, which is negative.
    """
    e_form = read_column(relaxed["e_form"])
    rows, distances = np.flatnonzero(~np.isnan(e_form)), np.full(len(e_form), np.nan)
    distances[rows] = hull.e_above_hull([formulas[row] for row in rows], e_form[rows])
    rows = np.array([row for row in np.flatnonzero(distances < 0) if not _is_polyhalide(formulas[row])], int)
    keys = hash_compositions(compute_atom_fractions([formulas[row] for row in rows]))
    order = np.lexsort((e_form[rows], keys))
    is_distinct = np.ones(len(rows), bool)
    is_distinct[1:] = (np.diff(keys[order]) != 0) | (np.diff(e_form[rows[order]]) > SAME_MINIMUM)
    rows = rows[order[is_distinct]]
    return (
        relaxed.take(build_column(rows))
        .add_column(0, "formula", build_string_column([formulas[row] for row in rows]))
        .add_column(1, "e_above_hull", build_column(distances[rows]))
    )


def measure_against_phases(
    formulas: list[str], e_form: np.ndarray, reference: Reference, phases: pa.Table
) -> list[dict[str, Any]]:
    """The rows of `Hull.distances`, with ids, against `reference` and `phases` from `select_lower_phases`."""
    hull, names = reference.hull, phases["formula"].to_pylist()
    ids = reference.find_known_phases(names).ids if any(hull.ids) else []
    extended = hull.add(names, read_column(phases["e_form"]), hull.scale)
    extended = replace(extended, ids=[*hull.ids, *[None] * (len(hull) - len(hull.ids)), *ids])
    aligned = align_energies(formulas, e_form, Hull.from_formulas(names, read_column(phases["e_form"])))
    rows = extended.distances(formulas, aligned, with_ids=True)
    for row, shift in zip(rows, (e_form - aligned).tolist(), strict=True):
        if row["e_above_hull"] is not None:
            row["e_above_hull"] += shift
    return rows


def align_energies(formulas: list[str], e_form: np.ndarray, phases: Hull) -> np.ndarray:
    """Give each compound that is one of `phases` exactly that energy, so that a hull leaves itself out.

    Returns:
        A copy of the (n,) energies `e_form`, each changed by at most `SAME_MINIMUM`.
    """
    matches = match_energies(formulas, e_form, phases, SAME_MINIMUM)
    return np.where(np.isnan(matches), e_form, matches)


def match_energies(formulas: list[str], e_form: np.ndarray, phases: Hull, tolerance: float) -> np.ndarray:
    """For each compound, the nearest energy of `phases` at its composition; NaN if beyond `tolerance`."""
    keys, phase_keys = (
        hash_compositions(compute_atom_fractions(formulas)),
        hash_compositions(phases.fractions),
    )
    matches = np.full(len(keys), np.nan)
    for row in np.flatnonzero(np.isin(keys, phase_keys)):
        polymorphs = phases.e_form[phase_keys == keys[row]]
        matches[row] = polymorphs[np.abs(polymorphs - e_form[row]).argmin()]
    return np.where(np.abs(matches - e_form) <= tolerance, matches, np.nan)


def select_system(hull: Hull, elements: Iterable[str], is_excluded: Callable[[int], bool]) -> Hull:
    """The phases of `hull` that hold only `elements`, with their ids, but for the excluded indices."""
    outside = np.ones(len(SYMBOLS))
    outside[[NUMBERS[symbol] for symbol in elements]] = 0
    rows = [row for row in np.flatnonzero(hull.fractions @ outside == 0).tolist() if not is_excluded(row)]
    ids = [hull.ids[row] for row in rows if row < len(hull.ids)]
    return Hull(
        [hull.formulas[row] for row in rows], hull.fractions[rows], hull.e_form[rows], hull.scale, ids=ids
    )


def _is_polyhalide(formula: str) -> bool:
    """Whether it has more halogen than the other atoms can reduce, as RbBr4 has.

    MP2020 gives each of those atoms an anion's correction, which puts such cells far below the hull.
    """
    amounts = parse_formula(formula)
    halogen = max(amounts, key=ELECTRONEGATIVITY_ORDER.index)
    if halogen not in _HALOGENS:
        return False
    return amounts.pop(halogen) > sum(max(0, *get_known_states(s), 0) * count for s, count in amounts.items())
