"""The small program that keeps a child from outliving those who need it, even if they end by `kill -9`.

It waits for one of three signs that the child is no longer needed:

- `--owner PID`: its parent has ended, or has sent SIGTERM. The whole process group then ends, since an MPI
  launcher's ranks would otherwise hold their cores.
- `--users-lock FILE`: nobody holds a shared lock on the file. The kernel drops a lock however its holder
  ends. The child, a database server, then gets as long as it needs to stop.
- otherwise: its standard input has closed.

With `--claim FILE`, whose name is a number, it touches that file periodically and writes `RELEASED` into it
at the end. If the file with the next number appears, another host has taken over, and the child is killed.

With `--session DIRECTORY`, it finally kills every process whose `SESSION_VARIABLE` names that directory, and
removes it. Ray's agents would outlive a killed driver by a minute, and their files would stay for ever.
"""

import argparse
import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

SESSION_VARIABLE = "HULLSCAN_RAY_SESSION"
RELEASED = "(released)"
HEARTBEAT_SECONDS = 2
GRACE_SECONDS = 3
MAX_RESTART_DELAY_SECONDS = 30
_POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """A `preexec_fn`: have Linux end the child even when its parent is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Supervisor:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.released, self.changed = threading.Event(), threading.Event()

    def supervise_command(self) -> int:
        """Returns the exit status, as a shell would give it."""
        if self.options.owner:
            if os.getpgrp() != os.getpid():
                os.setpgrp()
            signal.signal(signal.SIGTERM, lambda *_: self._release_child())
        threading.Thread(target=self._wait_for_release, daemon=True).start()
        if self.options.claim:
            threading.Thread(target=self._hold_claim, daemon=True).start()
        if not self.options.command:
            self.released.wait()
            return 0
        marker, delay = self.options.restart_if, 1
        status = self._run_child()
        while marker and marker.exists() and not self.released.wait(delay):
            status, delay = self._run_child(), min(2 * delay, MAX_RESTART_DELAY_SECONDS)
        return status if status >= 0 else 128 - status

    def _wait_for_release(self) -> None:
        if self.options.owner:
            while os.getppid() == self.options.owner:
                time.sleep(_POLL_SECONDS)
        elif self.options.users_lock:
            # Held until this process ends, so that nobody joins a server that is stopping.
            fcntl.flock(os.open(self.options.users_lock, os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
        else:
            os.read(0, 1)
        self._release_child()

    def _hold_claim(self) -> None:
        claim = self.options.claim
        while not claim.with_name(str(int(claim.name) + 1)).exists():
            with suppress(OSError):  # the file system may be briefly unavailable
                os.utime(claim)
            time.sleep(HEARTBEAT_SECONDS)
        os.killpg(0, signal.SIGKILL)  # a clean shutdown would write to the other host's files

    def _release_child(self) -> None:
        self.released.set()
        self.changed.set()

    def _run_child(self) -> int:
        self.changed.clear()
        stdin = subprocess.DEVNULL if self.options.owner else None  # a server inherits its lock there
        child = subprocess.Popen(self.options.command, stdin=stdin, preexec_fn=die_with_parent)

        def wait_for_child() -> None:
            child.wait()
            self.changed.set()

        waiter = threading.Thread(target=wait_for_child, daemon=True)
        waiter.start()
        if not self.released.is_set():
            self.changed.wait()
        if self.released.is_set() and self.options.owner:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.killpg(0, signal.SIGTERM)  # first, so that a launcher ends its ranks on other nodes
            waiter.join(GRACE_SECONDS)
            time.sleep(0.1)
            os.killpg(0, signal.SIGKILL)
        child.terminate()  # no effect on one that has ended
        waiter.join()
        return child.returncode


def _remove_session(directory: str) -> None:
    import psutil

    for _ in range(50):  # again, for those that were being started meanwhile
        processes = psutil.process_iter(["environ"])
        members = [p for p in processes if (p.info["environ"] or {}).get(SESSION_VARIABLE) == directory]
        if not members:
            break
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--owner", type=int)
    parser.add_argument("--users-lock")
    parser.add_argument("--restart-if", type=Path, help="restart a child that ends while this file exists")
    parser.add_argument("--claim", type=Path)
    parser.add_argument("--session")
    parser.add_argument("command", nargs="*")
    arguments = parser.parse_args()
    exit_status = Supervisor(arguments).supervise_command()
    if arguments.claim:
        with suppress(OSError), arguments.claim.open("r+") as claim_file:
            claim_file.write(RELEASED)
            claim_file.truncate()
    if arguments.session:
        _remove_session(arguments.session)
    sys.exit(exit_status)
