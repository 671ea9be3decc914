"""The state of a run after each epoch. Lightning's own checkpoints are pickles; these are safetensors."""

from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from dft.core.errors import InputError
from dft.core.files import write_atomically

FORMAT = 1


class Checkpoints(Callback):
    """Saves to `path` after each epoch, and resumes from it. Its name is a digest of the run's inputs."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        tensors = {f"weights/{name}": tensor for name, tensor in module.state_dict().items()}
        for optimizer_index, optimizer in enumerate(trainer.optimizers):
            for parameter, state in optimizer.state_dict()["state"].items():
                tensors |= {
                    f"optimizer/{optimizer_index}/{parameter}/{name}": value for name, value in state.items()
                }
        with write_atomically(self.path) as temporary:
            tensors["epochs"] = torch.tensor(trainer.current_epoch + 1)
            save_file(tensors, temporary, {"format": str(FORMAT)})

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.path.exists():
            return
        try:
            tensors = load_file(self.path)
        except SafetensorError:
            raise InputError(f"{self.path}: checkpoint is corrupt; delete it to restart") from None
        epoch_count = int(tensors.pop("epochs"))
        weights, states = {}, [optimizer.state_dict() for optimizer in trainer.optimizers]
        for key, tensor in tensors.items():
            kind, *key_parts = key.split("/")
            if kind == "weights":
                weights[key_parts[0]] = tensor
            else:
                states[int(key_parts[0])]["state"].setdefault(int(key_parts[1]), {})[key_parts[2]] = tensor
        module.load_state_dict(weights)
        for optimizer, state in zip(trainer.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        progress: Any = trainer.fit_loop.epoch_progress.current
        progress.ready = progress.started = progress.processed = progress.completed = epoch_count
