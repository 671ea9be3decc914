"""Structures from an OPTIMADE server. The standard has no energies, so each provider names its own."""

import re
from typing import Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import get_atomic_number, parse_formula
from dft.core.errors import InputError
from dft.io.pymatgen_json import get_materials_project_scale
from dft.io.record import Record

_FORMATION_ENERGY = re.compile(r"_([a-z0-9]+)_(delta_e|formation_energy_per_?atom|enthalpy_formation_atom)")


def is_structure(document: dict[str, Any]) -> bool:
    """Return whether a JSON object is an OPTIMADE resource of the type `structures`."""
    return "attributes" in document and document.get("type", "structures") == "structures"


def describe_pagination(envelope: dict[str, Any], record_count: int) -> str | None:
    """Say whether a response is only a part of its query's result. No link is followed.

    Args:
        envelope: The response's `links` and `meta`.
        record_count: The number of records in the file.

    Returns:
        A warning, or None if the response is complete.
    """
    links, meta = envelope.get("links", {}), envelope.get("meta", {})
    link = links.get("next")
    link = link.get("href") if isinstance(link, dict) else link
    total = meta.get("data_returned", meta.get("total_doc"))  # the second is the Materials Project API's
    is_partial = isinstance(total, int) and total > record_count
    if not (link or is_partial or meta.get("more_data_available")):
        return None
    counts = f", with {record_count:,} of {total:,} entries" if is_partial else ""
    location = f" (links.next is {str(link)!r})" if link else ""
    return f"is one page of several{counts}; download and import the other pages too{location}"


def read_structure(document: dict[str, Any], record: Record) -> None:
    """Fill `record` from an OPTIMADE structure. Call it inside `record.capture_errors`."""
    attributes = document["attributes"]
    record.source += f" ({document['id']})"
    record.properties["source_id"] = str(document["id"])
    if formula := attributes.get("chemical_formula_reduced"):
        record.composition = parse_formula(formula)
    if attributes.get("nperiodic_dimensions") not in (None, 3):
        raise InputError("not periodic in three directions")
    if attributes.get("assemblies") or "disorder" in (attributes.get("structure_features") or []):
        raise InputError("disordered: each site must hold one whole atom")
    if attributes.get("cartesian_site_positions"):
        record.crystal = _read_crystal(attributes)
        record.composition = record.crystal.composition
    if not record.composition:
        raise KeyError("chemical_formula_reduced")
    for name, value in attributes.items():
        if value is not None and (match := _FORMATION_ENERGY.fullmatch(name)):
            functional = attributes.get(f"_{match[1]}_xc_functional")
            record.e_form, record.scale = float(value), "-".join(filter(None, [match[1], functional])).lower()
    if stability := attributes.get("_mp_stability"):
        thermo_type = "gga_gga+u" if "gga_gga+u" in stability else min(stability)
        record.e_form = float(stability[thermo_type]["formation_energy_per_atom"])
        record.scale = get_materials_project_scale(thermo_type)


def _read_crystal(attributes: dict[str, Any]) -> Crystal:
    symbols = {}
    for species in attributes.get("species") or []:
        if species.get("concentration", [1]) != [1]:
            raise InputError("disordered: each site must hold one whole atom")
        symbols[species["name"]] = species["chemical_symbols"][0]
    lattice = np.array(attributes["lattice_vectors"], float).reshape(3, 3)
    numbers = [get_atomic_number(symbols.get(name, name)) for name in attributes["species_at_sites"]]
    positions = np.array(attributes["cartesian_site_positions"], float)
    return Crystal(lattice, np.array(numbers), positions @ np.linalg.inv(lattice))
