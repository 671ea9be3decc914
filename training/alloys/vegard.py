"""Vegard's law: an alloy's lattice constant is linear in its composition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dft.core.elements import SYMBOLS
from dft.core.errors import InputError
from dft.core.plausibility import USUAL_VOLUMES
from training.alloys.lattices import Ordering, Structure, get_elements

CUBIC_ANGSTROMS_PER_MOLAR_CM3 = 1.660539


def get_element_volume(symbol: str, volumes: Mapping[str, float]) -> float:
    """Return an element's volume in Å³/atom: from `volumes`, else from pymatgen's measured molar volume.

    Raises:
        InputError: The volume is unknown or outside `USUAL_VOLUMES`.
    """
    if symbol in volumes:
        volume = volumes[symbol]
    else:
        from pymatgen.core import Element

        volume = float(Element(symbol).data.get("Molar volume") or 0) * CUBIC_ANGSTROMS_PER_MOLAR_CM3
    low, high = USUAL_VOLUMES
    if not low <= volume <= high:
        raise InputError(f"--volume {symbol}=…: give the volume of an atom, from {low:g} to {high:g} Å³")
    return volume


def scale_to_vegard_volume(
    structures: Sequence[Structure], volumes: Mapping[str, float] | None = None
) -> list[Structure]:
    """Scale each cell isotropically to Vegard's law. `volumes` overrides elemental volumes, in Å³/atom."""
    lengths = np.zeros(len(SYMBOLS))
    for number in {number for structure in structures for number in get_elements(structure)}:
        lengths[number] = np.cbrt(get_element_volume(SYMBOLS[number], volumes or {}))
    scaled: list[Structure] = []
    for structure in structures:
        factor = lengths[structure.numbers].sum() / len(structure) / structure.volume_per_atom ** (1 / 3)
        if isinstance(structure, Ordering):
            scaled.append(Ordering(structure.supercell, structure.numbers, structure.spacing * factor))
        else:
            scaled.append(replace(structure, lattice=structure.lattice * factor))
    return scaled
