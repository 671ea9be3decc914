"""Small made-up entries, written as pymatgen writes them."""

import json

from pymatgen.core import Composition, Lattice, Structure
from pymatgen.entries.computed_entries import ComputedEntry, ComputedStructureEntry

POTENTIALS = {"Li": "Li_sv", "Na": "Na_pv", "Fe": "Fe_pv", "Ta": "Ta_pv", "Cu": "Cu_pv"}


def build_entry(compound, energy, run_type="GGA", *, data=None, **parameters):
    """An entry as a dictionary, from a formula or a structure, with the Materials Project's potentials."""
    is_formula = isinstance(compound, str)
    elements = map(str, Composition(compound) if is_formula else compound.composition)
    titles = [f"PAW_PBE {POTENTIALS.get(symbol, symbol)}" for symbol in elements]
    parameters = {"run_type": run_type, "potcar_symbols": titles} | parameters
    kind = ComputedEntry if is_formula else ComputedStructureEntry
    return kind(compound, energy, parameters=parameters, data=data).as_dict()


def build_antifluorite(shift=0.0):
    lattice = [[0, 2.3, 2.3], [2.3, 0, 2.3], [2.3, 2.3, 0]]
    return Structure(lattice, ["Li", "Li", "O"], [[0.25 + shift] * 3, [0.75] * 3, [0, 0, 0]])


def build_lithium_oxides():
    """Li at -2 eV, O2 at -10 eV, and Li2O at -15 eV and at -14 eV."""
    return [
        build_entry(Structure(Lattice.cubic(2.8), ["Li"], [[0, 0, 0]]), -2),
        build_entry(Structure(Lattice.cubic(4), ["O", "O"], [[0, 0, 0], [0.3, 0, 0]]), -10),
        build_entry(build_antifluorite(), -15),
        build_entry(build_antifluorite(0.05), -14),
    ]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path
