"""Fit a network to a dataset, from scratch or from another model's weights."""

import hashlib
import logging
import signal
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment

from dft.core.elements import NUMBERS
from dft.core.errors import InputError
from training.data.dataset import GraphDataset
from training.model import Model, ModelMetadata
from training.networks.architecture import Architecture
from training.networks.regressor import Regressor, load_matscholar_vectors
from training.trainer.checkpoints import Checkpoints
from training.trainer.evaluation import HALF_WIDTH_90
from training.trainer.learner import CudaLearner, Learner
from training.trainer.schedule import Schedule

MIN_CALIBRATION_SIZE = 50


def create_model(architecture: Architecture, dataset: GraphDataset, scale: str, seed: int = 0) -> Model:
    """Create an untrained model on the energy `scale`, normalised to the labels of `dataset`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        regressor = Regressor(architecture, len(dataset.targets))
    regressor.element_vectors[:] = load_matscholar_vectors()
    regressor.centre[:] = torch.as_tensor(np.nanmean(dataset.values, axis=0))
    target_std = np.nanstd(dataset.values, axis=0)
    regressor.spread[:] = torch.as_tensor(np.where(target_std > 0, target_std, 1))
    return Model(ModelMetadata(architecture=architecture, targets=dataset.targets, scale=scale), regressor)


def retarget_model(model: Model, dataset: GraphDataset, scale: str) -> Model:
    """Adapt a copy of `model` to the targets of `dataset` and to `scale`. Other outputs are dropped."""
    architecture = model.metadata.architecture
    regressor = Regressor(architecture, len(dataset.targets))
    # A new target starts from the first one's output, in its own units.
    rows = torch.tensor(
        [model.targets.index(name) if name in model.targets else 0 for name in dataset.targets]
    )
    weights = model.regressor.state_dict()
    for name in ("network.readout.output.weight", "network.readout.output.bias"):
        weights[name] = weights[name].unflatten(0, (-1, 2))[rows].flatten(0, 1)
    regressor.load_state_dict(
        weights | {name: weights[name][rows] for name in ("centre", "spread", "sigma_factor")}
    )
    metadata = model.metadata.model_copy(update={"targets": dataset.targets, "scale": scale})
    predicted = (
        Model(metadata, regressor).predict_graphs(dataset[np.arange(min(len(dataset), 2000))].graphs).mean
    )
    for column, name in enumerate(dataset.targets):
        labels = dataset.get_labels(name)
        std_ratio = (
            1.0 if name in model.targets else float(np.nanstd(labels) or 1) / float(regressor.spread[column])
        )
        offset = std_ratio * (predicted[name].mean() - float(regressor.centre[column]))
        regressor.centre[column] = float(np.nanmean(labels) - offset)
        regressor.spread[column] *= std_ratio
    return Model(metadata, regressor)


def fit_model(
    start: Model,
    dataset: GraphDataset,
    schedule: Schedule,
    *,
    directory: Path | None = None,
    on_epoch: Callable[[int, float], None] | None = None,
    **trainer_options: Any,
) -> Model:
    """Train a copy of a model.

    Args:
        start: The initial model, which is not modified.
        dataset: The training set. Graphs without a label for any of the model's targets are skipped.
        schedule: The optimiser's settings.
        directory: If given, each epoch writes a checkpoint there, from which the same call resumes.
        on_epoch: Called with the number of completed epochs and the last epoch's loss.
        **trainer_options: Arguments of Lightning's `Trainer`.

    Raises:
        InputError: No graph has a label, the loss diverged, or the checkpoint is corrupt.
    """
    dataset = dataset.with_targets(start.targets)
    if (unlabelled := np.isnan(dataset.values).all(axis=1)).any():
        dataset = dataset[~unlabelled]
    if not len(dataset):
        raise InputError(f"no structure has a label for {' or '.join(start.targets)}")
    data_digest = dataset.digest
    run_digest = _hash_strings(start.digest, data_digest, schedule.model_dump_json())
    checkpoints = Checkpoints(directory / f"{run_digest}.safetensors") if directory else None

    def finish_epoch(trainer: Trainer, learner: Learner) -> None:
        if not learner.epoch_loss.isfinite():
            raise InputError(
                f"training diverged in epoch {trainer.current_epoch + 1}: lower the learning rate"
            )
        if on_epoch:
            on_epoch(trainer.current_epoch + 1, float(learner.epoch_loss))

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    # By default, Lightning treats the other tasks of a SLURM or MPI job as data-parallel workers.
    options: dict[str, Any] = {"devices": 1, "plugins": [LightningEnvironment()], **trainer_options}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on data loaders and loggers
        trainer = Trainer(
            max_epochs=schedule.epochs,
            callbacks=[
                LambdaCallback(on_train_epoch_end=finish_epoch),
                *([checkpoints] if checkpoints else []),
            ],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        on_one_gpu = trainer.strategy.root_device.type == "cuda" and "strategy" not in options
        is_recordable = on_one_gpu and start.metadata.architecture.network != "elemnet"
        learner = (CudaLearner if is_recordable else Learner)(deepcopy(start.regressor), dataset, schedule)
        sigint_handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(learner)
        except SystemExit as system_exit:
            if not isinstance(system_exit.__context__, KeyboardInterrupt):
                raise
            # Lightning turns Ctrl-C into exit status 1, and ignores it from then on.
            signal.signal(signal.SIGINT, sigint_handler)
            raise KeyboardInterrupt from None
    changes = {
        "elements": tuple(sorted({*start.elements, *dataset.elements}, key=NUMBERS.__getitem__)),
        "data_digest": _hash_strings(start.metadata.data_digest, data_digest),
    }
    return Model(start.metadata.model_copy(update=changes), learner.regressor.to(start.device))


def calibrate_sigma(model: Model, held_out: GraphDataset) -> Model:
    """Return a copy with σ scaled so that the 90% interval covers 90% of `held_out`.

    A target with fewer than `MIN_CALIBRATION_SIZE` labels keeps its σ.
    """
    prediction, factors = model.predict_graphs(held_out.graphs), []
    for name in model.targets:
        ratios = np.abs(prediction.mean[name] - held_out.get_labels(name)) / prediction.sigma[name]
        has_enough_labels = np.isfinite(ratios).sum() >= MIN_CALIBRATION_SIZE
        factors.append(float(np.nanquantile(ratios, 0.9)) / HALF_WIDTH_90 if has_enough_labels else 1.0)
    return scale_sigma(model, factors)


def scale_sigma(model: Model, factors: float | list[float]) -> Model:
    """Return a copy with σ multiplied by one factor, or by one factor per target."""
    regressor = deepcopy(model.regressor)
    regressor.sigma_factor *= torch.tensor(factors, device=model.device)
    return Model(model.metadata, regressor)


def flatten_sigma(model: Model, exponent: float) -> Model:
    """Return a copy whose σ is proportional to σ to the power `exponent`. With 0 it is constant."""
    regressor = deepcopy(model.regressor)
    # The rows of the last layer alternate between a target's mean and its log σ.
    regressor.get_parameter("network.readout.output.weight").data[1::2] *= exponent
    return Model(model.metadata, regressor)


def _hash_strings(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
