"""Where tasks run: on threads of this process, or on Ray actors.

A task is a function of its worker's context, such as a `Scorer`, which `create_context(device=…)` returns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import Any, Protocol

import torch

Task = Callable[[Any], Any]

MAX_THREADS = 4  # beyond this they queue for Python's lock


class WorkerPool(Protocol):
    def run(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Any]]:
        """Each task's name and result, in the order in which they finish."""

    def close(self) -> None: ...


class ThreadPool:
    """Starts at once. Torch and the hull release Python's lock, so a few threads each keep a core busy."""

    def __init__(self, create_context: Callable[[], Any], count: int) -> None:
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(count):
            self._idle.put(create_context())
        self._torch_threads = torch.get_num_threads()
        # One core a task, as on an actor, so that sums round the same way on both.
        self._pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))

    def run(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Any]]:
        names = {self._pool.submit(self._run_task, task): name for name, task in tasks.items()}
        for future in as_completed(names):
            yield names.pop(future), future.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_threads)

    def _run_task(self, task: Task) -> Any:
        context = self._idle.get()
        try:
            return task(context)
        finally:
            self._idle.put(context)
