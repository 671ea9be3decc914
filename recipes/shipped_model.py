"""Rebuild the shipped model: train, label the model's own best picks with Nequix-OAM, and train again.

Every stage keeps its result in WORK or in `--labels`, so a run that was stopped continues. The picks that the
shipped model learnt from are in `recipes/labels`; if they exist, only the training runs.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from dft.core.entry import MP2020
from dft.core.files import write_atomically
from recipes.labelling import Labeller
from recipes.perovskite_examples import LABEL_DIRECTORY, SITE_GRAPHS, SPACE, label_perovskites
from recipes.pretraining import show_epoch
from recipes.splits import VALIDATION, split_systems
from recipes.training_mixture import Sources, build_mixture, load_sources
from screening.engine.screen import screen
from training.model import SHIPPED, Model
from training.networks.architecture import PRESETS
from training.trainer.evaluation import HALF_WIDTH_90
from training.trainer.fitting import create_model, fit_model, scale_sigma
from training.trainer.schedule import Schedule

# By round. The model of each but the last picks new compounds to label.
SCHEDULES = (
    Schedule(epochs=10, batch_size=512, learning_rate=5e-3),
    Schedule(epochs=2, batch_size=512, learning_rate=8e-4, seed=1),
)
CUTOFF = 0.2  # eV/atom, the default of a screen
PICK_CUTOFF, PICK_COUNT = 0.3, 2500  # eV/atom; for each output of the model


def label_picks(sources: Sources, model: Model, round_number: int) -> None:
    path = sources.labels / f"perovskites-picked-{round_number}.parquet"
    if not path.exists():
        picks = pick_perovskites(sources, model)
        with Labeller(sources.data) as labeller, write_atomically(path) as temporary:
            pq.write_table(label_perovskites(labeller, picks), temporary, compression="zstd")


def pick_perovskites(sources: Sources, model: Model) -> np.ndarray:
    """Atomic numbers of the unlabelled compounds that either output of `model` is most optimistic about."""
    labelled, picks = SPACE.index(sources.load_perovskites().numbers), []
    for hull in (sources.hull, None):
        table = screen(SPACE, model, hull, cutoff=PICK_CUTOFF).table
        optimistic = table["e_above_hull"].to_numpy() - 2 * table["sigma"].to_numpy()
        indices = table["index"].to_numpy()[np.argsort(optimistic)]
        picks.append(indices[~np.isin(indices, labelled)][:PICK_COUNT])
    return SPACE.numbers(np.union1d(*picks)).astype(np.int64)


def train_round(sources: Sources, start: Model | None, round_number: int, work: Path) -> Model:
    path = work / f"round-{round_number}.safetensors"
    if not path.exists():
        schedule = SCHEDULES[round_number - 1]
        dataset = build_mixture(sources, schedule.seed)
        start = start or create_model(PRESETS["compact"], dataset, MP2020)
        fit_model(start, dataset, schedule, directory=work / "checkpoints", on_epoch=show_epoch).save(path)
    return Model.load(path, "cuda" if torch.cuda.is_available() else "cpu")


def calibrate_on_shortlist(sources: Sources, model: Model) -> Model:
    """Scale σ so that the 90% interval holds for the validation compounds that pass the cutoff.

    Selection favours errors, so a calibration on random compounds would not hold for a screen's list.
    """
    labels = sources.load_perovskites()
    labels = labels[(split_systems(labels.numbers) == VALIDATION) & (SPACE.index(labels.numbers) >= 0)]
    prediction, factors = model.predict_decorations(SITE_GRAPHS, labels.numbers), []
    for target in model.targets:
        lowest = np.arange(len(labels)), prediction.mean[target].argmin(axis=1)
        errors = prediction.mean[target][lowest] - getattr(labels, target)
        ratios = (np.abs(errors) / prediction.sigma[target][lowest])[labels.e_above_hull + errors <= CUTOFF]
        factors.append(float(np.quantile(ratios, 0.9)) / HALF_WIDTH_90)
    model = scale_sigma(model, factors)
    return model.update_metadata(SPACE.name, model_labelled=True).update_metadata("ABX3")


def rebuild_model(sources: Sources, work: Path) -> Model:
    model = train_round(sources, None, 1, work)
    for round_number in range(1, len(SCHEDULES)):
        label_picks(sources, model, round_number)
        model = train_round(sources, model, round_number + 1, work)
    return calibrate_on_shortlist(sources, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the data sets")
    parser.add_argument("work", type=Path)
    parser.add_argument("--labels", type=Path, default=LABEL_DIRECTORY)
    options = parser.parse_args()
    rebuild_model(load_sources(options.data, options.work, options.labels), options.work).save(SHIPPED)
