"""Three machines on one: each with its own name, network, processes and /tmp, and no route to outside."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

ADDRESSES = {"head": "10.77.0.1", "node1": "10.77.0.2", "node2": "10.77.0.3"}
_UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_HEAD_VARIABLE = "HULLSCAN_IS_HEAD"


def become_head() -> None:
    """Start this program again as the first machine. Whatever it starts then ends with it. Needs root."""
    if _HEAD_VARIABLE not in os.environ:
        os.environ[_HEAD_VARIABLE] = "1"
        os.execvp("unshare", [*_UNSHARE, "bash", "-c", '"$@"; exit', "init", sys.executable, *sys.argv])
    _run_shell(f"""
        hostname head; ip link set lo up; mount -t tmpfs tmpfs /tmp
        ip link add switch up type bridge; ip address add {ADDRESSES["head"]}/24 dev switch
    """)
    names = {"localhost": "127.0.0.1"} | ADDRESSES
    Path("/tmp/hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    _run_shell("mount --bind /tmp/hosts /etc/hosts")


def add_machine(name: str) -> list[str]:
    """Create the machine `name`, and return the prefix that runs a command on it."""
    unshare_process = psutil.Popen([*_UNSHARE, "bash", "-c", "sleep infinity & wait"])
    init = wait_until(
        lambda: unshare_process.children(recursive=True)[1:] and unshare_process.children()[0]
    ).pid
    prefix = ["nsenter", "--target", str(init), "--net", "--uts", "--mount", "--pid"]
    _run_shell(f"ip link add {name} master switch up type veth peer name eth0 netns {init}")
    script = f"""
        hostname {name}; ip link set lo up; mount -t tmpfs tmpfs /tmp
        ip address add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up
    """
    _run_shell(script, prefix)
    return prefix


def wait_until(condition: Callable[[], Any], timeout: float = 1500) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s")
        time.sleep(1)
    return result


def _run_shell(script: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or []), "bash", "-ec", script], check=True)
