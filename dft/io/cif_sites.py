"""The atom sites of a CIF data block: their elements, and their images under symmetry."""

import re
from collections.abc import Collection
from typing import NamedTuple

import gemmi
import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import ELECTRONEGATIVITY_ORDER, NUMBERS
from dft.core.errors import InputError
from dft.io.cif_symmetry import Tags, get_values

MERGE_DISTANCE = 0.15  # Å: closer positions are one position, written with rounded coordinates
_OCCUPANCY_TOLERANCE = 0.005
_GROUP_WITH_HYDROGEN = re.compile(r"O-?H|Wat|WAT|wat|O[Ww]|NH")
_MAX_ATOMIC_NUMBER = 103  # labels such as NH3 and OG1 do not mean nihonium and oganesson


class Site(NamedTuple):
    """One row of the `_atom_site` loop."""

    label: str
    symbol: str
    position: np.ndarray  # (3,) fractional
    occupancy: float
    multiplicity: int | None


def parse_number(text: str, name: str) -> float:
    """Parse a CIF number, with or without a standard uncertainty, or a fraction such as 1/3.

    Raises:
        InputError: `text` is not a finite number. The message calls it `name`.
    """
    numerator, slash, denominator = text.replace("−", "-").partition("/")
    value = gemmi.cif.as_number(numerator)
    if slash:
        value = value / int(denominator) if denominator.isdigit() and int(denominator) else np.nan
    if not np.isfinite(value):
        raise InputError(f"{name} is {text!r}, not a number" if text else f"no {name}")
    return value


def read_sites(tags: Tags, elements: Collection[str]) -> list[Site]:
    """Read the sites that hold an atom: all but dummy sites and those with an occupancy of 0.

    Args:
        tags: The block.
        elements: The elements of the block's own formula, which decide labels such as `CO1`. May be empty.

    Raises:
        InputError: A site has no known element, a value is not a number, or hydrogen positions are missing.
    """
    count = len(tags["_atom_site_fract_x"])

    def get_column(*names: str) -> list[str]:
        values = get_values(tags, *(f"_atom_site_{name}" for name in names)) or [""] * count
        if len(values) != count:
            raise InputError(f"_atom_site_{names[0]} has {len(values)} values for {count} sites")
        return values

    sites = []
    columns = [get_column(name) for name in ("label", "type_symbol", "occupancy", "calc_flag")]
    columns += [get_column("symmetry_multiplicity", "site_symmetry_multiplicity")]
    columns += [get_column(f"fract_{axis}") for axis in "xyz"]
    # Where some label has a lowercase letter, capitals are not just the file's style.
    has_mixed_case = any(re.match("[A-Z][a-z]", label) for label in columns[0])
    for label, type_symbol, occupancy_text, flag, multiplicity, *coordinates in zip(*columns, strict=True):
        label = label or type_symbol
        occupancy = parse_number(occupancy_text or "1", f"occupancy of site {label}")
        if occupancy and flag != "dum":
            if re.match(r"0?\.\d", type_symbol):  # the Pauling File writes 0.8Nb + 0.2Zr
                raise InputError(f"disordered: site {label} holds {type_symbol}")
            symbol = _identify_element(type_symbol or label, elements, has_mixed_case and not type_symbol)
            position = np.array([parse_number(text, f"coordinate of site {label}") for text in coordinates])
            sites.append(
                Site(
                    label, symbol, position, occupancy, int(multiplicity) if multiplicity.isdigit() else None
                )
            )
    if all(site.symbol != "H" for site in sites):
        for label in filter(_GROUP_WITH_HYDROGEN.match, columns[0] + columns[1]):
            raise InputError(f"site {label} is a group with hydrogen, but no site holds a hydrogen atom")
    if not sites:
        raise InputError("no site holds an atom")
    return sites


def _identify_element(label: str, elements: Collection[str], has_mixed_case: bool) -> str:
    """Find the element in a label or a type symbol, such as `Fe3+`, `SI1`, `OH2`, `Ow` or `D`."""
    match = re.match(r"\d*([A-Za-z]{1,2})", label)
    letters = match[1] if match else ""
    if label.lower().startswith("wat"):
        return "O"
    first = "H" if letters[:1] == "D" and (len(letters) == 1 or letters[1] in "wWoO") else letters[:1].upper()
    # Va and Vac mark vacancies, not vanadium.
    readings = [letters.title()] if letters.lower() == "va" else [letters.title(), first]
    known = [symbol for symbol in dict.fromkeys(readings) if 0 < NUMBERS.get(symbol, 0) <= _MAX_ATOMIC_NUMBER]
    if len(known) == 2 and (in_formula := [symbol for symbol in known if symbol in elements]):
        known = in_formula if letters.isupper() or letters == "Ho" else known
    if not known:
        raise InputError(f"site {label!r} names no known element; add _atom_site_type_symbol")
    if len(known) == 2 and letters.isupper() and (has_mixed_case or letters == "HO"):
        raise InputError(f"site {label!r} may be {known[0]} or {known[1]}; add _atom_site_type_symbol")
    return known[0]


def expand_sites(sites: list[Site], operations: np.ndarray, lattice: np.ndarray) -> tuple[Crystal, bool]:
    """Apply symmetry operations to sites, and merge the equivalent sites of one element.

    Args:
        sites: The asymmetric unit, with or without equivalent sites.
        operations: (operations, 4, 4) affine matrices on fractional coordinates.
        lattice: (3, 3) cell vectors in Å.

    Returns:
        The cell, with its elements in ascending electronegativity, and whether every site has the
        multiplicity that the file states.

    Raises:
        InputError: Two elements share a position, or an occupancy is not 1.
    """
    unique: list[Site] = []
    orbits: list[np.ndarray] = []
    positions, owners = np.empty((0, 3)), np.empty(0, dtype=np.int64)
    for site in sites:
        overlapping = owners[_find_nearby(positions, site.position, lattice)[1]]
        if not len(overlapping):
            orbits.append(_compute_orbit(site.position, operations, lattice))
            positions = np.concatenate([positions, orbits[-1]])
            owners = np.append(owners, np.full(len(orbits[-1]), len(unique)))
            unique.append(site)
            continue
        other = unique[overlapping[0]]
        if other.symbol != site.symbol:
            raise InputError(f"disordered: the sites {other.label} and {site.label} share a position")
        if other.occupancy < 1 - _OCCUPANCY_TOLERANCE:  # one element in two oxidation states
            unique[overlapping[0]] = other._replace(occupancy=other.occupancy + site.occupancy)
    for site in unique:
        if abs(site.occupancy - 1) > _OCCUPANCY_TOLERANCE:
            raise InputError(f"disordered: site {site.label} has the occupancy {site.occupancy:g}, not 1")
    ranks = np.array([ELECTRONEGATIVITY_ORDER.index(site.symbol) for site in unique])[owners]
    numbers = np.array([NUMBERS[site.symbol] for site in unique])[owners]
    order = np.argsort(ranks, kind="stable")
    has_stated_multiplicities = all(
        site.multiplicity in (None, len(orbit)) for site, orbit in zip(unique, orbits, strict=True)
    )
    return Crystal(lattice, numbers[order], positions[order]), has_stated_multiplicities


def _compute_orbit(position: np.ndarray, operations: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    rotations, translations = operations[:, :3, :3], operations[:, :3, 3]
    # The mean of the coinciding images is the exact special position: 0.333 becomes 1/3.
    offsets, coincides = _find_nearby(rotations @ position + translations, position, lattice)
    images = rotations @ (position + offsets[coincides].sum(axis=0) / max(coincides.sum(), 1)) + translations
    orbit = []
    while len(images):
        orbit.append(images[0])
        images = images[~_find_nearby(images, images[0], lattice)[1]]
    return np.round(orbit, 12) % 1


def _find_nearby(
    positions: np.ndarray, centre: np.ndarray, lattice: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the wrapped fractional offsets from `centre`, and which are within `MERGE_DISTANCE`."""
    offsets = positions - centre
    offsets -= offsets.round()
    return offsets, np.linalg.norm(offsets @ lattice, axis=1) < MERGE_DISTANCE
