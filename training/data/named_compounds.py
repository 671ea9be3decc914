"""The compounds that Schmidt et al. (Sci. Adv. 7, eabi7948, 2021) discuss by name.

The shipped model never trains on their compositions, so they serve as a held-out test.
"""

from collections.abc import Mapping
from itertools import permutations

from dft.core.elements import parse_formula, write_formula

NAMED = (
    *["LaZrO2N", "CsCaCl2F", "BaYO2H", "KMgF2H", "MgCNi3", "SNCa2Li", "SOLi2Ca"],
    *["TeHRh2Li", "TeHPd2Li", "TeHLi2Pd", "TeHPd2Sc", "NaNbO2S", "NaTaO2S"],
    *(f"Ba{b}S2O" for b in ("Zr", "Nb", "Hf", "Ta")),
    *(f"Ba{b}{anions}" for b in ("Ti", "Zr", "Hf") for anions in ("S2Se", "Se2S")),
    *(f"CsPb{c}2{d}" for c, d in permutations(("F", "Cl", "Br", "I"), 2)),
    *(f"La{b}N2H" for b in ("Cr", "Mo", "Tc", "W", "Re")),
    *(f"La{b}H2N" for b in ("Mn", "Fe", "Mo", "Tc")),
    *(f"{a}O{c}2Li" for a in ("Al", "Ga", "In", "Sn", "Pb") for c in ("Sc", "Y")),
    *(f"{a}O{c}3" for a in ("Si", "Ge") for c in ("Ca", "Sr")),
)


def _format_key(composition: Mapping[str, float]) -> str:
    return write_formula(dict(sorted(composition.items())))


_KEYS = frozenset(_format_key(parse_formula(formula)) for formula in NAMED)


def is_named(composition: Mapping[str, float]) -> bool:
    return _format_key(composition) in _KEYS
