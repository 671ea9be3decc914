"""Duplicates have the same composition, space group and energy to four digits."""

import hashlib
import os
import warnings
from collections.abc import Callable
from typing import Any

import spglib

from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.entry import IMPORT_PREFIX, Entry

# Otherwise its C library reports every retry on standard error.
os.environ.setdefault("SPGLIB_WARNING", "OFF")


def compute_fingerprint(entry: Entry) -> str:
    """Return an id that an entry shares with all its duplicates, and rarely with other entries."""
    atoms = sum(entry.composition.values())
    fractions = sorted((symbol, round(amount / atoms, 9)) for symbol, amount in entry.composition.items())
    # A total energy counts by the formula unit, so that a supercell is a duplicate too.
    unit = sum(parse_formula(entry.formula).values())
    total = None if entry.energy is None else round(entry.energy * unit * 1e4)
    e_form = None if entry.e_form is None else round(entry.e_form * 1e4)
    text = repr((entry.scale, entry.model_labelled, fractions, total, e_form))
    return IMPORT_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:24]


def resolve_entry_id(
    entry: Entry, fingerprint: str, find_entry: Callable[[str], Entry | None]
) -> tuple[str, Entry | None]:
    """Find the id of an entry. Space groups are slow, so they are computed only if fingerprints collide.

    Args:
        entry: The new entry.
        fingerprint: Its `compute_fingerprint`.
        find_entry: Returns the known entry with an id, or None.

    Returns:
        The id, and the duplicate that already has it or None.
    """
    first = find_entry(fingerprint)
    if first is None or _to_spglib_cell(first.crystal) == _to_spglib_cell(entry.crystal):
        return fingerprint, first
    group = find_space_group(entry.crystal)
    if group == find_space_group(first.crystal):
        return fingerprint, first
    return f"{fingerprint}-{group}", find_entry(f"{fingerprint}-{group}")


def find_space_group(crystal: Crystal | None) -> int:
    """Return the space group's number as pymatgen finds it with symprec 0.1; 0 without a structure."""
    if crystal is None:
        return 0
    try:
        with warnings.catch_warnings(action="ignore"):
            found = spglib.get_symmetry_dataset(_to_spglib_cell(crystal), symprec=0.1, angle_tolerance=5)
    except spglib.SpglibError:
        found = None
    return found.number if found else 1


def _to_spglib_cell(crystal: Crystal | None) -> Any:
    if crystal is None:
        return ()
    return crystal.lattice.tolist(), crystal.frac_coords.tolist(), crystal.numbers.tolist()
