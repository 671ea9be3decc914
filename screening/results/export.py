"""Results as files for other programs. Every format keeps each result's provenance."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.core.files import check_replaceable, write_atomically
from dft.core.provenance import format_provenance, is_model_labelled
from screening.query import COLUMNS, Filters, get_site_names, stream_rows
from screening.results.ownership import is_export_output

if TYPE_CHECKING:
    from dft.core.crystal import Crystal
    from dft.store import Store

Row = dict[str, Any]

FILE_FORMATS = {".csv": "csv", ".parquet": "parquet", ".extxyz": "extxyz", ".json": "entries"}
DIRECTORY_FORMATS = ("cif", "poscar", "vasp")
FORMATS = (*FILE_FORMATS.values(), *DIRECTORY_FORMATS)
BATCH_SIZE = 5_000  # rows held in memory at once


def export_results(
    store: Store, out: Path, format: str | None = None, *, force: bool = False, **filters: Any
) -> int:
    """Write results, with their provenance, to `out`. On an error nothing is written.

    Args:
        store: The database.
        out: A file, or a new or empty directory for the formats `cif`, `poscar` and `vasp`.
        format: One of `FORMATS`; by default the one that the suffix of `out` names.
        force: Replace the file `out` even if it is not an earlier export. A directory is never replaced.
        **filters: The fields of `screening.query.Filters`.

    Returns:
        The number of results.

    Raises:
        InputError: The format or a filter is invalid, `out` cannot be written or holds other data, or a
            result lacks the structure or total energy that the format needs.
    """
    format = (format or FILE_FORMATS.get(out.suffix.lower(), "")).lower()
    if format not in FORMATS:
        raise InputError(f"{out}: choose a format with --format: {', '.join(FORMATS)}")
    if format in DIRECTORY_FORMATS and out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists already: {format} files go into a new or empty directory")
    if format not in DIRECTORY_FORMATS:
        check_replaceable(out, "export", is_export_output, force)
    requested = Filters(**filters)
    rows, sites = stream_rows(store, requested), get_site_names(store, requested.campaign)
    try:
        if format in DIRECTORY_FORMATS:
            out.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=out.parent, prefix=".partial") as temporary:
                count = _write_directory(store, rows, sites, Path(temporary) / "new", format)
                (Path(temporary) / "new").replace(out)
            return count
        with write_atomically(out) as path:
            if format == "extxyz":
                return _write_extxyz(store, rows, path)
            if format == "entries":
                return _write_entries(store, rows, path)
            return _write_table(rows, sites, path, format)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror or error}") from error


def _split_batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    while batch := list(islice(rows, BATCH_SIZE)):
        yield batch


def _write_table(rows: Iterator[Row], sites: list[str], path: Path, format: str) -> int:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    types = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string(), dict: pa.string()}
    columns = dict.fromkeys(["formula", *sites], str) | COLUMNS
    names = [_escape_cell(name) if format == "csv" else name for name in columns]
    schema = pa.schema(zip(names, [types[kind] for kind in columns.values()], strict=True))
    count = 0
    with (CSVWriter if format == "csv" else ParquetWriter)(str(path), schema) as writer:
        for batch in _split_batches(rows):
            arrays = []
            for name, kind in columns.items():
                values = [row.get(name) for row in batch]
                if kind is dict:
                    values = [None if value is None else json.dumps(value) for value in values]
                elif kind is str and format == "csv":
                    values = [value and _escape_cell(value) for value in values]
                arrays.append(values)
            writer.write_table(pa.table(arrays, schema=schema))
            count += len(batch)
    return count


def _escape_cell(text: str) -> str:
    """Text that a spreadsheet will not run, and that pandas will not take for a missing value."""
    if text == "NaN":
        return "Na1N1"  # pandas reads even a quoted NaN as missing
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _attach_entries(store: Store, rows: Iterator[Row]) -> Iterator[tuple[Row, Entry, Crystal]]:
    for batch in _split_batches(rows):
        entries = store.entries.get_entries(row["calculation"] for row in batch)
        for row in batch:
            entry = entries.get(row["calculation"])
            if entry is None or entry.crystal is None:
                raise InputError(f"the result {row['formula']} has no structure: export it as csv or parquet")
            yield row, entry, entry.crystal


def _write_extxyz(store: Store, rows: Iterator[Row], path: Path) -> int:
    from ase.io.extxyz import write_xyz

    count = 0
    with path.open("w") as file:
        for row, _, crystal in _attach_entries(store, rows):
            atoms = crystal.to_ase()
            numbers = {key: value for key, value in row.items() if isinstance(value, float)}
            provenance = {key: row[key] for key in ("calculator", "scale") if row.get(key)}
            provenance["model_labelled"] = is_model_labelled(row)
            # As bare values, the formula NaN would be read back as a number and the element F as false.
            # ASE's reader takes one level of backslashes away, which its writer does not add.
            atoms.info = numbers | provenance | {"result": "_JSON " + json.dumps(row).replace("\\", "\\\\")}
            write_xyz(file, [atoms])
            count += 1
    return count


def _write_entries(store: Store, rows: Iterator[Row], path: Path) -> int:
    """A JSON list that `monty.serialization.loadfn` turns into `ComputedStructureEntry` objects."""
    from monty.json import MontyEncoder
    from pymatgen.entries.computed_entries import ComputedStructureEntry

    count = 0
    with path.open("w") as file:
        file.write("[")
        for row, entry, crystal in _attach_entries(store, rows):
            if entry.energy is None:
                raise InputError(f"the {row['calculator']} result {row['formula']} has no total energy")
            computed = ComputedStructureEntry(
                crystal.to_pymatgen(),
                entry.energy * len(crystal),
                correction=entry.correction * len(crystal),
                data=row,
                entry_id=entry.id,
            )
            file.write((",\n" if count else "\n") + json.dumps(computed, cls=MontyEncoder))
            count += 1
        file.write("\n]\n")
    return count


def _write_directory(
    store: Store, rows: Iterator[Row], sites: list[str], directory: Path, format: str
) -> int:
    """One file or run directory for each result, and results.csv with their rows."""

    def write_structures() -> Iterator[Row]:
        for row, entry, crystal in _attach_entries(store, rows):
            _write_structure(row, crystal, directory / f"{row['formula']}_{entry.id[:12]}", format)
            yield row

    directory.mkdir()
    return _write_table(write_structures(), sites, directory / "results.csv", "csv")


def _write_structure(row: Mapping[str, Any], crystal: Crystal, stem: Path, format: str) -> None:
    from dft.io.writers import format_cif, format_poscar

    provenance = format_provenance(row)
    # VASP copies only 40 characters of the title to its outputs, so `model_labelled` comes first.
    title = f"{row['formula']} {provenance}"
    if format == "cif":
        Path(f"{stem}.cif").write_text(format_cif(crystal, row["formula"], f"hullscan {provenance}"))
    elif format == "poscar":
        Path(f"{stem}.vasp").write_text(format_poscar(crystal, title))
    else:
        from dft.calculators.vasp import Vasp

        Vasp().write_inputs(crystal.to_right_handed(), stem)
        body = (stem / "POSCAR").read_text().partition("\n")[2]
        (stem / "POSCAR").write_text(f"{title}\n{body}")
