"""Labelled structures from a user's table or from a campaign's store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.core.scales import UNSTATED, normalise_scale_name
from dft.io.structures import read_crystals, validate_crystal
from dft.io.tables import STRUCTURE_COLUMNS, read_table
from training.data.dataset import GraphDataset
from training.graphs import build_graphs
from training.graphs.building import InvalidCrystalError

ENERGIES = ("e_form", "e_above_hull")
PROVENANCE_COLUMNS = {"scale": str, "model_labelled": bool}


@dataclass(frozen=True)
class StructureDataset[S]:
    """Labelled structures: crystals, or in an `AlloyDataset` also orderings on a lattice.

    Attributes:
        structures: The n structures.
        labels: For each target an array (n,), NaN where the label is missing. Energies are in eV/atom.
        scale: The name of the energy scale.
        model_labelled: Whether any label comes from a potential.
        source: The file or directory that error messages name.
        rows: The row number of each structure in `source`, if that is a table.
    """

    structures: Sequence[S]
    labels: Mapping[str, np.ndarray]
    scale: str
    model_labelled: bool
    source: str = ""
    rows: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.structures)

    def locate_error(self, error: InvalidCrystalError) -> InputError:
        """Return `error` with the source and the row of the invalid structure in its message."""
        location = "" if self.rows is None else f": row {self.rows[error.position]}"
        return InputError(f"{self.source}{location}: {error}")

    def to_graph_dataset(self: StructureDataset[Crystal], *, merged: bool = True) -> GraphDataset:
        try:
            return GraphDataset.of(build_graphs(self.structures, merged=merged), self.labels)
        except InvalidCrystalError as error:
            raise self.locate_error(error) from None


def from_table(path: Path, targets: Sequence[str], scale: str | None = None) -> StructureDataset[Crystal]:
    """Read labelled structures from a table.

    Args:
        path: A CSV or Parquet file. Structures are in the columns `lattice` (Å), `numbers` and `frac_coords`,
            or in the files that the column `file` names, relative to the table.
        targets: The names of the label columns.
        scale: The energy scale. Default: the column `scale`, else `unstated:` and the file's name.

    Raises:
        InputError: A column is missing, a row is invalid, or the rows are on different energy scales.
    """
    optional = {**STRUCTURE_COLUMNS, "file": str, **PROVENANCE_COLUMNS}
    table = read_table(path, {}, optional | dict.fromkeys(targets, float))
    present = set(table.column_names)
    if missing := [name for name in targets if name not in present or table[name].null_count == len(table)]:
        raise InputError(f"{path}: no values in a column named {missing[0]}")
    if "file" not in present and not present >= STRUCTURE_COLUMNS.keys():
        raise InputError(f"{path}: structures need the column file, or lattice, numbers and frac_coords")
    return parse_table(table, path, targets, scale)


def parse_table(
    table: pa.Table, path: Path, targets: Sequence[str], scale: str | None = None, *, default_scale: str = ""
) -> StructureDataset[Crystal]:
    """Validate and convert the result of `read_table`. `default_scale` is that of rows that state none."""
    rows = table.to_pylist()
    names = (scale, *(row.get("scale") or default_scale for row in rows))
    stated = {normalise_scale_name(name) for name in names if name}
    if len(stated) > 1:
        raise InputError(f"{path}: one model takes one energy scale, not {' and '.join(sorted(stated))}")
    return StructureDataset(
        structures=[_read_crystal(row, path) for row in rows],
        labels={name: table[name].to_numpy() for name in targets},
        scale=stated.pop() if stated else default_scale or f"{UNSTATED}:{path.name}",
        model_labelled=any(row.get("model_labelled") for row in rows),
        source=str(path),
        rows=[row["row"] for row in rows],
    )


def _read_crystal(row: Mapping[str, Any], table: Path) -> Crystal:
    try:
        if row.get("file"):
            crystal, *others = read_crystals(table.parent / row["file"])
            if others:
                raise InputError(f"{row['file']} holds {len(others) + 1} structures, not one")
            return crystal
        if not all(row.get(name) for name in STRUCTURE_COLUMNS):
            raise InputError("no structure")
        if len(row["lattice"]) != 9 or len(row["frac_coords"]) != 3 * len(row["numbers"]):
            raise InputError("lattice needs 9 numbers, and frac_coords 3 for each atom")
        if any(number is None or number % 1 for number in row["numbers"]):
            raise InputError("numbers holds something other than atomic numbers")
        return validate_crystal(Crystal.from_row(row))
    except InputError as error:
        raise InputError(f"{table}: row {row['row']}: {error}") from None


def from_store(
    directory: Path,
    targets: Sequence[str],
    scale: str | None = None,
    *,
    reference: Path | None = None,
    model_labelled: bool = False,
) -> StructureDataset[Crystal]:
    """Read the imported and calculated entries of one energy scale from a campaign's store.

    Args:
        directory: The campaign's directory.
        targets: `e_form` and `e_above_hull` (eV/atom), or names of the entries' properties.
        scale: The energy scale. Default: that of `reference`, else `mp2020`.
        reference: A file of competing phases for the hull.
        model_labelled: Include the results of a potential.

    Raises:
        InputError: `directory` holds no campaign, or no entry has a value for one of `targets`.
    """
    from dft.core.entry import MP2020
    from dft.entries.stored import has_imports, training_set
    from dft.hull import load_reference
    from dft.store import open_store

    loaded_reference = load_reference(reference) if reference else None
    scale = normalise_scale_name(scale or (loaded_reference.hull.scale if loaded_reference else MP2020))
    properties = tuple(name for name in targets if name not in ENERGIES)
    with open_store(directory, create=False) as store:
        if (
            not loaded_reference
            and scale == MP2020
            and "e_above_hull" in targets
            and has_imports(store, scale)
        ):
            loaded_reference = load_reference(None)  # a hull of imports alone underestimates their distances
        crystals, labels = training_set(
            store, loaded_reference, scale, model_labelled=model_labelled, properties=properties
        )
    if missing := [name for name in targets if np.isnan(labels[name]).all()]:
        hint = " (pure elements and compounds of actinides or noble gases are not trained on"
        hint += ")" if model_labelled else ", and a potential's results only with --model-labelled)"
        raise InputError(f"{directory}: no structure on the {scale} scale has a value of {missing[0]}{hint}")
    return StructureDataset(
        crystals, {name: labels[name] for name in targets}, scale, model_labelled, str(directory)
    )
