"""Whether a command's work runs on threads or on Ray actors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dft.core.progress import console
from screening.cluster.resources import count_allocated_cpus, count_allocated_gpus
from screening.engine.workers import MAX_THREADS


@contextmanager
def connect_if_needed(
    actors: int | None, address: str | None, dashboard: bool, *, is_large: bool, prefers_actors: bool = False
) -> Iterator[dict[str, Any]]:
    """Start or join Ray if the user asks for it, or if the work outweighs its start-up time.

    Args:
        actors: The requested number of actors; 0 forbids Ray.
        address: A Ray cluster to join.
        dashboard: Whether to start Ray with its dashboard.
        is_large: Whether the work takes about a minute or more on two cores.
        prefers_actors: Whether actors beat threads even on few CPUs.

    Yields:
        The arguments `actors` and `keep_actors` for the engine's functions.
    """
    gpus = count_allocated_gpus()
    can_use_actors = gpus > 1 or (not gpus and (prefers_actors or count_allocated_cpus() > MAX_THREADS))
    needs_ray = (
        actors or address or dashboard or (is_large and (can_use_actors or os.environ.get("RAY_ADDRESS")))
    )
    if actors == 0 or not needs_ray:
        yield {"actors": actors, "keep_actors": False}
        return
    from screening.engine.cluster import ray_cluster

    with ray_cluster(address, dashboard=dashboard) as cluster:
        console.print(cluster.greeting)
        yield {"actors": actors, "keep_actors": True}  # they end with the connection
