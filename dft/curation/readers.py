"""The records in any file or directory that `hullscan import` takes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.entry import MP2020
from dft.core.errors import InputError
from dft.core.progress import console
from dft.core.provenance import ORIGIN_KEYS
from dft.curation.vasp_records import is_run_file, read_run
from dft.io import optimade, pymatgen_json
from dft.io.json_stream import find_records
from dft.io.record import Record
from dft.io.structures import (
    JSON_SUFFIXES,
    XYZ_SUFFIXES,
    convert_periodic_atoms,
    get_format_suffix,
    read_extxyz_frames,
)
from dft.io.tables import STRUCTURE_COLUMNS, TABLE_SUFFIXES, open_text, read_table_batches

# eV for the cell. Beside a reference energy, `energy` is usually the prediction of a potential.
_TOTAL_ENERGY_KEYS = ("REF_energy", "dft_energy", "energy", "free_energy")
_ENERGY_COLUMNS = ("e_form", "energy_raw", "energy_corrected", "energy")


def list_input_files(path: Path) -> list[Path]:
    """Return `path` if it is a file; for a directory, the VASP runs under it, or else its data files.

    Raises:
        InputError: The path does not exist, or the directory holds nothing to import.
    """
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        return [path]
    files = sorted(file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
    runs = list(dict.fromkeys(file.parent for file in files if is_run_file(file)))
    data = [
        file for file in files if get_format_suffix(file) in JSON_SUFFIXES + XYZ_SUFFIXES + TABLE_SUFFIXES
    ]
    if not runs and not data:
        raise InputError(f"{path}: holds no VASP run and no JSON, extxyz, CSV or Parquet file")
    return runs or data


def read_records(
    path: Path,
    scale: str | None = None,
    column: str = "e_form",
    *,
    warn: Callable[[str], None] = console.print,
) -> Iterator[Record]:
    """Yield the records of one file or VASP run. A damaged record has a `problem`.

    Args:
        path: An item of `list_input_files`.
        scale: The energy scale that the user named.
        column: The table column or extxyz key of the formation energies, in eV/atom.
        warn: Receives warnings about the whole file.

    Raises:
        InputError: The file has an unknown suffix, cannot be parsed, or holds no records.
    """
    suffix = get_format_suffix(path)
    if path.is_dir() or (path.name.startswith("vasprun") and ".xml" in path.name):
        records = iter([read_run(path)])
    elif suffix in JSON_SUFFIXES:
        records = _read_json_records(path, warn)
    elif suffix in XYZ_SUFFIXES:
        records = _read_extxyz_records(path, column)
    elif suffix in (*TABLE_SUFFIXES, ".txt", ".dat"):
        records = _read_table_records(path, scale, column)
    else:
        raise InputError(f"{path}: the name must end in .json, .jsonl, .extxyz, .csv, .xlsx or .parquet")
    if (first := next(records, None)) is None:
        raise InputError(f"{path}: holds no entries")
    yield first
    yield from records


def _is_record(document: dict[str, Any]) -> bool:
    tests = (pymatgen_json.is_entry, pymatgen_json.is_summary, optimade.is_structure)
    return any(test(document) for test in tests)


def _read_json_records(path: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    envelope: dict[str, Any] = {}
    number = 0
    for number, document in enumerate(find_records(path, _is_record, envelope), 1):
        record = Record(f"{path}: entry {number}")
        with record.capture_errors():
            if not isinstance(document, dict):
                raise TypeError("it is not a JSON object")
            if optimade.is_structure(document):
                optimade.read_structure(document, record)
            elif pymatgen_json.is_summary(document) and "@class" not in document:
                pymatgen_json.read_summary(document, record)
            else:
                pymatgen_json.read_entry(document, record, path)
        yield record
    if warning := optimade.describe_pagination(envelope, number):
        warn(f"{path} {warning}")


def _read_frame_energy(values: dict[str, Any], record: Record, column: str) -> None:
    keys = {key.lower(): key for key in values}
    accepted = (column, *_TOTAL_ENERGY_KEYS) if column == "e_form" else (column,)
    key = next((keys[name.lower()] for name in accepted if name.lower() in keys), None)
    if key is None:
        found = ", ".join(values) or "none"
        record.problem = f"no energy: its keys are {found}; expected {' or '.join(accepted)}"
    elif key.lower() == column.lower():
        record.e_form = float(values[key])
    else:
        record.energy = float(values[key]) / sum(record.composition.values())


def _read_extxyz_records(path: Path, column: str) -> Iterator[Record]:
    with open_text(path) as text:
        for number, atoms in enumerate(read_extxyz_frames(path, text), 1):
            record = Record(f"{path}: frame {number}")
            values = atoms.info | (atoms.calc.results if atoms.calc else {})
            with record.capture_errors():
                record.crystal = convert_periodic_atoms(atoms)
                record.composition = record.crystal.composition
                record.read_provenance(values)
                if isinstance(result := values.get("result"), dict):  # all that version 0.2.0 exported
                    record.read_provenance(result)
                _read_frame_energy(values, record, column)
            yield record


def _read_table_records(path: Path, scale: str | None, column: str) -> Iterator[Record]:
    energies = (column, *_ENERGY_COLUMNS[1:]) if column == "e_form" else (column,)
    optional = dict.fromkeys(energies, float) | {"id": str, "scale": str, "model_labelled": bool}
    optional |= dict.fromkeys(ORIGIN_KEYS, str)
    # Without `numbers`, a column `lattice` is the name of an alloy's parent lattice, as in an export.
    if (
        "numbers"
        in next(read_table_batches(path, {"formula": str}, optional | {"numbers": list})).column_names
    ):
        optional |= STRUCTURE_COLUMNS
    for batch in read_table_batches(path, {"formula": str}, optional):
        used = next((name for name in energies if name in batch.column_names), None)
        if used is None:
            raise InputError(f"{path}: no column {' or '.join(energies)}; name another with --column")
        for row in batch.to_pylist():
            record = Record(f"{path}: row {row['row']}", scale=row.get("scale"))
            if used == column:
                record.e_form = row[used]
            elif used == "energy_corrected":
                record.corrected_energy = row[used]
            elif used == "energy" and (record.scale or scale or "").lower() == MP2020:
                raise InputError(
                    f"{record.source}: energy may or may not hold the MP2020 corrections: "
                    "call the column energy_raw or energy_corrected"
                )
            else:
                record.energy = row[used]
            if row.get("id"):
                record.properties["source_id"] = row["id"]
            with record.capture_errors():
                record.read_provenance(row)
                record.composition = parse_formula(row["formula"])
                if all(row.get(name) for name in STRUCTURE_COLUMNS):
                    record.crystal = Crystal.from_row(row)
            yield record
