"""Which records become entries, on which scale, after Schmidt et al., Sci. Adv. 7, eabi7948 (2021)."""

from collections.abc import Mapping, Sequence
from math import isfinite

import numpy as np

from dft.core.elements import NOBLE_GASES, NUMBERS
from dft.core.entry import MP2020, Entry
from dft.core.plausibility import E_FORM_RANGE
from dft.core.scales import normalise_scale_name
from dft.corrections.compatibility import PBE, check_settings
from dft.corrections.mp2020 import classify_anions, compute_correction
from dft.io.record import Record
from dft.io.structures import validate_crystal

# Well outside what any real solid has, so only failed calculations and wrong units fall outside.
_PBE_ENERGY_RANGE = (-20.0, 10.0)  # eV/atom, with VASP's zero
_VOLUME_RANGE = (2.0, 1e4)  # Å³/atom
_MAX_AXIS_LENGTH = 1000.0  # Å
_UNTRAINED_ELEMENTS = NOBLE_GASES | set(range(89, 104))  # and the actinides


class RejectionError(Exception):
    """The message is "kind: detail". Rejections are counted by kind."""


def is_trainable(composition: Mapping[str, float]) -> bool:
    """Return whether a composition is a compound without noble gases or actinides."""
    return len(composition) > 1 and _UNTRAINED_ELEMENTS.isdisjoint(NUMBERS[symbol] for symbol in composition)


def make_entry(record: Record, requested_scale: str | None, unstated: str) -> Entry:
    """Validate a record, and derive its MP2020 correction if it is on that scale.

    Args:
        record: What the file states.
        requested_scale: The scale that the user named, for a record that states none.
        unstated: The scale to use if neither the record nor the user names one.

    Returns:
        The entry, with an empty id.

    Raises:
        RejectionError: Its energy, structure, settings or scale cannot be used.
    """
    _check_compound(record)
    energies = [
        value for value in (record.energy, record.corrected_energy, record.e_form) if value is not None
    ]
    if not energies:
        raise RejectionError("no energy")
    if not all(map(isfinite, energies)):
        raise RejectionError("no energy: it is not a finite number")
    scale = _resolve_scale(record, requested_scale, unstated)
    properties = dict(record.properties)
    energy, correction = record.energy, 0.0
    if record.energy is not None and record.corrected_energy is not None:
        correction = record.corrected_energy - record.energy
    if scale == MP2020 and (energy, record.corrected_energy) != (None, None):
        # Whatever corrections the file has are dropped, and MP2020's are derived from the compound.
        classes = classify_anions(record.composition, record.crystal, record.anion_classes)
        published, correction = correction, compute_correction(record.composition, classes)
        properties |= classes
        if record.e_form is not None and abs(published - correction) < 1e-3:
            properties["published_e_form"] = record.e_form
    if energy is None and record.corrected_energy is not None:
        energy = record.corrected_energy - correction
    if scale == MP2020 and energy is not None:
        check_range("total energy", energy, _PBE_ENERGY_RANGE)
    if record.e_form is not None:
        check_range("formation energy", record.e_form, E_FORM_RANGE)
    return Entry(
        id="",
        composition=record.composition,
        scale=scale,
        energy=energy,
        correction=correction,
        e_form=record.e_form if energy is None else None,
        crystal=record.crystal,
        source=record.source,
        model_labelled=record.model_labelled,
        properties=properties,
    )


def resolve_formation_energy(
    entry: Entry, trusted: Mapping[str, float], imported: Mapping[str, float]
) -> float | None:
    """Find an entry's formation energy: from `trusted`, else as published, else with `imported` too.

    Args:
        entry: An imported entry.
        trusted: The total energies of the reference's elements, in eV/atom.
        imported: Those of the lowest imported elements.

    Returns:
        The formation energy in eV/atom, or None if an element's energy is unknown.
    """
    if entry.energy is None or trusted.keys() >= entry.composition.keys():
        return entry.compute_formation_energy(trusted)
    if "published_e_form" in entry.properties:
        return entry.properties["published_e_form"]
    elemental = {symbol: trusted.get(symbol, imported.get(symbol)) for symbol in entry.composition}
    known = {symbol: energy for symbol, energy in elemental.items() if energy is not None}
    return entry.compute_formation_energy(known) if len(known) == len(elemental) else None


def get_functional(record: Record) -> str | None:
    """Return the record's functional in upper case, with `GGA` for PBE and PBE+U."""
    return record.run_type and ("GGA" if record.run_type.upper() in PBE else record.run_type.upper())


def check_range(name: str, value: float, limits: Sequence[float], unit: str = "eV/atom") -> None:
    """Raise `RejectionError` if `value` is outside the inclusive `limits`."""
    if not limits[0] <= value <= limits[1]:
        raise RejectionError(
            f"outlier: its {name} is {value:.4g} {unit}, outside {limits[0]:g} to {limits[1]:g}"
        )


def _resolve_scale(record: Record, requested_scale: str | None, unstated: str) -> str:
    stated = record.scale and normalise_scale_name(record.scale)
    if stated and requested_scale and stated != requested_scale:
        raise RejectionError(f"scale: the file says {stated}, not {requested_scale}")
    scale = stated or requested_scale or (MP2020 if record.run_type or record.needs_settings else unstated)
    if scale != MP2020:
        return scale
    run_type = record.run_type or "GGA"
    if problem := record.mismatch or check_settings(
        record.composition, run_type, record.hubbards, record.potcars
    ):
        raise RejectionError(problem)
    # A named scale replaces the settings that a file omits. Those that it states are always checked.
    if record.needs_settings and not (stated or requested_scale) and not (record.run_type and record.potcars):
        missing = "potcar_symbols" if record.run_type else "run_type"
        raise RejectionError(f"unknown settings: its parameters lack {missing}; name its scale with --scale")
    return MP2020


def _check_compound(record: Record) -> None:
    if record.crystal is None:
        return
    crystal = validate_crystal(record.crystal)
    cell, atoms = crystal.composition, sum(record.composition.values())
    for symbol in cell.keys() | record.composition.keys():
        if abs(cell.get(symbol, 0) / len(crystal) - record.composition.get(symbol, 0) / atoms) > 1e-6:
            raise RejectionError(f"not usable: its structure is {crystal.formula}")
    check_range("volume", crystal.volume_per_atom, _VOLUME_RANGE, "Å³/atom")
    check_range("longest axis", float(np.abs(crystal.lattice).max()), (0, _MAX_AXIS_LENGTH), "Å")
