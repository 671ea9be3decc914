"""One-line explanations, with a remedy, for failures of the database."""

import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

LOG_FILE = "mongod.log"
_MIN_FREE_BYTES = 10**7  # below this, the log may not have been able to record the cause
_LOG_TAIL_BYTES = 1 << 20
_NO_SPACE = re.compile(r"No space left|quota exceeded|OutOfDiskSpace|available disk space", re.I)
_CORRUPTION = re.compile(
    r"corrupt|checksum|salvage|WT_PANIC|--repair|WiredTiger error|storage\.bson|invalid ?BSON", re.I
)


def diagnose_server(directory: Path, program: Path, error: Exception | None = None) -> str | None:
    """Find a lasting cause for the failure of a private server.

    Args:
        directory: The server's directory, which holds its log and `data`.
        program: The server's executable, for the repair command.
        error: The error that an operation raised, if there is one.

    Returns:
        The cause and the remedy if the disk is full or the files are damaged; otherwise None.
    """
    text = f"{error}\n{_read_log_errors(directory / LOG_FILE)}"
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < _MIN_FREE_BYTES or _NO_SPACE.search(text):
        return (
            f"{directory}: the disk is full or too small for MongoDB ({free_bytes / 1e6:,.0f} MB free); "
            "free some space or quota, or move the campaign to a larger disk, and repeat the command"
        )
    if _CORRUPTION.search(text):
        repair = shlex.join([str(program), "--repair", "--dbpath", str(directory / "data")])
        return (
            f"{directory}: the database is damaged (see {LOG_FILE} there); restore the directory from "
            f"a backup, or copy it and run `{repair}`"
        )
    return None


def describe_database_error(error: Exception) -> str:
    """Return one line for a pymongo error, without the server's full reply."""
    cause = " ".join(re.split(r", (?:full error|Timeout):", str(error))[0].split())[:300]
    remedy = "; free some space on its disk" if _NO_SPACE.search(str(error)) else ""
    return f"cannot use the MongoDB server: {cause}{remedy}"


def _read_log_errors(log: Path) -> str:
    """The last lines of the severities error and fatal."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if re.search(r'"s":"[EF]"', line))
    return ""
