"""The Parquet files that `screen` and `relax` write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.files import write_atomically

METADATA_KEY = b"hullscan"


def write_parquet(path: Path, table: pa.Table, metadata: Mapping[str, Any]) -> None:
    """Write `table` atomically, with `metadata` as JSON under the key `hullscan`."""
    with write_atomically(path) as temporary:
        pq.write_table(table.replace_schema_metadata({METADATA_KEY: json.dumps(metadata)}), temporary)


def read_own_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of `write_parquet`; none if pandas has rewritten the file since."""
    metadata = pq.read_schema(path).metadata or {}
    return {} if b"pandas" in metadata else json.loads(metadata.get(METADATA_KEY, "{}"))


def is_screen_output(path: Path) -> bool:
    """Return whether `path` is a ranking that `hullscan screen` wrote, in this version or in 0.2.0."""
    return {"space", "screened"} <= set(read_own_metadata(path))
