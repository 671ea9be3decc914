"""The compressed blocks in a page: its libraries, its data and its structure files."""

import gzip
import json
from base64 import b64encode
from hashlib import sha256
from importlib.metadata import distribution
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.provenance import format_provenance
from dft.io.writers import format_cif, format_poscar
from screening.results.report.content import NETWORK, ReportContent, Row

STRUCTURES_PER_BLOCK = 200
MIN_STRUCTURES = 1_000  # rows that get a structure even if they are not finds
# By path, since importing these packages would load their notebook widgets.
_LIBRARIES = {
    "plotly": "plotly/package_data/plotly.min.js",
    "chemiscope": "chemiscope/sphinx/static/chemiscope.min.js",
}


def read_libraries() -> dict[str, str]:
    """Return the JavaScript of the chart library and the crystal viewer, from their installed packages."""
    return {
        name: Path(str(distribution(name).locate_file(path))).read_text(encoding="utf-8")
        for name, path in _LIBRARIES.items()
    }


def compute_script_hash(script: str) -> str:
    """Return the source expression that permits `script` in a content security policy."""
    return f"'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"


def compress_text(text: str) -> str:
    """Return `text` as gzip in base64, which contains no markup."""
    return b64encode(gzip.compress(text.encode(), compresslevel=6)).decode()


def compress_json(value: Any) -> str:
    """As `compress_text`, for JSON values and NumPy arrays. NaN in an array becomes null."""

    def convert_array(array: np.ndarray) -> Any:
        return np.where(np.isfinite(array), array, np.array(None)).tolist()

    return compress_text(json.dumps(value, separators=(",", ":"), allow_nan=False, default=convert_array))


def build_structure_blocks(content: ReportContent, row_count: int, max_bytes: int) -> list[str]:
    """Compress the structure files of the finds among the first `row_count` rows, until `max_bytes` are used.

    Returns:
        Blocks of `STRUCTURES_PER_BLOCK` rows. Each row is its CIF and POSCAR text, or null.
    """
    find_count = sum(row["e_above_hull"] <= content.threshold for row in content.rows)
    rows = content.rows[: min(row_count, max(find_count, MIN_STRUCTURES))]
    blocks = []
    for batch in batched(rows, STRUCTURES_PER_BLOCK, strict=False):
        block = compress_json(list(map(_format_files, batch, content.load_crystals(batch), strict=True)))
        max_bytes -= len(block) + 64  # with its script element
        if max_bytes < 0:
            break
        blocks.append(block)
    return blocks


def _format_files(row: Row, crystal: Crystal | None) -> tuple[str, str] | None:
    if crystal is None:
        return None
    provenance = format_provenance(row) + " relaxed=false" * (row.get("calculator") == NETWORK)
    formula = row["formula"]
    return format_cif(crystal, formula, f"hullscan {provenance}"), format_poscar(
        crystal, f"{formula} {provenance}"
    )
