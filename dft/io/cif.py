"""Structures from CIF and magnetic CIF text, checked against the formula that each block states."""

import re
from contextlib import suppress
from itertools import product
from typing import Any

import gemmi
import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.errors import InputError
from dft.core.progress import console
from dft.io.cif_sites import Site, expand_sites, parse_number, read_sites
from dft.io.cif_symmetry import Setting, Tags, get_value, get_values, list_settings

_FORMULA_TOLERANCE = 0.02  # relative, on each element's atom fraction
# Settings are told apart by their shortest bond, as a fraction of the sum of the covalent radii.
_MIN_PLAUSIBLE_BOND = 0.9
_MIN_BOND_DIFFERENCE = 0.15
_SITE_TAGS = ("_atom_site_label", "_atom_site_type_symbol")
_TEXT_FIELD = re.compile(r"^(;.*?^;)", re.MULTILINE | re.DOTALL)
_UNQUOTED_WORDS = re.compile(r"^([ \t]*_\S+[ \t]+)([^\s'\"#_][^\s#]*(?:[ \t]+[^\s#_][^\s#]*)+)", re.MULTILINE)
_UNQUOTED_OPERATION = re.compile(
    r"^([ \t]*(?:\d+[ \t]+)?)((?:[-+xyz\d/.]+[ \t]*,[ \t]*){2}[-+xyz\d/.]+)[ \t]*$",
    re.MULTILINE | re.IGNORECASE,
)
_ITEM = re.compile(
    r"^[ \t]*(?:loop_(?:\s+_\S+)+|_\S+).*?(?=^[ \t]*(?:_|loop_|data_)|\Z)", re.MULTILINE | re.DOTALL
)
_USED_TAG = re.compile(
    r"\s*(loop_\s+)?_(cell|atom_site|symmetry|space_group|chemical_formula.sum)", re.IGNORECASE
)
_LIST_VALUE = re.compile(r"(?<=\s)\[[^\[\]'\"\n]*\](?=\s)")


def parse_cif(text: str) -> list[Crystal]:
    """Parse every data block that has atoms. Magnetic moments are ignored.

    Args:
        text: The file's content.

    Returns:
        Each block's full cell, with its elements in ascending electronegativity.

    Raises:
        InputError: The syntax is invalid, or a block is disordered, has an unknown or ambiguous symmetry, has
            a site of an unknown element, or contradicts its own formula.
    """
    blocks = _parse_blocks(text)
    crystals = []
    for name, tags in blocks:
        try:
            if get_values(tags, "_atom_site_fract_x"):
                crystals.append(_build_crystal(tags))
            elif get_values(tags, "_atom_site_cartn_x", *_SITE_TAGS):
                raise InputError("the sites have no fractional coordinates (_atom_site_fract_x)")
        except InputError as error:
            raise InputError(f"data_{name}: {error}") from None
    return crystals


def _parse_blocks(text: str) -> list[tuple[str, Tags]]:
    text = _repair_syntax(text)
    try:
        try:
            document = gemmi.cif.read_string(text, check_level=0)
        except (ValueError, RuntimeError):
            document = gemmi.cif.read_string(_remove_unused_items(text), check_level=0)
    except (ValueError, RuntimeError) as error:
        cause = re.sub(r"^\w+:(\d+)\S*", r"line \1:", str(error))
        raise InputError(f"not readable as CIF: {cause}") from None
    blocks: list[tuple[str, Tags]] = []
    for block in document:
        columns: list[tuple[str, list[str]]] = []
        for item in block:
            pair: Any = item.pair
            if pair:
                columns.append((pair[0], [pair[1]]))
            elif item.loop:
                values, width = item.loop.values, item.loop.width()
                columns += [(tag, values[index::width]) for index, tag in enumerate(item.loop.tags)]
        tags = {
            tag.lower().replace(".", "_").rstrip("_"): [_decode_value(tag, value) for value in values]
            for tag, values in columns
        }
        if sum(tag.lower().endswith("site_fract_x") for tag, _ in columns) > 1:
            raise InputError(f"data_{block.name}: two loops of atom sites; give each structure a data_ line")
        blocks.append((block.name, tags))
    return blocks


def _decode_value(tag: str, value: str) -> str:
    # Old ICSD files write a coordinate of 0 as a full stop.
    return "0" if value == "." and "site_fract_" in tag else gemmi.cif.as_string(value).strip()


def _repair_syntax(text: str) -> str:
    """Fix common violations of CIF 1.1, which gemmi refuses, without changing line numbers.

    They are characters outside ASCII, a missing `data_` line, unquoted values with spaces, and CIF 2 lists.
    """
    text = text.replace("−", "-").replace("\xa0", " ").encode("ascii", "replace").decode()
    if re.search(r"^\s*_cell", text, re.MULTILINE) and not re.search(
        r"^\s*data_", text, re.MULTILINE | re.IGNORECASE
    ):
        text = "data_ " + text
    parts = _TEXT_FIELD.split(text + "\n")
    for index in range(0, len(parts), 2):
        part = _LIST_VALUE.sub(lambda match: re.sub(r"\s", "", match[0]).replace("[", "("), parts[index])
        parts[index] = _UNQUOTED_OPERATION.sub(r'\1"\2"', _UNQUOTED_WORDS.sub(r'\1"\2"', part))
    return "".join(parts)


def _remove_unused_items(text: str) -> str:
    """Blank the items that do not describe the structure, such as a citation with a stray quotation mark."""
    text = _TEXT_FIELD.sub(lambda field: "?" + "\n" * field[0].count("\n"), text)
    return _ITEM.sub(lambda item: item[0] if _USED_TAG.match(item[0]) else "\n" * item[0].count("\n"), text)


def _build_crystal(tags: Tags) -> Crystal:
    lattice, formula = _read_lattice(tags), _read_formula(tags)
    sites = read_sites(tags, formula)
    settings = list_settings(tags, lattice)
    if settings:
        return _choose_setting(settings, sites, lattice, formula)
    crystal = expand_sites(sites, np.eye(4)[None], lattice)[0]
    units = get_value(tags, "_cell_formula_units_z")
    if units.isdigit() and crystal.composition == {symbol: n * int(units) for symbol, n in formula.items()}:
        return crystal  # the formula and Z prove that every atom of the cell is listed
    raise InputError(
        "no space group or symmetry operations; if every atom of the cell is listed, "
        "add the line _space_group_name_H-M_alt 'P 1'"
    )


def _read_lattice(tags: Tags) -> np.ndarray:
    names = [f"_cell_length_{axis}" for axis in "abc"] + [
        f"_cell_angle_{a}" for a in ("alpha", "beta", "gamma")
    ]
    a, b, c, alpha, beta, gamma = (parse_number(get_value(tags, name), name) for name in names)
    if min(a, b, c) > 0 and all(0 < angle < 180 for angle in (alpha, beta, gamma)):
        cell = gemmi.UnitCell(a, b, c, alpha, beta, gamma)
        if cell.volume > 0:
            return np.array(cell.orth.mat.tolist()).T
    raise InputError("the cell's lengths and angles give no volume")


def _read_formula(tags: Tags) -> dict[str, float]:
    """Parse `_chemical_formula_sum`. The result is empty if the tag is missing or holds no formula."""
    with suppress(InputError):
        return parse_formula(re.sub(r"D(?![a-z])", "H", get_value(tags, "_chemical_formula_sum")))
    return {}


def _choose_setting(
    settings: list[Setting], sites: list[Site], lattice: np.ndarray, formula: dict[str, float]
) -> Crystal:
    """Expand the sites in the one setting that the formula, the multiplicities and the bond lengths allow."""
    expansions, errors = [], []
    for setting in settings:
        try:
            crystal, has_stated_multiplicities = expand_sites(sites, setting.operations, lattice)
            _check_formula(crystal, formula, setting)
            expansions.append((has_stated_multiplicities, setting.name, crystal))
        except InputError as error:
            errors.append(error)
    if not expansions:
        raise errors[0]
    crystals: dict[str, Crystal] = {}
    for _, name, crystal in [expansion for expansion in expansions if expansion[0]] or expansions:
        if not any(_have_same_atoms(crystal, other) for other in crystals.values()):
            crystals[name] = crystal
    if len(crystals) == 1:
        return next(iter(crystals.values()))
    bonds = {name: _measure_shortest_bond(crystal) for name, crystal in crystals.items()}
    limit = min(_MIN_PLAUSIBLE_BOND, max(bonds.values()) - _MIN_BOND_DIFFERENCE)
    plausible = [name for name, bond in bonds.items() if bond >= limit]
    readings = {name: f"{name} gives {len(c)} atoms of {c.formula}" for name, c in crystals.items()}
    if len(plausible) > 1:
        raise InputError(
            f"the symmetry is ambiguous: {' and '.join(readings[name] for name in plausible)}; "
            "add :1 or :2 to the symbol for the origin choice, or list all symmetry operations"
        )
    console.print(
        f"CIF symmetry chosen by bond lengths, as the file allows several: {readings[plausible[0]]}"
    )
    return crystals[plausible[0]]


def _check_formula(crystal: Crystal, formula: dict[str, float], setting: Setting) -> None:
    composition, total = crystal.composition, sum(formula.values())
    if formula and not (
        composition.keys() == formula.keys()
        and all(
            abs(composition[symbol] / len(crystal) * total / amount - 1) <= _FORMULA_TOLERANCE
            for symbol, amount in formula.items()
        )
    ):
        stated = " ".join(f"{symbol}{amount:g}" for symbol, amount in formula.items())
        raise InputError(
            f"the sites give {crystal.formula} with {setting.name}, but _chemical_formula_sum is {stated}"
        )


def _have_same_atoms(first: Crystal, second: Crystal) -> bool:
    def list_atoms(crystal: Crystal) -> set[tuple[float, ...]]:
        return set(map(tuple, np.column_stack([crystal.numbers, crystal.frac_coords.round(3) % 1]).round(3)))

    return list_atoms(first) == list_atoms(second)


def _measure_shortest_bond(crystal: Crystal) -> float:
    """Find the smallest ratio of a distance between two atoms to the sum of their covalent radii."""
    from scipy.spatial import KDTree

    radii = np.array([gemmi.Element(number).covalent_r for number in crystal.numbers.tolist()])
    shifts = np.array(list(product((-1, 0, 1), repeat=3)))
    images = (shifts[:, None] + crystal.frac_coords).reshape(-1, 3) @ crystal.lattice
    distances, indices = KDTree(images).query(crystal.frac_coords @ crystal.lattice, k=range(2, 14))
    return float((distances / (radii[:, None] + radii[indices % len(crystal)])).min())
