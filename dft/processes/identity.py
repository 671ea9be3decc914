"""Identify a process, so that others on its machine can later check whether it is alive."""

import os
import socket
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import psutil


@cache
def get_machine_id() -> str:
    """Identify the PID namespace. The host name is not enough, because containers may share it."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}:{os.getuid()}:{namespace.stat().st_ino if namespace.exists() else 0}"


@cache
def describe_process(pid: int) -> dict[str, Any]:
    """Return the machine, `pid` and start time, which together identify a process."""
    return {"machine": get_machine_id(), "pid": pid, "started": psutil.Process(pid).create_time()}


def is_known_dead(process: Mapping[str, Any] | None) -> bool:
    """Return whether a result of `describe_process` is of this machine and the process has exited."""
    if process is None or process["machine"] != get_machine_id():
        return False
    try:
        found = psutil.Process(process["pid"])
        # Start times derive from the boot time, which moves a little when the clock is set.
        return found.status() == psutil.STATUS_ZOMBIE or abs(found.create_time() - process["started"]) > 10
    except psutil.NoSuchProcess:
        return True
