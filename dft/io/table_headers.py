"""Matching a table's headers to column names, by synonym and unit."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dft.core.errors import InputError

# In order of preference, for tables that have several.
_SYNONYMS = {
    "formula": (
        *("formula_pretty", "pretty_formula", "reduced_formula", "chemical_formula", "full_formula"),
        *("chemical_formula_reduced", "composition", "compound"),
    ),
    "id": ("material_id", "entry_id", "mp_id"),
    "e_form": ("formation_energy", "eform", "e_formation", "form_energy", "formation_enthalpy"),
}
_BRACKETED_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")
_TRAILING_UNIT = re.compile(
    r"[\s_,/]+(?:in[\s_])?(m?ev(?:[\s_/]+(?:per[\s_])?atom)?|(?:per[\s_]?|/\s*)atom)$"
)
_ENERGY_UNIT = re.compile(r"(mev|ev)?(?:/|per|\.|·)?(atom|at\.?|atom\^?[-−]1)?")


class Column(NamedTuple):
    """A column's 0-based index in the header, and whether the header states meV as its unit."""

    index: int  # type: ignore[assignment]
    in_mev: bool = False


class _Header(NamedTuple):
    name: str
    in_mev: bool
    per_atom: bool
    unit: str  # as written, in lower case; empty if there is none
    is_convertible: bool


def count_matches(header: Sequence[str], names: Collection[str]) -> int:
    """Count the `names` that have a column in `header`, whatever its unit."""
    present = {_parse_header(cell).name for cell in header[:1000]}
    return sum(not present.isdisjoint(_list_spellings(name)) for name in names)


def locate_columns(
    path: Path, header: Sequence[str], required: Collection[str], requested: Collection[str]
) -> dict[str, Column]:
    """Find the requested columns in a header.

    Args:
        path: The table, for error messages.
        header: The text of each header cell.
        required: The names that must have a column.
        requested: All names to look for, the required ones included.

    Returns:
        The column of each requested name that has one.

    Raises:
        InputError: A required column is missing or has an unsupported unit, or two columns match equally.
    """
    parsed = [_parse_header(cell) for cell in header]
    located = {}
    for name in requested:
        spellings = _list_spellings(name)
        named = [i for i, cell in enumerate(parsed) if cell.name in spellings]
        ranks = {
            i: (not parsed[i].per_atom, spellings.index(parsed[i].name), parsed[i].in_mev)
            for i in named
            if _has_supported_unit(parsed[i], _parse_header(name))
        }
        exact = [i for i, cell in enumerate(header) if cell.strip() == name]
        matches = exact or [i for i, rank in ranks.items() if rank == min(ranks.values())]
        if len(matches) > 1:
            raise InputError(f"{path}: {len(matches)} columns are called {name}")
        if matches:
            located[name] = Column(matches[0], parsed[matches[0]].in_mev and not _parse_header(name).in_mev)
        elif name in required and named:
            raise InputError(
                f"{path}: the column {header[named[0]].strip()!r} has the unit {parsed[named[0]].unit}; "
                "convert it to eV/atom"
            )
        elif name in required:
            listed = ", ".join(map(str.strip, header))[:200]
            raise InputError(f"{path}: no column {name} among the headers {listed!r}")
    return located


def _list_spellings(name: str) -> tuple[str, ...]:
    base = _parse_header(name).name
    return (base, *_SYNONYMS.get(base, ()))


def _has_supported_unit(cell: _Header, requested: _Header) -> bool:
    if requested.unit:  # a name with a unit of its own matches only that unit
        return cell[1:3] == requested[1:3] and (cell.is_convertible or cell.unit == requested.unit)
    # A total energy in plain eV is usually that of the cell.
    is_total_energy = cell.name.partition("_")[0] == "energy"
    return cell.is_convertible and not (is_total_energy and cell.unit and not cell.per_atom)


@lru_cache(maxsize=4096)
def _parse_header(cell: str) -> _Header:
    """Split `Formation Energy per atom (eV)` into the name `formation_energy` and its unit."""
    name, units = cell[:200].lower().strip(" \t\r\n#%\xa0"), []
    while match := _BRACKETED_UNIT.search(name) or _TRAILING_UNIT.search(name):
        name = name[: match.start()].rstrip()
        units.append(match[1].strip())
    parts = [_ENERGY_UNIT.fullmatch(re.sub(r"[\s_]", "", unit)) for unit in units]
    return _Header(
        name=re.sub(r"[\s-]+", "_", name).strip("_"),
        in_mev=any(part and part[1] == "mev" for part in parts),
        per_atom=any(part and part[2] for part in parts),
        unit=" ".join(reversed(units)),
        is_convertible=all(parts),
    )
