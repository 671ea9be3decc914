"""Spaces as hullscan 0.2.0 numbered them, so that its campaigns resume with their stored indices.

Two things have changed since: the rule of `charge_neutral`, and the reader of CIF files, which orients the
cell and orders the atoms differently.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import InputError
from dft.io.structures import get_format_suffix
from dft.io.tables import open_text
from screening.spaces.catalogue import find_prototype
from screening.spaces.neutrality import get_known_states
from screening.spaces.prototype import Prototype, build_prototype
from screening.spaces.settings import SpaceSettings
from screening.spaces.space import PrototypeSpace, build_numbering


class LegacySpace(PrototypeSpace):
    """A space with the digest of 0.2.0, which does not cover which decorations are charge neutral."""

    def _hash_neutral_subset(self) -> bytes:
        return b""


def find_legacy_space(settings: SpaceSettings, digest: str) -> LegacySpace | None:
    """Rebuild the space that 0.2.0 made from `settings`.

    Args:
        settings: The space's settings.
        digest: The digest that the campaign stored.

    Returns:
        The space, or None if its digest is not `digest`.
    """
    if settings.oxidation_states:
        return None
    # Explicit states are exempt from the electronegativity rule, which 0.2.0 did not have.
    states = {symbol: get_known_states(symbol) for symbol in NUMBERS} if settings.charge_neutral else None
    for prototype in _list_prototypes(settings.prototype):
        with suppress(InputError):
            space = LegacySpace(*build_numbering(prototype, settings), states)
            if space.digest == digest:
                return space
    return None


def _list_prototypes(name: str) -> Iterator[Prototype]:
    """Yield the prototype, and for a CIF file also pymatgen's reading, unless that has other atom counts."""
    from pymatgen.io.cif import CifParser

    yield (current := find_prototype(name))
    path = Path(name).expanduser()
    if get_format_suffix(path) != ".cif":
        return
    try:
        with open_text(path) as text, warnings.catch_warnings(action="ignore"):
            parser = CifParser.from_str("\n".join(text.read().splitlines()))
            (structure,) = parser.parse_structures(primitive=False, on_error="raise")
        previous = build_prototype(path, Crystal.from_pymatgen(structure))
    except (ValueError, KeyError):
        return
    if previous.example == current.example and np.array_equal(previous.labels, current.labels):
        yield previous
