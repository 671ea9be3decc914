"""The environment in which every Ray node is started.

By default a local Ray listens on every interface, opens a socket towards a public address to learn its
own, and asks cloud metadata addresses which cloud it is on. The environment made here stops all three.
"""

import os
import secrets
import site
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from dft.core.errors import InputError
from dft.core.files import get_cache_directory
from dft.processes.launch import SINGLE_THREADED, open_session_directory
from dft.processes.supervisor import SESSION_VARIABLE

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
START_ATTEMPTS = 3


def start_with_retries[T](stack: ExitStack, start: Callable[[Path], AbstractContextManager[T]]) -> T:
    """Enter `start` with a new session directory, and register it on `stack`.

    Ray gives a node's agents a fixed 15 s to start, which a busy machine or a cold file system can miss.
    """
    for _ in range(START_ATTEMPTS):
        try:
            with ExitStack() as attempt:
                started = attempt.enter_context(start(attempt.enter_context(open_session_directory())))
                stack.push(attempt.pop_all())
                return started
        except InputError:
            raise
        except Exception as error:  # Ray raises the plain class
            cause = " ".join(str(error).split())
    raise InputError(f"Ray did not start in {START_ATTEMPTS} attempts: {cause[-300:]}")


def build_node_environment(directory: Path) -> dict[str, str]:
    """Return the variables for a node's session `directory`. Add `LOOPBACK_ONLY` unless others join it."""
    home = prepare_private_home()
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # these two would otherwise move with HOME
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH") or str(home / "token"),
        "RAY_USAGE_STATS_ENABLED": "0",
        # At its default of 15, an actor gets 3% of a core that any other process also uses.
        "RAY_worker_niceness": "0",
        "TMPDIR": str(directory),  # the dashboard makes sockets of its own there
        SESSION_VARIABLE: str(directory),
        "SPT_NOENV": "1",  # or Ray's process titles overwrite the session variable
        **SINGLE_THREADED,
    }


def prepare_private_home() -> Path:
    """Create Ray's HOME, with the user's token and an empty cluster file that disables cloud detection."""
    home = get_cache_directory().absolute() / "ray"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        for name, text in {"token": secrets.token_hex(32), "ray_bootstrap_config.yaml": "{}"}.items():
            (home / name).touch(mode=0o600)
            if not (home / name).stat().st_size:
                (home / name).write_text(text)
    return home


@contextmanager
def override_environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for the block; None removes one."""

    def apply_values(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    previous = {name: os.environ.get(name) for name in changes}
    apply_values(changes)
    try:
        yield
    finally:
        apply_values(previous)
