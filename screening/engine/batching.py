"""Feeds the network batches of a fixed shape, which a GPU can record once and replay."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from training.inference.cuda_graphs import record_cuda_graph
from training.inference.prototype_predictor import PrototypePredictor

Run = Callable[[Tensor], tuple[Tensor, Tensor]]


class BatchedPredictor:
    """The batch starts at what the model's and the graphs' sizes suggest, and halves when memory runs out."""

    def __init__(self, network: PrototypePredictor) -> None:
        self.network, self.rows = network, network.rows
        self._runs: dict[int, Run] = {}

    def __call__(self, numbers: Tensor, group_size: int = 1) -> tuple[Tensor, Tensor]:
        """Mean and σ, each (n, variants, targets). Each `group_size` rows in turn have one composition."""
        while len(numbers):
            try:
                return self._run_padded(numbers, group_size if group_size <= self.rows else 1)
            except torch.OutOfMemoryError:
                if self.rows == 1:
                    raise
                self.rows //= 2
                self._runs.clear()
        return self.network(numbers)

    def _run_padded(self, numbers: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
        rows = self.rows - self.rows % group_size
        # A CPU can afford a few shapes for the last batch, and cannot hide the work on its padding.
        step = group_size * max(1, rows // group_size // 4) if numbers.is_cpu else rows
        last = len(numbers) % rows
        padded = torch.cat([numbers, numbers[-1:].expand(min(-last % step, rows - last), -1)])
        if group_size not in self._runs:
            run = partial(self.network, rows=rows, group_size=group_size)
            self._runs[group_size] = _record_run(run, padded[:rows].clone()) if numbers.is_cuda else run
        mean, sigma = self._runs[group_size](padded)
        return mean[: len(numbers)], sigma[: len(numbers)]


def _record_run(run: Run, batch: Tensor) -> Run:
    """`run` for any whole number of batches of the shape of `batch`, each a replay of one CUDA graph."""
    replay_graph = record_cuda_graph(partial(run, batch))

    def replay(numbers: Tensor) -> tuple[Tensor, Tensor]:
        means, sigmas = [], []
        for chunk in numbers.split(len(batch)):
            batch.copy_(chunk)
            mean, sigma = replay_graph()
            means.append(mean.clone())
            sigmas.append(sigma.clone())
        return torch.cat(means), torch.cat(sigmas)

    return replay
