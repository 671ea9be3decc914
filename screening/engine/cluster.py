"""Start or join Ray for a screen or a campaign."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dft.core.errors import InputError
from screening.cluster.environment import (
    LOOPBACK_ONLY,
    build_node_environment,
    override_environment,
    prepare_private_home,
    start_with_retries,
)
from screening.cluster.resources import count_allocated_cpus, count_allocated_gpus

_OBJECT_STORE_BYTES = 2**30  # it holds a model, a hull and a few shards


@dataclass(frozen=True)
class Cluster:
    address: str
    dashboard: str | None
    token_file: Path | None  # None on a cluster that someone else started
    metrics: str | None  # host:port of this node's Prometheus exporter

    @property
    def greeting(self) -> str:
        """Where the dashboard is, and how to get in."""
        if self.dashboard is None:
            return f"Ray runs at {self.address}, without a dashboard."
        token = f"the token in {self.token_file}" if self.token_file else "the cluster's token"
        return f"Ray dashboard: {self.dashboard} (when it asks, paste {token})"


@contextmanager
def ray_cluster(address: str | None = None, *, dashboard: bool = True) -> Iterator[Cluster]:
    """Join the cluster at `address` or `RAY_ADDRESS`; with neither, run a private one for the block."""
    address = address or os.environ.get("RAY_ADDRESS")
    local = address in (None, "", "local")
    loopback = local or str(address).removeprefix("ray://").startswith(("127.", "localhost:"))
    with ExitStack() as stack:
        if local:
            token_file = prepare_private_home() / "token"
            access = {
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN_PATH": str(token_file),
                "RAY_AUTH_TOKEN": None,
            }
            stack.enter_context(override_environment(access))
        stack.enter_context(override_environment(LOOPBACK_ONLY if loopback else {}))
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            raise RuntimeError("this process is already connected to Ray")
        # Ray reads the variable once, on import, which may have been long ago.
        ray_constants.ENABLE_RAY_CLUSTER = not loopback
        # Under `uv run` Ray would upload the working directory and install the project again for each worker.
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        on_sigterm = signal.getsignal(signal.SIGTERM)

        if local:
            context = start_with_retries(stack, partial(_run_local_ray, dashboard=dashboard))
        else:
            stack.callback(ray.shutdown)
            try:
                context = ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(f"cannot join Ray at {address}: {' '.join(str(error).split())}") from error

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler prints a native stack trace
        node = getattr(context, "address_info", {})  # a `ray://` client is on no node
        port = node.get("metrics_export_port")
        yield Cluster(
            address=str(node.get("gcs_address", address)),
            dashboard=f"http://{context.dashboard_url}" if context.dashboard_url else None,
            token_file=token_file if local else None,
            metrics=f"{node['node_ip_address']}:{port}" if port else None,
        )


@contextmanager
def _run_local_ray(directory: Path, dashboard: bool) -> Iterator[Any]:
    import ray

    try:
        with override_environment(build_node_environment(directory)):
            context = ray.init(
                "local",
                num_cpus=count_allocated_cpus(),
                num_gpus=count_allocated_gpus(),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=dashboard,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=str(directory),
                _metrics_export_port=int(os.environ.get("HULLSCAN_METRICS_PORT", 0)) or None,
            )
        yield context
    finally:
        ray.shutdown()
