"""The cache directory, atomic writes, and the protection of existing files."""

import errno
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dft.core.errors import InputError


def get_cache_directory() -> Path:
    """Return `HULLSCAN_CACHE`, or else `hullscan` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hullscan"
    return Path(os.environ.get("HULLSCAN_CACHE") or default)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error.filename = str(path)  # a failed write names no file
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_replaceable(path: Path, command: str, is_own: Callable[[Path], bool], force: bool = False) -> None:
    """Check that a command may write to `path`: it is new, empty, or an earlier output of that command.

    Args:
        path: The output file.
        command: The command's name, for the message.
        is_own: Tests an existing file. An `OSError` or `ValueError` counts as False.
        force: Allow any regular file.

    Raises:
        InputError: `path` is not a regular file, or is another file and `force` is false.
    """
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path}: is {'a directory' if path.is_dir() else 'not a regular file'}")
    with suppress(OSError, ValueError):
        if force or not path.stat().st_size or is_own(path):
            return
    raise InputError(
        f"{path}: exists and is not an output of `hullscan {command}`; choose another --out, "
        "or replace it with --force"
    )


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read."""
    with write_atomically(path) as temporary:
        temporary.touch(0o600)
        temporary.write_text(text)
