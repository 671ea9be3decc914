"""The built-in prototypes."""

import gzip
import json
from collections import defaultdict
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import InputError
from screening.spaces.prototype import Prototype, build_prototype, read_prototype

Position = tuple[float, float, float]

PRIMITIVE, HEXAGONAL = np.eye(3), np.eye(3)
FACE_CENTRED = (1 - np.eye(3)) / 2
BODY_CENTRED = 0.5 - np.eye(3)
RHOMBOHEDRAL = np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3


def _define_prototype(
    name: str,
    example: str,
    centring: np.ndarray,
    a: float,
    positions: dict[str, list[Position]],
    c_over_a: float = 1.0,
    variants: tuple[float, ...] = (),
) -> Prototype:
    """`positions` are the atoms of one primitive cell, in the coordinates of the conventional one."""
    b = (-0.5, 0.75**0.5, 0) if centring is RHOMBOHEDRAL or centring is HEXAGONAL else (0, 1, 0)
    return Prototype(
        name=name,
        sites=tuple(positions),
        example=tuple(example.split()),
        labels=np.repeat(np.arange(len(positions)), [len(atoms) for atoms in positions.values()]),
        frac_coords=(np.concatenate(list(positions.values())) @ np.linalg.inv(centring)).round(12) % 1,
        conventional=a * np.array([(1, 0, 0), b, (0, 0, c_over_a)], dtype=float),
        centring=centring,
        variants=variants or (c_over_a,),
    )


_CORNER, _CENTRE = (0, 0, 0), (0.5, 0.5, 0.5)
_FACE_Y, _FACE_X, _FACE_Z = (0.5, 0, 0.5), (0, 0.5, 0.5), (0.5, 0.5, 0)
_QUARTER, _THREE_QUARTERS = (0.25, 0.25, 0.25), (0.75, 0.75, 0.75)
_OCTAHEDRON = [(0.25, 0, 0), (-0.25, 0, 0), (0, 0.25, 0), (0, -0.25, 0), (0, 0, 0.25), (0, 0, -0.25)]
_SPINEL_ANIONS = [
    (0.2625,) * 3,
    (0.2625, -0.0125, -0.0125),
    (-0.0125, 0.2625, -0.0125),
    (-0.0125, -0.0125, 0.2625),
]
_ALIASES = {"elpasolite": "double-perovskite"}

# fmt: off
BUILT_IN = (
    # The ratios are those of Schmidt et al., Sci. Adv. 7, eabi7948 (2021).
    _define_prototype("ABC2D", "K Mg F H", PRIMITIVE, 4.0,
               {"A": [_CORNER], "B": [_CENTRE], "C": [_FACE_Y, _FACE_X], "D": [_FACE_Z]},
               variants=(0.85, 0.9, 1.1, 1.15)),
    _define_prototype("ABX3", "Sr Ti O", PRIMITIVE, 3.9,
               {"A": [_CORNER], "B": [_CENTRE], "X": [_FACE_Y, _FACE_X, _FACE_Z]}),
    _define_prototype("ABXYZ", "Ba Zr O F N", PRIMITIVE, 4.2,
               {"A": [_CORNER], "B": [_CENTRE], "X": [_FACE_Y], "Y": [_FACE_X], "Z": [_FACE_Z]}),
    _define_prototype("double-perovskite", "K Na Al F", FACE_CENTRED, 8.1,
               {"A": [_QUARTER, _THREE_QUARTERS], "B": [_CORNER], "C": [_CENTRE], "X": _OCTAHEDRON}),
    _define_prototype("full-heusler", "Cu Mn Al", FACE_CENTRED, 5.95,
               {"A": [_QUARTER, _THREE_QUARTERS], "B": [_CENTRE], "C": [_CORNER]}),
    _define_prototype("quaternary-heusler", "Li Mg Pd Sn", FACE_CENTRED, 6.4,
               {"A": [_THREE_QUARTERS], "B": [_CENTRE], "C": [_QUARTER], "D": [_CORNER]}),
    _define_prototype("delafossite", "Cu Fe O", RHOMBOHEDRAL, 3.03,
               {"A": [_CORNER], "B": [(0, 0, 0.5)], "X": [(0, 0, 0.107), (0, 0, -0.107)]}, c_over_a=5.65),
    _define_prototype("chalcopyrite", "Cu Fe S", BODY_CENTRED, 5.29,
               {"A": [_CORNER, (0, 0.5, 0.25)], "B": [(0, 0, 0.5), (0, 0.5, 0.75)],
                "X": [(0.25, 0.25, 0.125), (0.75, 0.75, 0.125), (0.25, 0.75, 0.875), (0.75, 0.25, 0.875)]},
               c_over_a=1.97),
    _define_prototype("half-heusler", "Ti Ni Sn", FACE_CENTRED, 5.93,
               {"A": [_CORNER], "B": [_QUARTER], "C": [_CENTRE]}),
    _define_prototype("ThCr2Si2", "Th Cr Si", BODY_CENTRED, 4.04,
               {"A": [_CORNER], "B": [(0, 0.5, 0.25), (0.5, 0, 0.25)], "X": [(0, 0, 0.374), (0, 0, -0.374)]},
               c_over_a=2.62),
    _define_prototype("spinel", "Mg Al O", FACE_CENTRED, 8.08,
               {"A": [(0.125, 0.125, 0.125), (0.875, 0.875, 0.875)],
                "B": [_CENTRE, (0.5, 0.25, 0.25), (0.25, 0.5, 0.25), (0.25, 0.25, 0.5)],
                "X": [(s * x, s * y, s * z) for s in (1, -1) for x, y, z in _SPINEL_ANIONS]}),
    _define_prototype("MAX", "Ti Al C", HEXAGONAL, 3.06,
               {"M": [(1 / 3, 2 / 3, 0.084), (1 / 3, 2 / 3, 0.416),
                      (2 / 3, 1 / 3, 0.584), (2 / 3, 1 / 3, 0.916)],
                "A": [(1 / 3, 2 / 3, 0.75), (2 / 3, 1 / 3, 0.25)], "X": [_CORNER, (0, 0, 0.5)]},
               c_over_a=4.46),
    _define_prototype("antiperovskite", "Sr Sn O", PRIMITIVE, 5.12,
               {"X": [_FACE_Y, _FACE_X, _FACE_Z], "A": [_CORNER], "B": [_CENTRE]}),
    _define_prototype("ruddlesden-popper", "Sr Ti O", BODY_CENTRED, 3.88,
               {"A": [(0, 0, 0.355), (0, 0, -0.355)], "B": [_CORNER],
                "X": [(0, 0.5, 0), (0.5, 0, 0), (0, 0, 0.158), (0, 0, -0.158)]}, c_over_a=3.25),
)
# fmt: on


def find_prototype(name: str) -> Prototype:
    """Return the built-in prototype `name`, the one in the file at that path, or that with this AFLOW label.

    Raises:
        InputError: `name` is none of these, the file is invalid, or the label is ambiguous.
    """
    key = name.lower().replace("_", "-").replace("–", "-")
    for prototype in BUILT_IN:
        if prototype.name.lower() == _ALIASES.get(key, key):
            return prototype
    if Path(name).expanduser().is_file():
        return read_prototype(Path(name).expanduser())
    if crystals := _load_aflow_library().get(name):
        if len(crystals) > 1:
            formulas = ", ".join(crystal.formula for crystal in crystals)
            raise InputError(
                f"the AFLOW label {name} stands for several structures ({formulas}): give a file"
            )
        return build_prototype(Path(name), crystals[0])
    names = ", ".join([*(prototype.name for prototype in BUILT_IN), *_ALIASES])
    raise InputError(f"prototype {name!r} is neither a file nor one of {names} or an AFLOW label in pymatgen")


@cache
def _load_aflow_library() -> dict[str, list[Crystal]]:
    """From Mehl et al., Comput. Mater. Sci. 136, S1 (2017). The elements get the labels' order."""
    file, crystals = files("pymatgen") / "analysis/prototypes/aflow_prototypes.json.gz", defaultdict(list)
    for entry in json.loads(gzip.decompress(file.read_bytes())):
        sites = sorted((site["species"][0]["element"], site["abc"]) for site in entry["snl"]["sites"])
        numbers, positions = zip(*((NUMBERS[symbol], position) for symbol, position in sites), strict=True)
        crystals[entry["tags"]["aflow"]].append(
            Crystal(np.array(entry["snl"]["lattice"]["matrix"]), np.array(numbers), np.array(positions))
        )
    return crystals
