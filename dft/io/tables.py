"""The one reader of users' tables: delimited text, spreadsheets and Parquet."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.elements import parse_formula
from dft.core.errors import InputError
from dft.io.table_headers import Column, locate_columns
from dft.io.table_rows import WORKBOOK_SUFFIXES, Rows, read_text_rows, read_workbook_rows

Columns = Mapping[str, type]  # str, float, bool, or list (of numbers)
STRUCTURE_COLUMNS: Columns = {"lattice": list, "numbers": list, "frac_coords": list}
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)

_ARROW_TYPES = {str: pa.large_string(), float: pa.float64(), bool: pa.bool_(), list: pa.list_(pa.float64())}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BATCH_ROWS = 10_000


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, decompressing it according to its suffix.

    Raises:
        InputError: The file is missing, or reading it fails inside the block.
    """
    with _wrap_read_errors(path):
        # Formulas and numbers are ASCII, so a stray byte in some other column need not stop the reading.
        yield io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", errors="replace", newline="")


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"{path}: {'is a directory, not a file' if path.is_dir() else 'no such file'}")
    try:
        yield
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{path}: cannot be read: {str(error).splitlines()[0]}") from None


def read_table(path: Path | str, required: Columns, optional: Columns | None = None) -> pa.Table:
    """Read the named columns of a table.

    Headers match in any letter case and under their usual synonyms. Numbers are finite. Text stays text,
    so `NaN` is sodium nitride.

    Args:
        path: A Parquet file, a spreadsheet, or delimited text, which may be compressed.
        required: The type of each column that must exist and have no empty cell: `str`, `float`, `bool`,
            or `list` (of numbers).
        optional: The same for columns that may have nulls, and are left out if the file lacks them.

    Returns:
        The columns under the requested names, and `row`: the 1-based line or row number in the file.
        Columns whose header states meV are converted to eV.

    Raises:
        InputError: The file is unreadable, a required column or cell is missing, or a cell has the wrong
            type.
    """
    return pa.Table.from_batches(read_table_batches(path, required, optional))


def read_table_batches(
    path: Path | str, required: Columns, optional: Columns | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the result of `read_table` in at least one batch. Only a spreadsheet is held in memory whole."""
    path = Path(path)
    read = _read_parquet_batches if path.suffix.lower() in PARQUET_SUFFIXES else _read_cell_batches
    for batch in read(path, required, {**required, **(optional or {})}):
        for name in required:
            if batch[name].null_count:
                raise InputError(
                    f"{path}: row {batch['row'][batch[name].to_pylist().index(None)]}: no {name}"
                )
        yield batch


def list_structure_columns(path: Path) -> Columns:
    """Return `STRUCTURE_COLUMNS` if a table has `numbers`. Without it, `lattice` names an alloy's."""
    has_numbers = (
        "numbers" in next(read_table_batches(path, {}, {"formula": str, "numbers": list})).column_names
    )
    return STRUCTURE_COLUMNS if has_numbers else {}


def _read_parquet_batches(path: Path, required: Columns, requested: Columns) -> Iterator[pa.RecordBatch]:
    with _wrap_read_errors(path), pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        header = file.schema_arrow.names
        located = locate_columns(path, header, required, requested)
        stored_names = list({header[column.index] for column in located.values()})
        batches = file.iter_batches(_BATCH_ROWS, columns=stored_names, use_threads=False)
        done = 0
        for batch in (
            batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        ):
            rows = np.arange(done + 1, done + len(batch) + 1)
            done += len(batch)
            columns = {
                name: _cast_column(path, name, requested[name], batch[header[column.index]], rows)
                for name, column in located.items()
            }
            yield _build_batch(columns, located, rows)


def _cast_column(path: Path, name: str, kind: type, column: pa.Array, rows: np.ndarray) -> pa.Array:
    if kind is not str and column.type in (pa.string(), pa.large_string()):
        return _convert_cells(path, name, kind, [cell or "" for cell in column.to_pylist()], rows.tolist())
    if column.type != _ARROW_TYPES[kind]:
        column = column.cast(_ARROW_TYPES[kind])
    if kind is float:
        for row, value in zip(rows.tolist(), column.to_pylist(), strict=True):
            if value is not None and not isfinite(value):
                raise InputError(f"{path}: row {row}: {name} is {value}, not a finite number")
    return column


def _read_cell_batches(path: Path, required: Columns, requested: Columns) -> Iterator[pa.RecordBatch]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        with _wrap_read_errors(path):
            yield from _convert_rows(path, *read_workbook_rows(path, requested), required, requested)
    else:
        with open_text(path) as text:
            yield from _convert_rows(path, *read_text_rows(path, text, requested), required, requested)


def _convert_rows(
    path: Path, header: list[str], rows: Rows, required: Columns, requested: Columns
) -> Iterator[pa.RecordBatch]:
    located = locate_columns(path, header, required, requested)
    # The columns whose cells tell data from free text.
    typed = {
        column.index: name
        for name, column in located.items()
        if name == "formula" or requested[name] is not str
    }
    data_rows = (
        (row, cells)
        for row, cells in rows
        if "".join(cells).strip()
        and cells != header
        and not (cells[0][:1] == "#" and _is_comment(cells, typed))
    )
    width = max((i + 1 for i, cell in enumerate(header) if cell.strip()), default=0)
    while True:
        lines = list(islice(data_rows, _BATCH_ROWS))
        for row, cells in lines:
            if len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}: row {row}: more cells than headers; is the separator also used in a value?"
                )
            cells += [""] * (width - len(cells))
        numbers = [row for row, _ in lines]
        columns = {
            name: _convert_cells(path, name, requested[name], [cells[i] for _, cells in lines], numbers)
            for name, (i, _) in located.items()
        }
        yield _build_batch(columns, located, np.array(numbers, np.int64))
        if len(lines) < _BATCH_ROWS:
            return


def _is_comment(cells: list[str], typed: Mapping[int, str]) -> bool:
    """Whether a row that begins with `#` is a comment, rather than data with an identifier such as `#1`."""
    if 0 in typed:  # no formula or number begins with #
        return True
    for index, name in typed.items():
        with suppress(ValueError, IndexError):
            (parse_formula if name == "formula" else _parse_number)(cells[index])
            return False
    return True


def _convert_cells(path: Path, name: str, kind: type, cells: list[str], rows: list[int]) -> pa.Array:
    values: list[Any] = []
    for row, cell in zip(rows, map(str.strip, cells), strict=True):
        try:
            if not cell or kind is str:
                values.append(cell or None)
            elif kind is list:
                values.append([_parse_number(part) for part in re.findall(r"[^\s,;\[\]]+", cell)])
            else:
                values.append(_parse_number(cell) if kind is float else _BOOLEANS[cell.lower()])
        except (ValueError, KeyError):
            expected = {float: "a finite number", bool: "true or false", list: "a list of numbers"}[kind]
            raise InputError(f"{path}: row {row}: {name} is {cell[:40]!r}, not {expected}") from None
    return _build_array(values, kind)


def _build_array(values: list[Any], kind: type) -> pa.Array:
    """Build text and number arrays from buffers: `pa.array` imports pandas, which slows short commands."""
    if kind is str:
        texts = [(value or "").encode() for value in values]
        data = [np.cumsum([0, *map(len, texts)]), b"".join(texts)]
    elif kind is float:
        data = [np.array(values, float)]
    else:
        return pa.array(values, _ARROW_TYPES[kind])
    present = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    return pa.Array.from_buffers(_ARROW_TYPES[kind], len(values), [*map(pa.py_buffer, [present, *data])])


def _build_batch(
    columns: dict[str, pa.Array], located: Mapping[str, Column], rows: np.ndarray
) -> pa.RecordBatch:
    for name, array in columns.items():
        if located[name].in_mev and array.type == pa.float64():
            columns[name] = _build_array([value and value / 1000 for value in array.to_pylist()], float)
    numbers = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
    return pa.RecordBatch.from_arrays([*columns.values(), numbers], names=[*columns, "row"])


def _parse_number(cell: str) -> float:
    # Energies in eV have no thousands, so a comma is a decimal comma.
    value = float(cell.replace(",", ".").replace("−", "-"))
    if not isfinite(value):
        raise ValueError(cell)
    return value
