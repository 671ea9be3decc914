"""Download a file once, and check it."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.core.progress import create_progress_bar

_MAX_BYTES = 2**31


def download_file(url: str, path: Path, algorithm: str, checksum: str, description: str) -> None:
    """Save `url` as `path`, unless that exists. `algorithm` is the `hashlib` name for `checksum`.

    Raises:
        InputError: HULLSCAN_OFFLINE forbids the download, it fails, or its checksum is wrong.
    """
    if path.exists():
        return
    if os.environ.get("HULLSCAN_OFFLINE", "0") not in ("", "0"):
        raise InputError("HULLSCAN_OFFLINE forbids the download")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():  # another process may have held the lock
                with write_atomically(path) as temporary:
                    if (found := _copy_response(url, temporary, algorithm, description)) != checksum:
                        raise ValueError(f"its checksum is {found} instead of {checksum}")
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"the download failed ({error})") from None


def _copy_response(url: str, path: Path, algorithm: str, description: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with urlopen(url, timeout=30) as response, path.open("wb") as file, create_progress_bar(True) as bar:
        size = response.headers.get("Content-Length", "")
        task = bar.add_task(description, total=int(size) if size.isdigit() else None)
        while file.tell() < _MAX_BYTES and (chunk := response.read(1 << 20)):
            digest.update(chunk)
            bar.advance(task, file.write(chunk))
    return digest.hexdigest()
