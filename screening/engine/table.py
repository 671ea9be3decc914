"""From the engine's arrays to the table that users read.

Columns are made from raw buffers, because `pyarrow.array` imports pandas, which takes longer than a small
screen does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dft.core.elements import SYMBOLS, count_atoms, write_formula
from screening.spaces import PrototypeSpace

Columns = dict[str, np.ndarray]


def build_result_table(
    space: PrototypeSpace, columns: Columns, numbers: np.ndarray | None = None
) -> pa.Table:
    """index, formula, a column a site, c_over_a, variant, e_above_hull, sigma, e_form (null if unknown)."""
    numbers = space.numbers(columns["index"]) if numbers is None else numbers
    symbols = np.array(SYMBOLS, dtype="S")[numbers]
    table = to_table(
        {
            "index": columns["index"],
            "formula": format_formulas(numbers, space.amounts),
            **dict(zip(space.sites, symbols.T, strict=True)),
            "c_over_a": np.array(space.variants)[columns["variant"]],
            "variant": columns["variant"],
            **{
                name: columns[name].astype(float)
                for name in ("e_above_hull", "sigma", "e_form")
                if name in columns
            },
        }
    )
    return table if "e_form" in columns else table.append_column("e_form", pa.nulls(len(table), pa.float64()))


def to_table(columns: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({name: build_column(values) for name, values in columns.items()})


def build_column(values: np.ndarray, is_valid: np.ndarray | None = None) -> pa.Array:
    """Convert (n,) numbers, booleans or bytes. The column is null where `is_valid` is false."""
    values = np.ascontiguousarray(values)
    validity = None if is_valid is None else _pack_bits(is_valid)
    if values.dtype.kind != "S":
        data = _pack_bits(values) if values.dtype == bool else pa.py_buffer(values)
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])
    offsets = np.append(0, np.strings.str_len(values)).cumsum(dtype=np.int32)
    letters = values.view(np.uint8)
    return pa.StringArray.from_buffers(
        len(values), pa.py_buffer(offsets), pa.py_buffer(letters[letters > 0]), validity
    )


def build_string_column(values: Sequence[str | None]) -> pa.Array:
    """None and the empty string become null."""
    texts = [(value or "").encode(errors="replace") for value in values]
    sizes = np.array([0, *map(len, texts)])
    offsets, data = pa.py_buffer(sizes.cumsum(dtype=np.int32)), pa.py_buffer(b"".join(texts))
    return pa.StringArray.from_buffers(len(texts), offsets, data, _pack_bits(sizes[1:] > 0))


def build_map_column(mappings: Sequence[Mapping[str, Any]], value_type: type) -> pa.Array:
    """`value_type` is `str` or `float`."""
    offsets = build_column(np.cumsum([0, *map(len, mappings)], dtype=np.int32))
    keys = build_string_column([key for mapping in mappings for key in mapping])
    values = [value for mapping in mappings for value in mapping.values()]
    items = build_string_column(values) if value_type is str else build_column(np.array(values, dtype=float))
    return pa.MapArray.from_arrays(offsets, keys, items)


def build_list_column(arrays: Sequence[np.ndarray | None], dtype: type) -> pa.Array:
    """Each array becomes one flat list, and None becomes null."""
    sizes = np.array([0, *(0 if array is None else array.size for array in arrays)])
    values: np.ndarray = np.concatenate(
        [np.empty(0, dtype), *(a.ravel() for a in arrays if a is not None)], dtype=dtype
    )
    buffers = [_pack_bits(sizes[1:] > 0), pa.py_buffer(sizes.cumsum(dtype=np.int32))]
    child = build_column(values)
    return pa.Array.from_buffers(pa.list_(child.type), len(arrays), buffers, children=[child])


def read_column(column: pa.ChunkedArray) -> np.ndarray:
    """Convert a column of numbers. Nulls become NaN, so only floats may have them."""
    dtype, parts = np.dtype(str(column.type).replace("float", "single")), []
    for chunk in filter(len, column.chunks):
        (validity, data), rows = chunk.buffers(), slice(chunk.offset, chunk.offset + len(chunk))
        values = np.frombuffer(data, dtype, rows.stop)[rows]
        if chunk.null_count:
            values = np.where(
                np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows], values, np.nan
            )
        parts.append(values)
    return np.concatenate([np.empty(0, dtype), *parts])


def _pack_bits(values: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def format_formulas(numbers: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return (n,) formulas as bytes, in site order, for (n, sites) atomic `numbers`."""
    symbols = np.array(SYMBOLS, dtype="S")[numbers]
    formulas = np.zeros(len(numbers), dtype="S1")
    for column, amount in zip(symbols.T, amounts, strict=True):
        formulas = formulas + column + (b"%d" % amount if amount > 1 else b"")
    repeats = (np.diff(np.sort(numbers, axis=1), axis=1) == 0).any(axis=1)
    atoms = np.repeat(numbers[repeats], amounts, axis=1).tolist()
    formulas[repeats] = [write_formula(count_atoms(row)) for row in atoms]
    return formulas
