"""Recognise the files that `export` and `report` wrote, in this version and in 0.2.0."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from screening.query import COLUMNS

_HEADER_LENGTH = 1 << 21  # characters: enough for the first entry of a JSON export
_COLUMNS_OF_0_2_0 = (
    "c_over_a e_above_hull sigma predicted e_form decomposition band_gap magnetization in_prototype "
    "calculator model_labelled scale campaign round index chosen model hull calculation folder distortion "
    "lattice n_atoms note"
)
_EXPORTED_FRAME = re.compile(r'\d+\n[^\n]*\bresult="_JSON \{[^\n]*\\"calculation\\": ')
# One entry to a line, with a result's row as its `data`.
_EXPORTED_ENTRY = re.compile(r'\[\n(\]\n$|\{[^\n]*"data": \{"formula": [^\n]*"calculation": )')


def is_export_output(path: Path) -> bool:
    """Return whether `path` is a file that `hullscan export` wrote. A table with added columns is not."""
    header = _read_header(path)
    if header.startswith("PAR1"):
        from pyarrow.parquet import read_schema

        schema = read_schema(path)
        return schema.pandas_metadata is None and _has_export_columns(schema.names)
    if header.startswith('"formula",'):  # a spreadsheet does not keep these quotation marks
        return _has_export_columns(next(csv.reader([header.partition("\n")[0].strip()])))
    return bool(_EXPORTED_FRAME.match(header) or _EXPORTED_ENTRY.match(header))


def is_report_output(path: Path) -> bool:
    """Return whether `path` is a page that `hullscan report` wrote."""
    header = _read_header(path)
    return " · hullscan</title>" in header and "default-src 'none'" in header


def _has_export_columns(names: Sequence[str]) -> bool:
    versions = list(COLUMNS), _COLUMNS_OF_0_2_0.split()
    return names[0] == "formula" and any(list(names[-len(columns) :]) == columns for columns in versions)


def _read_header(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(_HEADER_LENGTH)
