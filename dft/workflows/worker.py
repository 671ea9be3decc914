"""A worker: it runs the queue's jobs sequentially, highest priority first."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fireworks import FWorker
from fireworks.core import rocket

from dft.core.errors import InputError
from dft.core.progress import console
from dft.processes.signals import StopRequested
from dft.store import Store
from dft.workflows.attempt import DiskFullError, WorkerContext, has_disk_space
from dft.workflows.job import compute_method_digest
from dft.workflows.launchpad import WorkerLaunchPad
from dft.workflows.queue import Queue

MAX_CONSECUTIVE_FAILURES = 10  # indicates a fault of the machine, which would fail the whole queue
RECOVERY_INTERVAL_SECONDS = 20
MAX_POLL_SECONDS = 1.0


def create_fworker(calculators: Sequence[str] = (), method: str | None = None) -> FWorker:
    """Create an `FWorker` that selects hullscan's jobs, optionally by calculator names and method digest."""
    for name in calculators:
        if not name.isidentifier() or not find_spec(f"dft.calculators.{name}"):
            raise InputError(f"no calculator is named {name!r}")
    query: dict[str, Any] = {"spec.method": method or {"$exists": True}}
    return FWorker("hullscan", category=list(calculators), query=query)


def run_worker(
    store: Store,
    context: WorkerContext,
    *,
    calculators: Sequence[str] = (),
    wait: bool = False,
    max_jobs: int | None = None,
) -> int:
    """Run waiting jobs until the queue is empty or a signal arrives.

    Args:
        store: The database that holds the queue.
        context: The worker's directory and state. If it has a calculator, only that one's jobs are run.
        calculators: Run only the jobs of the calculators with these names. Default: all.
        wait: Poll for new jobs when the queue is empty.
        max_jobs: Stop after this many jobs.

    Returns:
        The number of jobs run.

    Raises:
        InputError: A calculator is unknown or cannot run here, or `MAX_CONSECUTIVE_FAILURES` is reached.
    """
    queue = Queue(store, context.directory)
    calculator = context.calculator
    fworker = (
        create_fworker([calculator.name], compute_method_digest(calculator))
        if calculator
        else create_fworker(calculators)
    )
    launchpad = WorkerLaunchPad(store, context)
    rocket.PRINT_FW_JSON = False  # no FW.json in the working directory
    logging.getLogger("rocket.launcher").disabled = True
    recovery_time, last_job_time = -float(RECOVERY_INTERVAL_SECONDS), time.monotonic()
    with context.stop.handle_signals(), launchpad.connection, Path(os.devnull).open("w") as null_file:
        while not context.stop.signal and context.job_count != max_jobs:
            if time.monotonic() - recovery_time >= RECOVERY_INTERVAL_SECONDS:
                queue.recover_runs()
                recovery_time = time.monotonic()
            if rocket.Rocket(launchpad, fworker, None).run(err_file=null_file):
                context.job_count += context.machine_error is None
                last_job_time = time.monotonic()
                _handle_machine_error(context)
            elif wait:  # poll often just after a job, because the next round tends to follow
                time.sleep(min(0.02 + (time.monotonic() - last_job_time) / 50, MAX_POLL_SECONDS))
            else:
                break
    return context.job_count


def _handle_machine_error(context: WorkerContext) -> None:
    failure, context.machine_error = context.machine_error, None
    if isinstance(failure, DiskFullError):
        console.print(f"Waiting: {failure}")
        with suppress(StopRequested), context.stop.allow_interruption():
            time.sleep(MAX_POLL_SECONDS)
            while not has_disk_space(context.directory):
                time.sleep(MAX_POLL_SECONDS)
    elif failure:
        raise failure
    elif context.consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
        raise InputError(
            f"{MAX_CONSECUTIVE_FAILURES} DFT runs in a row failed on this worker, so it stops. "
            "`hullscan status` says why; `hullscan worker --retry-failed` queues them again"
        )
