"""Start programs so that they end with the process that needs them."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dft.processes import supervisor

# Each process that runs beside others gets one core. Idle threads of a larger pool would spin on theirs.
SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_SUPERVISOR = (sys.executable, "-P", supervisor.__file__)
# A socket's path holds 103 bytes on macOS. Ray's part takes up to 68, and a session directory's name 13.
_MAX_TEMPORARY_ROOT_BYTES = 22


def build_supervised_command(command: Sequence[str]) -> list[str]:
    """The command line that runs `command`, and all that it starts, for no longer than this process lives."""
    return [*_SUPERVISOR, f"--owner={os.getpid()}", "--", *command]


def run_supervised(
    command: Sequence[str], directory: Path, log: Path, environment: Mapping[str, str]
) -> None:
    """Run `command` in `directory` to its end, or until an exception interrupts the wait."""
    with log.open("w") as output:
        process = subprocess.Popen(
            build_supervised_command(command),
            cwd=directory,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    try:
        process.wait()
    finally:
        process.terminate()
        process.wait()


def start_shared_server(
    command: Sequence[str | Path],
    directory: Path,
    log: Path,
    *,
    users_lock: str,
    restart_if: str,
    lock: IO[str],
    claim: Path,
) -> None:
    """Start a server that lives while any process holds a shared lock on the file `users_lock`.

    Args:
        command: The server's command line.
        directory: Its working directory, to which the two file names are relative.
        log: The file for its output.
        users_lock: The file that its users lock.
        restart_if: While this file exists, a server that ends is started again.
        lock: An open, locked file. The server and its supervisor hold it while they live.
        claim: A file with a number as its name, for the supervisor's `--claim`.
    """
    options = f"--users-lock={users_lock}", f"--restart-if={restart_if}", f"--claim={claim}"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*_SUPERVISOR, *options, "--", *command],
            cwd=directory,
            stdin=lock,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C must not stop the server before its users have finished writing
        )
    threading.Thread(target=process.wait, daemon=True).start()


@contextmanager
def open_session_directory() -> Iterator[Path]:
    """A private temporary directory. Processes whose `SESSION_VARIABLE` names it end with the block."""
    root = tempfile.gettempdir()
    is_short = len(os.fsencode(root)) <= _MAX_TEMPORARY_ROOT_BYTES
    directory = tempfile.mkdtemp(prefix="ray_", dir=root if is_short else "/tmp")
    # In a session of its own, it survives the Ctrl-C or the kill that reaches its owner's group.
    with subprocess.Popen(
        [*_SUPERVISOR, f"--session={directory}"], stdin=subprocess.PIPE, start_new_session=True
    ):
        yield Path(directory)


def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run `command` on this terminal, pass SIGTERM on to it, and return its exit status."""
    with subprocess.Popen(command, env=environment, preexec_fn=supervisor.die_with_parent) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command by itself
        status = process.wait()
    return status if status >= 0 else 128 - status
