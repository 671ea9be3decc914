"""pymatgen's entries as dictionaries, which Alexandria and the Materials Project also publish.

They are read as plain data: no class that a file names is ever imported.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS, get_atomic_number, parse_formula
from dft.core.entry import MP2020
from dft.core.errors import InputError
from dft.io.record import Record

# Alexandria's files state no settings. Their names are used where the energies do not identify PBE.
_ALEXANDRIA_FUNCTIONALS = {"ps": "PBEsol", "pbesol": "PBEsol", "scan": "SCAN", "r2scan": "R2SCAN"}


def is_entry(document: dict[str, Any]) -> bool:
    """Return whether a JSON object is a serialised pymatgen entry."""
    # In a pandas table these keys name whole columns.
    has_energy = not isinstance(document.get("energy", {}), dict)
    return has_energy or str(document.get("@class")).endswith("Entry") or "energy_adjustments" in document


def is_summary(document: dict[str, Any]) -> bool:
    """Return whether a JSON object is a Materials Project API document that holds no whole entries."""
    has_energy = not isinstance(document.get("formation_energy_per_atom", {}), dict)
    return has_energy and not document.get("entries") and not document.get("entry")


def read_entry(document: dict[str, Any], record: Record, path: Path) -> None:
    """Fill `record` from a serialised entry. Call it inside `record.capture_errors`.

    Args:
        document: The entry, with energies in eV for its cell.
        record: The output.
        path: The entry's file, whose name may give the functional of an Alexandria entry.
    """
    data, parameters = document.get("data") or {}, document.get("parameters") or {}
    _set_source_id(record, document.get("entry_id") or data.get("mat_id") or data.get("material_id"))
    _read_compound(document, record)
    atoms = sum(record.composition.values())
    if document.get("energy") is not None:
        record.energy = float(document["energy"]) / atoms
        record.corrected_energy = record.energy + float(document.get("correction") or 0) / atoms
    record.anion_classes = {
        name: data.get(name) or parameters.get(name) for name in ("oxide_type", "sulfide_type")
    } | {
        "oxidation_states": {key: float(state) for key, state in (data.get("oxidation_states") or {}).items()}
    }
    if isinstance(gap := data.get("band_gap_ind", data.get("band_gap")), int | float):
        record.properties["band_gap"] = gap
    # Other programs use `scale` in an entry's data for unrelated values.
    is_export = "model_labelled" in data
    record.read_provenance(data if is_export else {"model_labelled": parameters.get("model_labelled")})
    if is_export and data.get("e_form") is not None:
        record.e_form = float(data["e_form"])
    if str(data.get("mat_id")).startswith("agm") and not parameters.get("run_type"):
        words = re.split(r"[^a-z0-9]+", path.name.lower())
        record.run_type = next(filter(None, map(_ALEXANDRIA_FUNCTIONALS.get, words)), "GGA")
        record.e_form = None if data.get("e_form") is None else float(data["e_form"])
        # A compound with a formation energy of exactly 0 has a placeholder.
        is_calculated = record.e_form or len(record.composition) == 1
        if record.e_form is not None and record.corrected_energy is not None and is_calculated:
            total = data.get("energy_corrected")
            corrected = record.corrected_energy if total is None else float(total) / atoms
            record.elemental_energy = corrected - record.e_form
        return
    record.needs_settings = True
    if run_type := parameters.get("run_type") or data.get("run_type"):
        record.run_type = str(run_type)
    if record.run_type or "hubbards" in parameters:
        record.hubbards = {symbol: float(u) for symbol, u in (parameters.get("hubbards") or {}).items()}
    titles = [spec["titel"] for spec in parameters.get("potcar_spec") or [] if spec]
    record.potcars = [str(title) for title in titles or parameters.get("potcar_symbols") or []] or None
    if record.potcars and re.match(r"mp-|mvc-", record.properties.get("source_id", "")):
        # The Materials Project's own entries define the scale, so their POTCAR dates are not compared.
        record.potcars = [" ".join(title.split()[:2]) for title in record.potcars]


def read_summary(document: dict[str, Any], record: Record) -> None:
    """Fill `record` from a Materials Project API document. Call it inside `record.capture_errors`."""
    _set_source_id(record, document.get("material_id"))
    _read_compound(document, record)
    if document.get("deprecated"):
        raise InputError("the Materials Project has withdrawn it")
    if document["formation_energy_per_atom"] is not None:
        record.e_form = float(document["formation_energy_per_atom"])
    # Without a thermo type the energy may be legacy, MP2020 or mixed with r2SCAN, by the year of the dump.
    if thermo_type := document.get("thermo_type"):
        record.scale = get_materials_project_scale(thermo_type)


def get_materials_project_scale(thermo_type: str) -> str:
    """Return the name of the energy scale of a Materials Project `thermo_type`."""
    return MP2020 if thermo_type.lower() == "gga_gga+u" else f"mp-{thermo_type.lower()}"


def _set_source_id(record: Record, identifier: Any) -> None:
    if identifier:
        record.source += f" ({identifier})"
        record.properties["source_id"] = str(identifier)


def _read_compound(document: dict[str, Any], record: Record) -> None:
    """The composition is that of the energy's cell; a structure has to agree with it."""
    names = ("composition", "unit_cell_formula", "formula_pretty", "pretty_formula", "formula")
    stated: Any = next(filter(None, map(document.get, names)), {})
    for species, amount in (parse_formula(stated) if isinstance(stated, str) else stated).items():
        symbol, atoms = SYMBOLS[_parse_species(species)], float(amount)
        if not 0 <= atoms < np.inf:
            raise InputError(f"{atoms} atoms of {symbol}")
        if atoms:
            record.composition[symbol] = record.composition.get(symbol, 0.0) + atoms
    if isinstance(structure := document.get("structure"), dict):
        sites = structure["sites"]
        if any(len(site["species"]) != 1 or site["species"][0].get("occu", 1) != 1 for site in sites):
            raise InputError("disordered: each site must hold one whole atom")
        record.crystal = Crystal(
            np.array(structure["lattice"]["matrix"], float).reshape(3, 3),
            np.array([_parse_species(site["species"][0]["element"]) for site in sites], np.int64),
            np.array([site["abc"] for site in sites], float),
        )
        record.composition = record.composition or record.crystal.composition
    if not record.composition:
        raise KeyError("composition")


def _parse_species(species: str) -> int:
    return get_atomic_number(species.partition(",")[0].rstrip("0123456789.+-"))  # Fe3+,spin=5
