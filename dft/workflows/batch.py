"""Keeping a SLURM or PBS queue filled with workers, through FireWorks' queue adapters."""

import getpass
import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import chdir, suppress
from datetime import datetime
from pathlib import Path

from fireworks.user_objects.queue_adapters.common_adapter import CommonAdapter

from dft.core.errors import InputError
from dft.core.files import write_private
from dft.core.progress import console
from dft.processes.signals import StopRequest, StopRequested
from dft.store import Store
from dft.store.server import ADDRESS_FILE
from dft.workflows.queue import Queue
from dft.workflows.worker import create_fworker

POLL_SECONDS = 30
MAX_IDLE_JOBS = 20  # batch jobs that may end without starting a calculation
SCRIPT = "submit.sh"


def read_adapter(path: Path) -> CommonAdapter:
    """Read a FireWorks queue adapter file. Raises `InputError` if it is invalid or unusable here."""
    try:
        adapter = CommonAdapter.from_format(path.read_text(), "yaml")
        template = Path(adapter.template_file).read_text()
    except Exception as error:  # FireWorks lets through whatever its YAML reader or the class raises
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: not a FireWorks CommonAdapter: {type(error).__name__}: {cause}") from None
    if adapter.q_type == "PBS" and not adapter.get("queue"):
        raise InputError(f"{path}: name the `queue`; without it FireWorks counts none of your PBS jobs")
    for key in adapter:
        if f"$${{{key}}}" not in template and not key.startswith("_") and key != "logdir":
            raise InputError(f"{path}: {key} has no placeholder in the script {adapter.template_file}")
    for program in adapter.q_commands[adapter.q_type].values():
        if not shutil.which(program):
            raise InputError(f"{path}: the {adapter.q_type} command {program} is not found")
    return adapter


def fill_batch_queue(
    store: Store,
    directory: Path,
    adapter: CommonAdapter,
    length: int,
    *,
    calculators: Sequence[str] = (),
    wait: bool = False,
    max_jobs: int | None = None,
) -> int:
    """Submit batch jobs, each a worker, while calculations are waiting or running.

    Args:
        store: The database that holds the queue.
        directory: The campaign's directory. Scripts and logs are written under `batch` in it.
        adapter: The result of `read_adapter`.
        length: The maximum number of the user's jobs in the batch queue.
        calculators: Run only the jobs of the calculators with these names. Default: all.
        wait: Poll for new calculations until a signal arrives.
        max_jobs: Stop after submitting this many batch jobs.

    Returns:
        The number of batch jobs submitted.

    Raises:
        InputError: The database is local only, the first submission fails, or jobs start no calculations.
    """
    directory = directory.resolve()
    if (directory / "mongodb" / ADDRESS_FILE).exists() and store.uri.startswith("mongodb://hullscan:"):
        raise InputError(
            f"{directory}: its database listens on this machine only; "
            "for batch jobs, give the campaign a `mongodb` server that the compute nodes can reach"
        )
    queue, stop = Queue(store, directory), StopRequest()
    # The jobs find the database here. Batch scripts, which others can often read, hold no password.
    jobs_directory = directory / "batch"
    write_private(jobs_directory / "mongodb" / "uri", store.uri)
    query = create_fworker(calculators).query
    submitted_count = idle_count = last_launch = 0
    with stop.handle_signals():
        while not stop.signal and submitted_count != max_jobs:
            queue.recover_runs()
            ready = store.launchpad.count_fireworks("READY", length, query)
            running = store.launchpad.count_fireworks("RUNNING", length, query)
            if not (ready or running or wait):
                break
            launch = store.launchpad.reserve_ids("next_launch_id", 0).start
            idle_count, last_launch = (idle_count if launch == last_launch else 0), launch
            queued = adapter.get_njobs_in_queue(getpass.getuser())  # None if the scheduler is unreachable
            free_slots = 0 if queued is None else min(ready, length - queued)
            if free_slots > 0 and idle_count >= length + MAX_IDLE_JOBS:
                raise InputError(
                    f"{jobs_directory}: {idle_count} batch jobs ended without taking a calculation"
                )
            for _ in range(free_slots if max_jobs is None else min(free_slots, max_jobs - submitted_count)):
                if not _submit_batch_job(adapter, jobs_directory, calculators):
                    if not submitted_count:
                        raise InputError(
                            f"{jobs_directory}: the scheduler rejected {SCRIPT}; see its output above"
                        )
                    break  # it accepted the same script before, so this is a limit or an outage
                submitted_count, idle_count = submitted_count + 1, idle_count + 1
            with suppress(StopRequested), stop.allow_interruption():
                time.sleep(POLL_SECONDS if submitted_count != max_jobs else 0)
    return submitted_count


def _submit_batch_job(adapter: CommonAdapter, jobs_directory: Path, calculators: Sequence[str]) -> bool:
    launch_directory = jobs_directory / f"{datetime.now():%Y-%m-%d}" / f"{datetime.now():%H%M%S-%f}"
    launch_directory.mkdir(parents=True)
    worker = [sys.executable, "-P", "-m", "screening", "worker", "--dir", os.fspath(jobs_directory)]
    job = CommonAdapter.from_dict(adapter.to_dict())
    job.setdefault("job_name", "hullscan")
    # With exec, the wall time's signal reaches the worker even if the scheduler sends it only to the script.
    launch = shlex.join(worker + [f"--calculator={name}" for name in calculators])
    job["rocket_launch"] = launch if job.get("post_rocket") else f"exec {launch}"
    # FireWorks' templates leave this path unquoted.
    script = job.get_script_str(launch_directory)
    script = script.replace(f"cd {launch_directory}\n", f"cd {shlex.quote(str(launch_directory))}\n")
    (launch_directory / SCRIPT).write_text(script)
    with chdir(launch_directory):
        job_id = job.submit_to_queue(SCRIPT)
    if job_id:
        console.print(f"Submitted batch job {job_id} in {launch_directory}")
    return bool(job_id)
