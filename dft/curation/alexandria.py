"""Identify PBE entries in Alexandria's files, which state no settings, by their energies.

An entry has a total and a formation energy, so it implies the mean total energy of its elements. That value
depends on the functional and not on the compound's stability: PBEsol shifts it by tenths of an eV/atom.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

# eV/atom. The second applies to the majority of a file, and so needs no margin for single elements.
MAX_ENTRY_OFFSET = 0.25
MAX_FILE_OFFSET = 0.07


def compute_pbe_offset(composition: Mapping[str, float], elemental_energy: float) -> float | None:
    """Compare the elemental energy that an entry implies with that of the MP2020 scale.

    Args:
        composition: Atoms by element.
        elemental_energy: The entry's corrected total energy minus its formation energy, in eV/atom.

    Returns:
        The difference in eV/atom, or None if an element has no MP2020 energy.
    """
    energies = _load_elemental_energies()
    if not composition.keys() <= energies.keys():
        return None
    total = sum(energies[symbol] * amount for symbol, amount in composition.items())
    return elemental_energy - total / sum(composition.values())


def describe_offset(subject: str, offset: float) -> str:
    """Return the reason for rejecting energies that are `offset` eV/atom from those of PBE."""
    return (
        f"functional: {subject} {abs(offset):.2f} eV/atom from the MP2020 scale, so they are not PBE "
        "(PBEsol or SCAN?); name their scale with --scale"
    )


@cache
def _load_elemental_energies() -> dict[str, float]:
    """Model-labelled: SevenNet-l3i5's ground states in eV/atom, within 0.05 of the Materials Project's."""
    return json.loads(files("dft.curation").joinpath("pbe_elemental.json").read_text())
