"""The Materials Project's entries as a reference: fetched once, checked, and kept as a table."""

import hashlib
import os
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from dft.core.download import download_file
from dft.core.errors import InputError
from dft.core.files import get_cache_directory

# 154,718 entries of 2023-02-07 (CC BY 4.0), as Matbench Discovery publishes them. No key is needed.
URL = "https://api.figshare.com/v2/file/download/40344436"
MD5 = "76fc748db6b175bb80de4c276d27c235"
_TABLE_VERSION = 1  # rises whenever the conversion would give another table


def fetch_materials_project_table() -> Path:
    """Return the path of the cached table, downloading the entries first if necessary.

    HULLSCAN_REFERENCE_URL names a mirror, and HULLSCAN_OFFLINE forbids the download.

    Raises:
        InputError: The download is forbidden, fails, or has the wrong checksum.
    """
    table = _get_cache_path(f"materials-project-{MD5}")
    if table.exists():
        return table
    from dft.hull.conversion import write_table

    entries = table.with_name("materials-project.json.gz")
    url = os.environ.get("HULLSCAN_REFERENCE_URL") or URL
    try:
        table.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{table}.lock"), ExitStack() as cleanup:
            cleanup.callback(entries.unlink, missing_ok=True)
            if not table.exists():  # another process may have held the lock
                download_file(url, entries, "md5", MD5, "Downloading the Materials Project")
                write_table(entries, table)
    except (OSError, ValueError) as error:
        raise _create_missing_reference_error(str(error)) from None
    return table


def convert_entries_file(path: Path) -> Path:
    """Return the path of the cached table for a JSON file of entries, converting the file if necessary.

    Raises:
        InputError: The file is unreadable, or has no usable entries.
    """
    try:
        with path.open("rb") as file:
            table = _get_cache_path(hashlib.file_digest(file, "sha256").hexdigest()[:32])
        if not table.exists():
            from dft.hull.conversion import write_table

            write_table(path, table)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
    return table


def _get_cache_path(name: str) -> Path:
    return get_cache_directory() / "references" / f"{name}-v{_TABLE_VERSION}.parquet"


def _create_missing_reference_error(cause: str) -> InputError:
    return InputError(
        f"no reference hull: {cause}. Pass --reference FILE or set HULLSCAN_REFERENCE: a table with the "
        f"columns formula and e_form, or {URL} saved elsewhere and copied here as mp.json.gz"
    )
