"""Read a report's content from the Parquet file of `hullscan screen`, `relax` or `verify`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, parse_formula
from dft.core.errors import InputError
from dft.io.tables import STRUCTURE_COLUMNS
from screening.engine.ranking import METADATA_KEY
from screening.results.report.content import NETWORK, ReportContent, Row, format_count
from screening.results.report.table import MAX_ROWS
from screening.results.status import DEFAULT_THRESHOLD, MAX_REASONS
from screening.spaces.catalogue import BUILT_IN
from screening.spaces.prototype import Prototype
from screening.stability.output import iterate_rows


def read_result_file(path: Path) -> ReportContent:
    """Read the `MAX_ROWS` rows nearest the hull.

    Raises:
        InputError: `path` is unreadable, or is not a Parquet file that one of the three commands wrote.
    """
    table, metadata = _read_table(path)
    is_screen, is_relaxed = "screened" in metadata, "frac_coords" in table.column_names
    prototype = _find_prototype(metadata)
    sites = _list_site_columns(table, prototype)
    has_distance = pc.fill_null(pc.is_finite(table["e_above_hull"]), False)
    measured = table.filter(has_distance).sort_by("e_above_hull")
    # A screen without a reference has the column too, but only nulls in it.
    has_ids = "known_id" in table.column_names and table["known_id"].null_count < len(table)
    if not (is_relaxed or metadata.get("hull") or has_ids):
        measured = measured.select([name for name in table.column_names if name != "known_id"])
    nearest = measured.slice(0, MAX_ROWS)
    structure_columns = list(STRUCTURE_COLUMNS) if is_relaxed else []
    rows = list(iterate_rows(nearest.drop_columns(structure_columns)))
    for index, row in enumerate(rows):
        row |= {"row_index": index, "sites": {site: row[site] for site in sites}, "model_labelled": True}
        row |= {"calculator": "potential" if is_relaxed else NETWORK}
        row["elements"] = list(row["sites"].values() or parse_formula(row["formula"]))
        row["model"] = metadata.get("model")

    def load_crystals(batch: Sequence[Row]) -> Sequence[Crystal | None]:
        if is_relaxed:
            cells = nearest.select(structure_columns).take([row["row_index"] for row in batch]).to_pylist()
            return [Crystal.from_row(cell) if cell["numbers"] else None for cell in cells]
        return [
            prototype.decorate(np.array([NUMBERS[symbol] for symbol in row["elements"]]), row["c_over_a"])
            if prototype and sites and row.get("c_over_a")
            else None
            for row in batch
        ]

    omitted = f"This page covers only the {len(rows):,} of {len(measured):,} compounds nearest the hull."
    return ReportContent(
        title=path.name,
        rows=rows,
        compounds=rows,
        threshold=DEFAULT_THRESHOLD,
        load_crystals=load_crystals,
        scope=_describe_scope(metadata, len(table), is_relaxed),
        prototype=metadata.get("prototype") if sites else None,
        sites=sites,
        potential=rows[0].get("potential") if rows else None,
        lists_all_rows=not is_screen,
        notes=[omitted] * (len(measured) > len(rows)),
        failures=_group_failures(table.filter(pc.invert(has_distance))),
    )


def _read_table(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    if not path.is_file():
        hint = "is a directory; give a campaign's directory with --dir" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {hint}")
    try:
        table = pq.read_table(path)
        metadata = json.loads((table.schema.metadata or {}).get(METADATA_KEY, "{}"))
    except OSError, ValueError, pa.ArrowException:
        raise InputError(f"{path}: is not a readable Parquet file") from None
    if not {"screened", "command"} & metadata.keys() or {"formula", "e_above_hull"} - set(table.column_names):
        raise InputError(f"{path}: is not a file that `hullscan screen`, `relax` or `verify` wrote")
    return table, metadata


def _find_prototype(metadata: Mapping[str, Any]) -> Prototype | None:
    """0.2.0 recorded only the prototype's name."""
    if "prototype_cell" in metadata:
        return Prototype.from_document(metadata["prototype_cell"])
    return next((each for each in BUILT_IN if each.name == metadata.get("prototype")), None)


def _list_site_columns(table: pa.Table, prototype: Prototype | None) -> list[str]:
    names = table.column_names
    if prototype:
        return list(prototype.sites) if set(prototype.sites) <= set(names) else []
    return names[names.index("formula") + 1 : names.index("c_over_a")] if "c_over_a" in names else []


def _describe_scope(metadata: Mapping[str, Any], row_count: int, is_relaxed: bool) -> str:
    if "screened" not in metadata:
        return f"The file has {format_count(row_count, 'compound')} that you chose to relax."
    screened = format_count(metadata["screened"], f"{metadata['prototype']} compound")
    cutoff = "" if metadata["cutoff"] is None else f" under its cutoff of {metadata['cutoff']:g} eV/atom"
    relaxed = ", which were then relaxed" if is_relaxed else ""
    return f"The network ranked {screened}, and the screen kept {row_count:,}{cutoff}{relaxed}."


def _group_failures(failed: pa.Table) -> list[dict[str, Any]]:
    notes = failed["note"].to_pylist() if "note" in failed.column_names else [None] * len(failed)
    reasons = [note or "no hull distance" for note in notes]
    examples = dict(zip(reasons, failed["formula"].to_pylist(), strict=True))
    groups = Counter(reasons).most_common()
    if len(groups) > MAX_REASONS:
        groups[MAX_REASONS:] = [("other reasons", sum(count for _, count in groups[MAX_REASONS:]))]
    return [{"reason": reason, "count": count, "formula": examples.get(reason)} for reason, count in groups]
