"""One node of a Ray cluster: token-authenticated, sized to its allocation, and stopped with its process."""

from __future__ import annotations

import os
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING

from dft.core.errors import InputError
from dft.core.progress import console
from dft.processes.launch import run_in_foreground
from screening.cluster.environment import LOOPBACK_ONLY, build_node_environment, start_with_retries
from screening.cluster.resources import count_allocated_cpus, count_allocated_gpus

if TYPE_CHECKING:
    from ray._private.node import Node

JOIN_TIMEOUT_SECONDS = 600  # how long nodes wait for each other


def run_node(
    command: Sequence[str] = (),
    *,
    join: str | None = None,
    host: str | None = None,
    port: int = 6379,
    nodes: int = 1,
) -> int:
    """Run a Ray node. This modifies the process's environment and signal handlers.

    Args:
        command: Run once the cluster is complete; the node ends with it. If empty, run until a signal.
        join: HOST:PORT of the head. Default: this node is the head.
        host: The address by which other nodes reach this one. Default for a head: loopback.
        port: The head's port.
        nodes: The number of nodes to wait for.

    Returns:
        The exit status.

    Raises:
        InputError: The command, an address or the token is invalid, Ray fails to start, or joining times out.
    """
    if command and not which(command[0]):
        raise InputError(f"{command[0]}: no such command")
    if (token := os.environ.get("RAY_AUTH_TOKEN_PATH")) and not Path(token).is_file():
        raise InputError(f"{token}: RAY_AUTH_TOKEN_PATH names no file")
    original_environment = dict(os.environ)
    if join:
        local_address, join = _connect_to_head(join)
        address = _resolve_own_address(host or local_address, 0)
    else:
        address = _resolve_own_address(host or "127.0.0.1", port)
    with ExitStack() as stack:
        node = start_with_retries(stack, lambda directory: _start_node(directory, address, port, join))
        auth_variables = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH")}
        console.print(
            f"Ray runs at {node.gcs_address}, with the token in {auth_variables['RAY_AUTH_TOKEN_PATH']}"
        )
        _wait_for_nodes(node, nodes)
        return _run_command(
            node, command, original_environment | auth_variables | {"RAY_ADDRESS": node.gcs_address}
        )


def _connect_to_head(head: str) -> tuple[str, str]:
    """Wait for the head. Return the local IP address of the connection, and the head's as IP:PORT."""
    name, _, port = head.rpartition(":")
    if not name or not port.isdigit() or int(port) > 65535:
        raise InputError(f"--join {head!r} is not of the form HOST:PORT")
    deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            with socket.create_connection((socket.gethostbyname(name), int(port)), timeout=5) as connection:
                return connection.getsockname()[0], f"{connection.getpeername()[0]}:{port}"
        except socket.gaierror as error:
            raise InputError(f"--join {head}: {error.strerror}") from error
        except OSError:
            time.sleep(0.5)
    raise InputError(f"no Ray head answered at {head} within {JOIN_TIMEOUT_SECONDS} s")


def _resolve_own_address(host: str, port: int) -> str:
    try:
        with socket.create_server((host, port)) as probe:
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error


@contextmanager
def _start_node(directory: Path, address: str, port: int, join: str | None) -> Iterator[Node]:
    # LOOPBACK_ONLY stops Ray from guessing its address by a socket towards a public one; it then takes the
    # address that it is given. `ray start` cannot do without the guess, so the node is made directly.
    os.environ.update(build_node_environment(directory) | LOOPBACK_ONLY)
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray.exceptions import AuthenticationError

    parameters = RayParams(
        gcs_address=join,
        gcs_server_port=None if join else port,
        node_ip_address=address,
        num_cpus=count_allocated_cpus(),
        num_gpus=count_allocated_gpus(),
        temp_dir=str(directory),
        include_dashboard=not join,
        dashboard_port=None,  # 8265 or the next free one, and any for the agent: jobs share nodes
        dashboard_agent_listen_port=0,
        metrics_export_port=int(os.environ.get("HULLSCAN_METRICS_PORT", 0)) or None,
    )
    try:
        node = Node(parameters, head=not join)
    except AuthenticationError as error:
        token = os.environ["RAY_AUTH_TOKEN_PATH"]
        raise InputError(f"the head at {join} rejects the token in {token}: copy the head's there") from error
    try:
        yield node
    finally:
        node.kill_all_processes(check_alive=False)


def _wait_for_nodes(node: Node, expected_count: int) -> None:
    deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
    while (joined_count := len(node.get_gcs_client().get_all_node_info())) < expected_count:
        if time.monotonic() > deadline:
            raise InputError(
                f"only {joined_count} of {expected_count} nodes joined within {JOIN_TIMEOUT_SECONDS} s"
            )
        time.sleep(0.5)


def _run_command(node: Node, command: Sequence[str], environment: dict[str, str]) -> int:
    if not command:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while node.remaining_processes_alive():
                time.sleep(1)
            console.print(f"Ray processes exited: {', '.join(name for name, _ in node.dead_processes())}.")
            return 1
        return 0
    # The command handles signals itself, and the cluster stops only after it has exited.
    return run_in_foreground(command, environment)
