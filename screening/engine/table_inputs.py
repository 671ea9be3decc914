"""Tables as input: a screen's ranking, a list of formulas, or structures in flat columns."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, parse_formula
from dft.core.errors import InputError
from dft.io.structures import validate_crystal
from dft.io.tables import PARQUET_SUFFIXES, STRUCTURE_COLUMNS, list_structure_columns, read_table
from screening.engine.inputs import Assignments, Compound, read_formula
from screening.engine.ranking import METADATA_KEY
from screening.engine.table import format_formulas
from screening.spaces.catalogue import BUILT_IN, find_prototype
from screening.spaces.prototype import Prototype


def read_table_file(path: Path, prototype: Prototype) -> list[Compound]:
    """Read one compound for each row of a table, as `read_columns` does.

    Args:
        path: A Parquet file, a spreadsheet or delimited text.
        prototype: Applies unless the file's metadata names another.

    Raises:
        InputError: The file is unreadable, a row is invalid, or the file's prototype is missing.
    """
    structure_columns = list_structure_columns(path)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        prototype = _read_prototype(path, prototype)
    optional = structure_columns or {"c_over_a": float, "variant": float} | dict.fromkeys(
        prototype.sites, str
    )
    columns = read_table(path, {}, {"formula": str, **optional}).to_pydict()
    return read_columns(columns, columns["row"], str(path), prototype)


def read_columns(
    columns: Mapping[str, Sequence[Any]], rows: Sequence[int], name: str, prototype: Prototype
) -> list[Compound]:
    """Read a table's cells if it has any, else its site columns, and else its formulas.

    Args:
        columns: The values of each column.
        rows: The number of each row, for messages.
        name: The table's name, for messages.
        prototype: What the sites and the formulas refer to.

    Raises:
        InputError: The table has none of these columns, or a row is invalid or does not fit `prototype`.
    """
    has_cells = "structure" in columns or STRUCTURE_COLUMNS.keys() <= columns.keys()
    has_sites = not has_cells and set(prototype.sites) <= columns.keys()
    if not (has_cells or has_sites or "formula" in columns):
        raise InputError(f"{name}: has neither the column formula nor lattice, numbers and frac_coords")
    formulas = columns.get("formula", [None] * len(rows))
    if has_sites:
        if {"c_over_a", "variant"} <= columns.keys():  # elsewhere `c_over_a` is that of a relaxed cell
            prototype = _restore_variants(prototype, columns["c_over_a"])
        symbols = zip(*(columns[site] for site in prototype.sites), strict=True)
        numbers = [[NUMBERS.get(symbol, 0) for symbol in row] for row in symbols]
        expected = format_formulas(
            np.array(numbers, int).reshape(-1, len(prototype.sites)), prototype.amounts
        )
    compounds = []
    for index, (row, formula) in enumerate(zip(rows, formulas, strict=True)):
        content: Crystal | Assignments | str
        try:
            if has_cells:
                content = _read_cell(columns, index, formula)
            elif has_sites and any(numbers[index]):
                content = [_check_sites(numbers[index], formula, expected[index].decode(), prototype)]
            else:
                content = read_formula(formula or "", prototype)
        except InputError as error:
            raise InputError(f"{name}: row {row}: {error}") from None
        compounds.append(Compound(f"{name}:{row}", prototype, content))
    return compounds


def _read_cell(columns: Mapping[str, Sequence[Any]], index: int, formula: str | None) -> Crystal | str:
    """A row without a cell, as `relax` writes for a failure, gives its formula."""
    if "structure" in columns:
        if (structure := columns["structure"][index]) is not None:
            return validate_crystal(Crystal.from_any(structure))
    elif all(columns[name][index] is not None for name in STRUCTURE_COLUMNS):
        try:
            crystal = Crystal.from_row({name: columns[name][index] for name in STRUCTURE_COLUMNS})
        except (ValueError, TypeError):
            raise InputError("lattice must have 9 numbers, and frac_coords 3 for each atom") from None
        return validate_crystal(crystal)
    if not formula:
        raise InputError("neither a cell nor a formula")
    parse_formula(formula)
    return formula


def _check_sites(numbers: list[int], formula: str | None, expected: str, prototype: Prototype) -> list[int]:
    if not all(numbers):
        raise InputError(f"each of the columns {', '.join(prototype.sites)} must hold an element symbol")
    if formula not in (None, expected) and parse_formula(formula) != parse_formula(expected):
        raise InputError(
            f"its sites give {expected} on {prototype.name}, not {formula}: give the table's --prototype"
        )
    return numbers


def _restore_variants(prototype: Prototype, ratios: Sequence[float | None]) -> Prototype:
    """A ranking of 0.2.0 or in a DataFrame shows the screen's `variants` only in its column `c_over_a`."""
    # The limits are those of `SpaceSettings.variants`.
    used = {ratio for ratio in ratios if ratio is not None and 0.1 <= ratio <= 20}
    if len(used) > 16 or all(np.isclose(ratio, prototype.variants).any() for ratio in used):
        return prototype
    return replace(prototype, variants=tuple(sorted(used)))


def _read_prototype(path: Path, given: Prototype) -> Prototype:
    """0.2.0 and pandas store only the prototype's name, which for a file does not define it."""
    stored = pq.read_schema(path).metadata or {}
    try:
        metadata = json.loads(stored.get(METADATA_KEY) or stored.get(b"PANDAS_ATTRS") or "{}")
        if "prototype_cell" in metadata:
            return Prototype.from_document(metadata["prototype_cell"])
        name = str(metadata.get("prototype") or given.name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: its metadata is corrupt") from None
    if name == given.name:
        return given
    try:
        return find_prototype(str(path.parent / name) if (path.parent / name).is_file() else name)
    except InputError:
        if given not in BUILT_IN:
            return given
        raise InputError(
            f"{path}: its prototype is the file {name}; give its path with --prototype"
        ) from None
