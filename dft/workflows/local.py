"""Workers on this machine, which live no longer than the process that started them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dft.calculators.calculator import Calculator, create_calculator
from dft.processes.identity import describe_process
from dft.processes.launch import SINGLE_THREADED
from dft.processes.pool import ProcessPool
from dft.store import Store
from dft.workflows.queue import Queue


@contextmanager
def local_workers(
    store: Store, folder: Path, count: int, calculator: Calculator | None = None
) -> Iterator[ProcessPool]:
    """Run worker processes for the length of a `with` block. Their unfinished jobs then wait again.

    Args:
        store: The database with the queue.
        folder: The directory for their logs and runs.
        count: The number of processes.
        calculator: Take only the jobs of this calculator's method. None takes all.

    Yields:
        The processes. Call their `check` while waiting: it replaces killed ones and reports failed ones.
    """
    Queue(store, folder).recover_runs(grace_seconds=0)
    arguments = {
        "uri": store.uri,
        "directory": str(folder.resolve()),
        "calculator": calculator and [calculator.name, calculator.model_dump(mode="json")],
        "owner": describe_process(os.getpid()),
    }
    # A DFT program keeps the user's thread count. In a Python calculator it would multiply by `count`.
    if calculator is None or calculator.is_dft:
        environment = {"OMP_NUM_THREADS": "1", **os.environ}
    else:
        environment = {**os.environ, **SINGLE_THREADED}
    logs = [folder / "logs" / f"worker-{index + 1}.log" for index in range(count)]
    workers = ProcessPool(serve_queue, arguments, logs, environment)
    try:
        yield workers
    finally:
        workers.stop_processes()


def serve_queue(
    uri: str, directory: str, calculator: tuple[str, dict[str, Any]] | None, owner: dict[str, Any]
) -> None:
    """The main function of a local worker."""
    from dft.workflows.attempt import WorkerContext
    from dft.workflows.worker import run_worker

    context = WorkerContext(
        Path(directory), calculator=create_calculator(*calculator) if calculator else None, owner=owner
    )
    with Store(uri) as store:
        run_worker(store, context, wait=True)
