"""The files that `hullscan relax` writes: Parquet, extended XYZ or CIF."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.files import write_atomically
from dft.core.provenance import format_provenance
from dft.io.structures import XYZ_SUFFIXES
from dft.io.tables import PARQUET_SUFFIXES, STRUCTURE_COLUMNS
from screening.engine.ranking import read_own_metadata, write_parquet
from screening.spaces.prototype import Prototype

SUFFIXES = (*PARQUET_SUFFIXES, *XYZ_SUFFIXES, ".cif")
_CIF_MARKER, _XYZ_MARKER = "hullscan relax ", "generator=hullscan-relax"


def write_relaxations(path: Path, table: pa.Table, prototype: Prototype | None) -> int:
    """Write the rows of `hullscan relax` atomically, in the format that the suffix of `path` names.

    Args:
        path: Ends in one of `SUFFIXES`.
        table: From `StabilityEvaluator.evaluate_compounds`.
        prototype: The one that all rows share, if any. A Parquet file records it.

    Returns:
        The number of rows written. A structure format leaves out those without a relaxed cell.
    """
    if path.suffix.lower() in PARQUET_SUFFIXES:
        metadata: dict[str, Any] = {"command": "relax", "columns": table.column_names}
        if prototype:
            metadata |= {"prototype": prototype.name, "prototype_cell": prototype.to_document()}
        write_parquet(path, table, metadata)
        return len(table)
    format_row = _format_cif_block if path.suffix.lower() == ".cif" else _format_extxyz_frame
    count = 0
    with write_atomically(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for number, row in enumerate(iterate_rows(table), 1):
            if row["converged"]:
                crystal = Crystal.from_row({name: row.pop(name) for name in STRUCTURE_COLUMNS})
                file.write(format_row(row, crystal, number))
                count += 1
    return count


def is_relax_output(path: Path) -> bool:
    """Return whether `path` is a file that `hullscan relax` wrote. One with added columns or cells is not."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        metadata = read_own_metadata(path)
        return metadata.get("command") == "relax" and metadata.get("columns") == pq.read_schema(path).names
    cell_count = marker_count = 0
    with path.open(encoding="utf-8") as file:
        for line in map(str.strip, file):
            cell_count += line.startswith("data_") or line.isdigit()
            marker_count += line.startswith(f"# {_CIF_MARKER}") or line.endswith(_XYZ_MARKER)
    return cell_count == marker_count > 0


def iterate_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield the rows of a table, with its map columns as dictionaries."""
    maps = [field.name for field in table.schema if pa.types.is_map(field.type)]
    for batch in table.to_batches(10_000):
        for row in batch.to_pylist():
            yield row | {name: dict(row[name]) for name in maps}


def _format_extxyz_frame(row: dict[str, Any], crystal: Crystal, number: int) -> str:
    """As in `hullscan export`, text is in `result`: ASE would read the bare formula NaN as a number."""
    values = " ".join(f"{key}={value!r}" for key, value in row.items() if isinstance(value, float))
    result = json.dumps(row).replace("\\", "\\\\").replace('"', '\\"')
    lattice = " ".join(f"{value:.8f}" for value in crystal.lattice.flat)
    return (
        f'{len(crystal)}\nLattice="{lattice}" Properties=species:S:1:pos:R:3 pbc="T T T" {values} '
        f"calculator=potential potential={json.dumps(row['potential'])} scale={json.dumps(row['scale'])} "
        f'model_labelled=T result="_JSON {result}" {_XYZ_MARKER}\n'
    ) + "".join(_format_atoms(crystal.numbers, crystal.frac_coords @ crystal.lattice))


def _format_cif_block(row: dict[str, Any], crystal: Crystal, number: int) -> str:
    from dft.io.writers import format_cif

    results = " ".join(
        f"{key}={row[key]}" for key in ("potential", "e_form", "e_above_hull") if row[key] is not None
    )
    comment = f"{_CIF_MARKER}{format_provenance(row | {'calculator': 'potential'})} {results}"
    return format_cif(crystal, f"{row['formula']}_{number}", comment)


def _format_atoms(numbers: np.ndarray, coordinates: np.ndarray) -> Iterator[str]:
    for number, (x, y, z) in zip(numbers.tolist(), coordinates.tolist(), strict=True):
        yield f"{SYMBOLS[number]} {x:.8f} {y:.8f} {z:.8f}\n"
