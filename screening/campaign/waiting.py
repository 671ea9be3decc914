"""Wait for jobs, while keeping their workers alive and finding their lost runs."""

import time
from collections.abc import Callable, Sequence
from math import ceil

from dft.core.progress import create_progress_bar
from dft.processes.pool import ProcessPool
from dft.workflows import Queue

REFRESH_SECONDS = 30


def wait_for_jobs(
    queue: Queue,
    workers: ProcessPool,
    identifiers: Sequence[str],
    description: str,
    share: float = 1,
    on_progress: Callable[[], None] = lambda: None,
) -> None:
    """Return when `share` of the jobs has ended. Call `on_progress` at most every `REFRESH_SECONDS`."""
    distinct = list(dict.fromkeys(identifiers))
    if not queue.store.calculations.count_unfinished(distinct):
        return
    refresh_time, refreshed_count = time.monotonic(), 0
    with create_progress_bar() as bar:
        task = bar.add_task(description, total=len(distinct))
        while True:
            poll_time = time.monotonic()
            workers.check()
            queue.recover_runs()
            ended_count = len(distinct) - queue.store.calculations.count_unfinished(distinct)
            bar.update(task, completed=ended_count)
            if ended_count >= ceil(share * len(distinct)):
                return
            if ended_count > refreshed_count and poll_time > refresh_time + REFRESH_SECONDS:
                on_progress()
                refresh_time, refreshed_count = time.monotonic(), ended_count
            # A long queue is polled less often. The upper limit is for a poll that waited out an outage.
            time.sleep(min(max(0.2, 9 * (time.monotonic() - poll_time)), 5))
