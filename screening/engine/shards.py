"""Work is done a shard at a time, and finished shards are kept so that a crash costs little."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.progress import Progress

from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.core.progress import create_progress_bar
from screening.cluster.resources import count_allocated_cpus, count_allocated_gpus
from screening.engine.table import Columns, read_column, to_table
from screening.engine.workers import MAX_THREADS, Task, ThreadPool, WorkerPool

FORMAT = 1
_FILTER_VERSION = 2  # of the filter, whose stored weights mean nothing to another
_WHOLE_SYSTEMS = 720  # a multiple of this rarely splits the orderings of one composition


def split_space(size: int, largest: int = 2**16) -> list[tuple[int, int]]:
    """The shards of a space. They do not depend on the workers, so neither does any result."""
    step = _WHOLE_SYSTEMS * (min(max(size // 64, 5000), largest) // _WHOLE_SYSTEMS)
    return [(start, min(start + step, size)) for start in range(0, size, step)]


class ShardRunner:
    """Runs tasks, but for those whose results an earlier run with the same `inputs` left in `directory`."""

    def __init__(
        self,
        directory: Path | None,
        inputs: tuple[Any, ...],
        workers: Callable[[], WorkerPool],
        bar: Progress | None = None,
    ) -> None:
        key = hashlib.sha256(repr((FORMAT, _FILTER_VERSION, *inputs)).encode()).hexdigest()[:16]
        self.directory = directory and Path(directory) / key
        self.resumed = 0
        self._workers = workers  # called only if something is left to do
        self._bar = bar or Progress(disable=True)
        self._line = self._bar.add_task("", visible=False)

    def run(self, tasks: Mapping[str, Task], description: str) -> dict[str, Columns]:
        """As `run_tables`, for tasks that return `Columns`."""
        return {
            name: {column: read_column(table[column]) for column in table.column_names}
            for name, table in self.run_tables(tasks, description).items()
        }

    def run_tables(self, tasks: Mapping[str, Task], description: str) -> dict[str, pa.Table]:
        """Return each task's table, in the tasks' order."""
        done = {name: table for name in tasks if (table := self._read_shard(name)) is not None}
        self.resumed += len(done)
        self._bar.reset(
            self._line, total=len(tasks), completed=len(done), description=description, visible=True
        )
        if left := {name: task for name, task in tasks.items() if name not in done}:
            for name, result in self._workers().run(left):
                done[name] = result if isinstance(result, pa.Table) else to_table(result)
                self._write_shard(name, done[name])
                self._bar.advance(self._line)
        return {name: done[name] for name in tasks}

    def _read_shard(self, name: str) -> pa.Table | None:
        if self.directory is None:
            return None
        try:
            with pq.ParquetFile(self._get_path(name), page_checksum_verification=True) as file:
                return file.read(use_threads=False)
        except (OSError, pa.ArrowInvalid):  # not there, or cut short by a power failure
            return None

    def _write_shard(self, name: str, table: pa.Table) -> None:
        if self.directory is not None:
            with write_atomically(self._get_path(name)) as temporary:
                pq.write_table(table, temporary, use_dictionary=False, write_page_checksum=True)

    def _get_path(self, name: str) -> Path:
        assert self.directory is not None
        return self.directory / f"{name.replace(' ', '-')}.parquet"


@contextmanager
def open_shard_runner(
    directory: Path | None,
    inputs: tuple[Any, ...],
    create_context: Callable[..., Any],
    shard_count: int,
    *,
    actors: int | None = None,
    keep_actors: bool = False,
    progress: bool = False,
) -> Iterator[ShardRunner]:
    """Yield a runner whose workers start with its first task and end with the block."""
    with ExitStack() as stack:

        @cache
        def get_workers() -> WorkerPool:
            worker_pool = _start_workers(create_context, actors, keep_actors, shard_count)
            stack.callback(worker_pool.close)
            return worker_pool

        bar = stack.enter_context(create_progress_bar()) if progress else None
        yield ShardRunner(directory, inputs, get_workers, bar)


def _start_workers(
    create_context: Callable[..., Any], actors: int | None, keep_actors: bool, max_count: int
) -> WorkerPool:
    """Start at most `max_count` workers: actors if Ray is connected and `actors` is not 0, else threads."""
    if actors != 0 and "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from screening.engine.actors import ActorPool

        return ActorPool(create_context, actors, max_count, keep_actors)
    if actors:
        raise InputError("actors need Ray: make the call inside `with ray_cluster():`")
    if count_allocated_gpus():
        return ThreadPool(partial(create_context, device="cuda"), 1)
    return ThreadPool(create_context, min(count_allocated_cpus(), MAX_THREADS, max_count))
