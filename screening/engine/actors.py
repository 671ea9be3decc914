"""Ray actors, one a device. They get all they need from Ray's object store, so nodes share no directory."""

from __future__ import annotations

import ctypes
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError

from dft.core.progress import console
from screening.engine.workers import Task

MAX_ATTEMPTS = 4
MAX_TASKS_PER_ACTOR = 400  # in long runs an actor has grown by 2 MB a shard; a fresh one bounds that
_START_NOTICE_SECONDS = 60
_serials = count(1)  # a dead actor's name may not be free again yet
# Actors that wait for the next screen, by the connection that owns them.
_idle_actors: dict[str, list[Any]] = {}


class ScreeningActor:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self.device = "cuda" if ray.get_gpu_ids() else "cpu"
        self.task_count = 0

    def __repr__(self) -> str:
        return f"Screening on {self.device}"

    def load(self, create_context: Callable[..., Any]) -> None:
        self.context = create_context(device=self.device)

    def run_task(self, name: str, task: Task) -> Any:
        result = task(self.context)
        # glibc keeps the holes that a shard's arrays leave, unless it is asked to return them.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        self.task_count += 1
        print(f"finished {name} ({self.task_count} on this actor)", flush=True)  # shown in the dashboard
        return result


class ActorPool:
    """An actor that dies is replaced, and its one task goes to whichever is free next."""

    def __init__(
        self, create_context: Callable[..., Any], requested: int | None, max_count: int, keep: bool
    ) -> None:
        """With `keep` the actors stay for the next screen, which need not wait for torch to load again."""
        context = ray.get_runtime_context()
        # A worker's id alone repeats from one cluster to the next.
        self._keep, self._owner = keep, f"{context.get_node_id()} {context.get_worker_id()}"
        resources = ray.cluster_resources()
        self._gpus = int(resources.get("GPU", 0) >= 1)
        self._create_context = ray.put(create_context)
        self._idle: list[Any] = []
        self._busy: dict[ray.ObjectRef, tuple[Any, str | None]] = {}  # None: the actor is starting
        self._failed_starts = 0
        self._task_counts = Counter[Any]()
        self.count = max(
            1, min(requested or int(resources.get("GPU" if self._gpus else "CPU", 1)), max_count)
        )
        for _ in range(self.count):
            self._start_actor()

    def run(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Any]]:
        waiting, attempts, left = deque(tasks), Counter[str](), len(tasks)
        while left:
            self._dispatch_tasks(waiting, tasks)
            reference = self._wait_for_result()
            actor, name = self._busy.pop(reference)
            try:
                result = ray.get(reference)
            except (RayActorError, OutOfMemoryError, ObjectLostError) as error:  # the last: with its node
                self._replace_actor(actor, name, error)
                if name is not None:
                    attempts[name] += 1
                    if attempts[name] == MAX_ATTEMPTS:
                        raise RuntimeError(f"{MAX_ATTEMPTS} actors died on {name}") from error
                    waiting.appendleft(name)
                continue
            self._release_actor(actor)
            self._failed_starts = 0
            if name is not None:
                self._dispatch_tasks(waiting, tasks)  # before the caller processes the result
                left -= 1
                yield name, result

    def close(self) -> None:
        if self._keep:
            _idle_actors.setdefault(self._owner, []).extend(self._idle)
            self._idle.clear()
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)

    def _start_actor(self) -> None:
        if _idle_actors.get(self._owner):
            actor = _idle_actors[self._owner].pop()
        else:
            options = {"name": f"hullscan-screen-{next(_serials)}", "num_cpus": 1, "num_gpus": self._gpus}
            actor = ray.remote(ScreeningActor).options(**options).remote()
        self._busy[actor.load.remote(self._create_context)] = actor, None

    def _release_actor(self, actor: Any) -> None:
        self._task_counts[actor] += 1  # the first result only says that it has loaded
        if self._task_counts[actor] <= MAX_TASKS_PER_ACTOR:
            self._idle.append(actor)
        else:
            ray.kill(actor)
            self._start_actor()

    def _replace_actor(self, actor: Any, name: str | None, error: RayError) -> None:
        ray.kill(actor)
        self._failed_starts += name is None
        if self._failed_starts >= MAX_ATTEMPTS * self.count:
            raise RuntimeError(
                "the actors cannot start; is this hullscan installed on every node?"
            ) from error
        console.print(f"An actor died{f' on {name}' if name else ''}; starting another.")
        self._start_actor()

    def _dispatch_tasks(self, waiting: deque[str], tasks: Mapping[str, Task]) -> None:
        while waiting and self._idle:
            actor, name = self._idle.pop(), waiting.popleft()
            self._busy[actor.run_task.options(name=name).remote(name, tasks[name])] = actor, name

    def _wait_for_result(self) -> ray.ObjectRef:
        while not (ready := ray.wait(list(self._busy), timeout=_START_NOTICE_SECONDS)[0]):
            if all(name is None for _, name in self._busy.values()):
                console.print(f"Waiting for Ray to find a free {'GPU' if self._gpus else 'CPU'}.")
        return ready[0]
