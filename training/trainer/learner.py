"""The training step and the batch sampling, as Lightning modules."""

from collections.abc import Callable
from math import ceil, sqrt

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from training.data.dataset import GraphDataset
from training.graphs.batch import MIN_FUSED_EDGES, Batch
from training.graphs.resident import BatchShape, ResidentGraphs
from training.inference.cuda_graphs import record_cuda_graph
from training.networks.regressor import Regressor, has_half_precision
from training.trainer.muon import Muon
from training.trainer.schedule import Schedule

MAX_GRADIENT_NORM = 1.0


def compute_robust_loss(mean: Tensor, log_sigma: Tensor, values: Tensor) -> Tensor:
    """The negative log-likelihood of a Laplace distribution, averaged over the labels that are not NaN."""
    has_label = ~values.isnan()
    losses = sqrt(2) * (values.nan_to_num() - mean).abs() * (-log_sigma).exp() + log_sigma
    return (losses * has_label).sum() / has_label.sum().clamp(min=1)


class Learner(LightningModule):
    """Trains `regressor` in place on `dataset`, on any device and with any number of workers."""

    def __init__(self, regressor: Regressor, dataset: GraphDataset, schedule: Schedule) -> None:
        super().__init__()
        self.regressor, self.dataset, self.schedule = regressor.train(), dataset, schedule
        self.automatic_optimization = False  # there may be two optimisers
        self.samples_per_epoch = max(1, round(dataset.sample_weights.sum()))
        self.batch_count = ceil(self.samples_per_epoch / schedule.batch_size)
        self.fused = (
            schedule.epochs * (dataset.sample_weights @ dataset.graphs.edge_counts) >= MIN_FUSED_EDGES
        )
        self.epoch_loss = torch.zeros(())

    @property
    def uses_bfloat16(self) -> bool:
        """By default only on a CPU that has it: on a GPU, TensorFloat-32 is as fast and more precise."""
        if self.schedule.half is not None:
            return self.schedule.half
        return self.device.type == "cpu" and has_half_precision(self.device)

    def train_dataloader(self) -> range:
        return range(self.batch_count)

    def on_train_epoch_start(self) -> None:
        """The order depends on the seed and the epoch alone, so resumed runs and all workers agree on it."""
        random = np.random.default_rng([self.schedule.seed, self.current_epoch])
        order = random.permutation(len(self.dataset))
        cumulative_weights = np.cumsum(self.dataset.sample_weights[order])
        positions = np.arange(self.samples_per_epoch) + random.random()  # systematic resampling
        thresholds = positions * cumulative_weights[-1] / self.samples_per_epoch
        self.order = random.permutation(order[np.searchsorted(cumulative_weights, thresholds)])
        self.epoch_loss = torch.zeros((), device=self.device)

    def training_step(self, step: int) -> None:
        progress = (self.current_epoch + (step + 0.5) / self.batch_count) / self.schedule.epochs
        learning_rate = self.schedule.learning_rate * self.schedule.get_lr_factor(progress)
        self.epoch_loss += self.run_step(step, learning_rate) / self.batch_count

    def run_step(self, step: int, learning_rate: float) -> Tensor:
        """Train on the epoch's batch number `step`, and return its loss."""
        start, stop = (index * self.samples_per_epoch // self.batch_count for index in (step, step + 1))
        indices = self.order[start:stop]
        worker_count = self.trainer.world_size
        indices = np.resize(indices, max(worker_count, len(indices)))
        dataset = self.dataset[indices[self.global_rank :: worker_count]]
        batch = Batch.from_graphs(dataset.graphs, self.device, fused=self.fused)
        loss = self.compute_loss(batch, torch.as_tensor(dataset.values, device=self.device))
        self.manual_backward(loss)
        for optimizer in self.trainer.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
        self.update_weights()
        return loss.detach()

    def compute_loss(self, batch: Batch, values: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.uses_bfloat16, cache_enabled=False):
            mean, log_sigma = self.regressor(batch)
        return compute_robust_loss(mean, log_sigma, values)

    def update_weights(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.trainer.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        decay = self.schedule.weight_decay
        if self.schedule.optimizer == "adamw":
            return [torch.optim.AdamW(self.parameters(), weight_decay=decay, fused=True)]
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for parameter in self.parameters():
            (matrices if parameter.ndim == 2 and min(parameter.shape) >= 8 else others).append(parameter)
        return [
            Muon(matrices, weight_decay=decay, half=self.uses_bfloat16 or self.device.type == "cuda"),
            torch.optim.AdamW(others, weight_decay=0, fused=True),
        ]


class CudaLearner(Learner):
    """For one GPU. The dataset stays on the device, and a step is one replay of a CUDA graph.

    Building a batch on the host and launching its kernels one by one takes far longer than the GPU's work.
    """

    def on_train_start(self) -> None:
        self.graphs = ResidentGraphs(self.dataset.graphs, self.device)
        self.values = torch.tensor(self.dataset.values, device=self.device)
        self.indices = torch.zeros(
            ceil(self.samples_per_epoch / self.batch_count), dtype=torch.int64, device=self.device
        )
        self.learning_rate = torch.zeros((), device=self.device)
        for optimizer in self.trainer.optimizers:
            optimizer.param_groups[0].update(lr=self.learning_rate, capturable=True)
        self.shape: BatchShape | None = None
        self.replay_step: Callable[[], Tensor] | None = None

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        batches = np.resize(self.order, (self.batch_count, len(self.indices)))
        self.batch_indices = torch.tensor(batches, device=self.device)
        if (shape := self.graphs.compute_shape(batches, self.shape)) != self.shape:
            self.shape, self.replay_step = shape, None

    def run_step(self, step: int, learning_rate: float) -> Tensor:
        self.indices.copy_(self.batch_indices[step])
        if self.replay_step is None:
            self.learning_rate.zero_()  # recording runs the step once, which must not move the weights
            self.replay_step = record_cuda_graph(self._train_on_indices)
        self.learning_rate.fill_(learning_rate)
        return self.replay_step()

    def _train_on_indices(self) -> Tensor:
        assert self.shape is not None
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")  # TensorFloat-32
        try:
            batch = self.graphs.build_batch(self.indices, self.shape)
            loss = self.compute_loss(batch, self.values[self.indices])
            loss.backward()
            self.update_weights()
        finally:
            torch.set_float32_matmul_precision(precision)
        return loss.detach()
