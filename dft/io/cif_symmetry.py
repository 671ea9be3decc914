"""The symmetry operations that a CIF data block states, as a list, a symbol or a number."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import gemmi
import numpy as np

from dft.core.errors import InputError

# The values of each tag, which is in lower case and has `_` for `.`. Unknown values (`?` and `.`) are empty.
Tags = Mapping[str, list[str]]

_OPERATION_TAGS = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
_MAGNETIC_TAGS = ("_space_group_symop_magn_operation_xyz", "_space_group_symop_magn_xyz")
_CENTRING_TAGS = ("_space_group_symop_magn_centering_xyz",)
_HALL_TAGS = ("_space_group_name_hall", "_symmetry_space_group_name_hall")
_SYMBOL_TAGS = (
    *("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m", "_space_group_name_h-m_full"),
    *("_space_group_name_h-m", "_symmetry_space_group_name_h_m"),
)
_NUMBER_TAGS = ("_space_group_it_number", "_symmetry_int_tables_number")
# The ICSD writes S and Z for the origin choices 1 and 2, and HR for a hexagonal cell.
_SETTING_CODES = {"S": "1", "Z": "2", "O1": "1", "O2": "2", "HR": "H", "RH": "H", "RS": "R"}
_SETTING_SUFFIX = re.compile(r"\s*:\s*(\w+)$|\s+(S|Z|O1|O2|HR|RH|RS|H|R)$|(?<=[a-z3])([SZHR])$")
_METRIC_TOLERANCE = 0.02


class Setting(NamedTuple):
    """One reading of a block's symmetry."""

    name: str
    operations: np.ndarray  # (operations, 4, 4) affine matrices on fractional coordinates


def get_values(tags: Tags, *names: str) -> list[str]:
    """Return the values of the first of `names` that has any, or an empty list."""
    return next((tags[name] for name in names if any(tags.get(name, ()))), [])


def get_value(tags: Tags, *names: str) -> str:
    """Return the first value of `get_values`, or an empty string."""
    return next(iter(get_values(tags, *names)), "")


def list_settings(tags: Tags, lattice: np.ndarray) -> list[Setting]:
    """List the readings of a block's symmetry that fit its cell.

    Args:
        tags: The block.
        lattice: (3, 3) cell vectors in Å.

    Returns:
        One setting; several if the origin choice is not stated, or if the block lists fewer operations than
        its symbol has; none if the block states no symmetry.

    Raises:
        InputError: An operation is invalid, or no operation is listed and the symbol is unknown, contradicts
            the number or does not fit the cell.
    """
    if magnetic := get_values(tags, *_MAGNETIC_TAGS):
        centring = _parse_operations(get_values(tags, *_CENTRING_TAGS) or ["x,y,z"])
        return [
            Setting(
                "the magnetic operations", (centring[:, None] @ _parse_operations(magnetic)).reshape(-1, 4, 4)
            )
        ]
    triplets = get_values(tags, *_OPERATION_TAGS)
    if not triplets:
        return _resolve_space_group(tags, lattice)
    listed = Setting(f"the {len(triplets)} listed operations", _parse_operations(triplets))
    try:
        named = _resolve_space_group(tags, lattice)
    except InputError:
        return [listed]
    return [listed, *(setting for setting in named if len(setting.operations) > len(triplets))]


def _parse_operations(triplets: list[str]) -> np.ndarray:
    matrices = []
    for triplet in triplets:
        try:
            # A magnetic operation has a fourth part, its time reversal.
            operation = gemmi.Op(re.sub(r"(\d)([xyz])", r"\1*\2", ",".join(triplet.lower().split(",")[:3])))
        except (RuntimeError, ValueError):
            raise InputError(f"invalid symmetry operation {triplet!r}") from None
        matrices.append(operation.float_seitz())
    return np.array(matrices)


def _resolve_space_group(tags: Tags, lattice: np.ndarray) -> list[Setting]:
    hall, symbol, number = (get_value(tags, *names) for names in (_HALL_TAGS, _SYMBOL_TAGS, _NUMBER_TAGS))
    groups: list[tuple[str, Any]] = []
    if hall:
        try:
            groups = [(hall, gemmi.symops_from_hall(hall.replace("_", " ")))]
        except (RuntimeError, ValueError):
            if not symbol:
                raise InputError(f"unknown Hall symbol {hall!r}; list the symmetry operations") from None
    if not groups and (symbol or number):
        found = _find_space_groups(
            symbol or number, get_value(tags, "_space_group_it_coordinate_system_code")
        )
        if number.isdigit() and int(number) != found[0].number:
            raise InputError(f"the space group {symbol!r} has the number {found[0].number}, not {number}")
        groups = [(group.xhm(), group.operations()) for group in found]
    settings = [
        Setting(repr(name), np.array([operation.float_seitz() for operation in operations]))
        for name, operations in groups
    ]
    fitting = [setting for setting in settings if _preserves_metric(setting.operations, lattice)]
    if settings and not fitting:
        raise InputError(
            f"the space group {hall or symbol or number!r} does not fit the cell's lengths and angles"
        )
    return fitting


def _find_space_groups(symbol: str, code: str) -> list[Any]:
    """Look up a Hermann-Mauguin symbol or a number: every origin choice or choice of axes that it allows."""
    text = " ".join(symbol.replace("−", "-").split())
    if origin := re.search(r"\s*\(?\s*origin(?: choice)?\s*([12])\s*\)?$", text, re.IGNORECASE):
        text, code = text[: origin.start()], origin[1]
    text = re.sub(r"\s*\((?:No\.?\s*|#)?\d{2,3}\)$", "", text)  # as in Fm-3m (225)
    if suffix := _SETTING_SUFFIX.search(text):
        text, code = text[: suffix.start()], (suffix[1] or suffix[2] or suffix[3])
    text = re.sub(r"[_{}$]|\((\d)\)", r"\1", text)  # screw axes, as in P2_1/c and P6(3)/mmc
    group = gemmi.find_spacegroup_by_name(text) if text.strip("0") else None
    if group is None and (hall := _get_full_symbols().get(_compact_symbol(text))):
        group = gemmi.find_spacegroup_by_ops(gemmi.symops_from_hall(hall))
    if group is None:
        raise InputError(
            f"unknown space group {symbol!r}; correct the symbol or list the symmetry operations"
        )
    code = _SETTING_CODES.get(code.upper(), code.upper())[:1]
    groups = [other for other in gemmi.spacegroup_table() if other.hm == group.hm]
    return [other for other in groups if other.ext == code] or groups


@cache
def _get_full_symbols() -> dict[str, str]:
    """Map full symbols such as `P 4/m -3 2/m`, which gemmi does not know, to Hall symbols."""
    import spglib

    spglib.error.OLD_ERROR_HANDLING = False
    types: list[Any] = [spglib.get_spacegroup_type(hall_number) for hall_number in range(530, 0, -1)]
    symbols = {_compact_symbol(each.international_full): each.hall_symbol for each in types}
    # Older files omit the bar in cubic symbols.
    cubic = {
        _compact_symbol(each.international_full.replace("-3", "3")): each.hall_symbol
        for each in types
        if each.number >= 200
    }
    return cubic | symbols


def _compact_symbol(symbol: str) -> str:
    return re.sub(r"[\s_]", "", symbol).lower()


def _preserves_metric(operations: np.ndarray, lattice: np.ndarray) -> bool:
    metric, rotations = lattice @ lattice.T, operations[:, :3, :3]
    lengths = np.sqrt(np.diag(metric))
    change = (rotations.transpose(0, 2, 1) @ metric @ rotations - metric) / np.outer(lengths, lengths)
    return bool(np.abs(change).max() < _METRIC_TOLERANCE)
