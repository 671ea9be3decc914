"""Python processes that run one function, are replaced when killed, and end with their owner."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from dft.core.errors import InputError

STOP_TIMEOUT_SECONDS = 15


class ProcessPool:
    """One process for each of `logs`, which calls the module-level `function` with `arguments` (JSON)."""

    def __init__(
        self,
        function: Callable[..., None],
        arguments: Mapping[str, Any],
        logs: Sequence[Path],
        environment: Mapping[str, str],
    ) -> None:
        self._request = json.dumps([f"{function.__module__}:{function.__name__}", arguments]).encode() + b"\n"
        self._logs, self._environment = logs, environment
        self.processes = [self._start_process(log) for log in logs]

    def check(self) -> None:
        """Replace the processes that were killed. Raise `InputError` with the message of one that failed."""
        for index, (process, log) in enumerate(zip(self.processes, self._logs, strict=True)):
            status = process.poll()
            if status is not None and status > 0:
                last_line = log.read_text().strip().rpartition("\n")[2]
                raise InputError(f"{log}: {last_line}")
            if status is not None:
                _wait_or_kill(process)
                self.processes[index] = self._start_process(log)

    def stop_processes(self) -> None:
        for process in self.processes:
            process.send_signal(signal.SIGINT)
        for process in self.processes:
            _wait_or_kill(process)

    def _start_process(self, log: Path) -> subprocess.Popen[bytes]:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as output:
            command = [sys.executable, "-P", "-m", __name__]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=self._environment
            )
        assert process.stdin is not None
        # Through a pipe: arguments would show a password to every user, and its closing tells of our end.
        process.stdin.write(self._request)
        process.stdin.flush()
        return process


def _wait_or_kill(process: subprocess.Popen[bytes]) -> None:
    with process:
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT_SECONDS)
        process.kill()


def _exit_with_owner() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the function handles it, there is nothing to tidy up
    function_name, keyword_arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_owner, daemon=True).start()
    try:
        resolve_name(function_name)(**keyword_arguments)
    except InputError as error:
        sys.exit(str(error))
