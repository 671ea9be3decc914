"""One-line messages for the errors that end a command without a traceback."""

import errno
import sqlite3
import tempfile

from dft.core.errors import InputError

_REMEDY = "free some space, and repeat the command"
_NO_SPACE_CODES = (errno.ENOSPC, errno.EDQUOT)
_NO_SPACE_TEXTS = ("No space left on device", "Disk quota exceeded")


def describe_failure(error: Exception) -> str | None:
    """Return the line to print for bad input or a full disk; None for an error that needs a traceback."""
    full_disk = _describe_full_disk(error)
    if not isinstance(error, InputError):
        return full_disk
    return f"{error}; {_REMEDY}" if full_disk and "free some space" not in str(error) else str(error)


def _describe_full_disk(error: BaseException) -> str | None:
    cause: BaseException | None = error
    while cause is not None:
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            return (
                f"{tempfile.gettempdir()}: the disk for temporary files is full; "
                "free some space, or set TMPDIR to a directory on a larger disk"
            )
        # Libraries written in C++ or Rust report the system's message without its code.
        if getattr(cause, "errno", None) in _NO_SPACE_CODES or any(
            text in str(cause) for text in _NO_SPACE_TEXTS
        ):
            path = getattr(cause, "filename", None)
            location = f"{path}: " if path else ""
            return f"{location}the disk is full or its quota is used up; {_REMEDY}"
        cause = cause.__cause__ or cause.__context__
    return None
