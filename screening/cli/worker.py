"""`hullscan worker`."""

from pathlib import Path
from typing import Annotated

import typer

from screening.cli.options import DEFAULT_DIRECTORY, CampaignDirectory

app = typer.Typer()


@app.command("worker")
def start_worker(
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    calculator: Annotated[
        list[str] | None, typer.Option(help="Take only this calculator's jobs. May be repeated.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for new jobs when the queue is empty.")] = False,
    max_jobs: Annotated[int | None, typer.Option(min=0, help="Stop after this many (batch) jobs.")] = None,
    queue: Annotated[
        Path | None, typer.Option(help="A FireWorks queue adapter file: keep a SLURM or PBS queue filled.")
    ] = None,
    queue_length: Annotated[int, typer.Option(min=1, help="Maximum batch queue length.")] = 10,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="First queue the failed calculations again.")
    ] = False,
) -> None:
    """Run calculations from the queue, the most promising first."""
    from dft.core.progress import console
    from dft.store import open_store
    from dft.workflows import Queue
    from dft.workflows.attempt import WorkerContext
    from dft.workflows.batch import fill_batch_queue, read_adapter
    from dft.workflows.worker import run_worker

    names = calculator or []
    adapter = queue and read_adapter(queue)
    with open_store(directory, create=False) as store:
        if retry_failed:
            console.print(f"{Queue(store, directory).retry_failed()} failed calculations are waiting again")
        if adapter:
            count = fill_batch_queue(
                store, directory, adapter, queue_length, calculators=names, wait=wait, max_jobs=max_jobs
            )
            console.print(f"Submitted {count} batch jobs")
        else:
            count = run_worker(
                store, WorkerContext(directory.resolve()), calculators=names, wait=wait, max_jobs=max_jobs
            )
            console.print(f"Ran {count} jobs")
