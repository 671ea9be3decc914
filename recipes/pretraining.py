"""Pre-train the compact network on the Materials Project's structures."""

from pathlib import Path

import numpy as np

from dft.core.entry import MP2020
from dft.core.progress import console
from recipes.public_data import load_materials_project
from training.data.dataset import GraphDataset
from training.model import Model
from training.networks.architecture import PRESETS
from training.trainer.fitting import calibrate_sigma, create_model, fit_model
from training.trainer.schedule import Schedule

SCHEDULE = Schedule(epochs=32, batch_size=192, learning_rate=5e-3)
# Larger graphs are shown less often, so that none takes more of the time than one of this many edges.
EDGES_AN_EPOCH = 60


def weight_by_cost(examples: GraphDataset) -> GraphDataset:
    return examples.scale_weights(np.minimum(1, EDGES_AN_EPOCH / examples.graphs.edge_counts))


def show_epoch(epoch: int, loss: float) -> None:
    console.print(f"epoch {epoch}: loss {loss:.3f}")


def pretrain_model(data: Path, work: Path) -> Model:
    """Trained once, and then read from the directory `work`."""
    path = work / "pretrained.safetensors"
    if not path.exists():
        sets = load_materials_project(data, work)
        start = create_model(PRESETS["compact"], sets["training"], MP2020)
        model = fit_model(
            start,
            weight_by_cost(sets["training"]),
            SCHEDULE,
            directory=work / "pretraining",
            on_epoch=show_epoch,
        )
        calibrate_sigma(model, sets["validation"]).save(path)
    return Model.load(path)
