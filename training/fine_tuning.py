"""Fine-tune a model on a round's results in a few seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from dft.core.elements import NUMBERS
from dft.core.errors import InputError
from training.data.dataset import GraphDataset
from training.inference.threads import use_one_thread
from training.model import AnyStructure, Model, convert_structures
from training.trainer.fitting import fit_model, retarget_model
from training.trainer.schedule import get_default_schedule

TARGET_STEP_COUNT = 80
BATCH_SIZE = 64
MIN_EPOCHS, MAX_EPOCHS = 3, 12
MAX_REHEARSAL_SIZE = 2000
MAX_OUT_OF_DOMAIN_EPOCHS, OUT_OF_DOMAIN_LR_FACTOR = 40, 5  # the factor gives half of the full learning rate


def fine_tune(
    model: Model,
    crystals: Sequence[AnyStructure],
    targets: Mapping[str, ArrayLike],
    *,
    scale: str | None = None,
    prototype: str | None = None,
    out_of_domain: bool = False,
    epochs: int | None = None,
    seed: int = 0,
) -> Model:
    """Fine-tune a copy of a model at a tenth of the learning rate.

    Args:
        model: The initial model, which is not modified.
        crystals: n structures: pymatgen `Structure`s, ASE `Atoms` or `Crystal`s.
        targets: For each target n labels, NaN where missing. Energies are in eV/atom.
        scale: The labels' energy scale. Default: the model's. With another scale or a new target, the result
            predicts only `targets`.
        prototype: A prototype name to add to the model's `prototypes`.
        out_of_domain: The data is unlike the training data: use a higher learning rate and no rehearsal set.
        epochs: Default: as many as take a few seconds.
        seed: The seed of the batch order and the rehearsal set.

    Returns:
        The fine-tuned model.

    Raises:
        InputError: `crystals` is empty, a structure or a label is invalid, or training diverged.
    """
    if not len(crystals):
        raise InputError("fine-tuning needs at least one structure")
    dataset = GraphDataset.of(model.build_graphs(convert_structures(crystals)), targets)
    default_epochs = ceil(TARGET_STEP_COUNT * BATCH_SIZE / 2 / len(dataset))
    epochs = epochs or int(
        np.clip(default_epochs, MIN_EPOCHS, MAX_OUT_OF_DOMAIN_EPOCHS if out_of_domain else MAX_EPOCHS)
    )
    if scale not in (None, model.scale) or not set(dataset.targets) <= set(model.targets):
        model = retarget_model(model, dataset, scale or model.scale)
    elif not out_of_domain:
        rehearsal = build_rehearsal_set(model, dataset, seed)
        dataset = GraphDataset.join([dataset, rehearsal.scale_weights(len(dataset) / len(rehearsal))])
    changes = {"epochs": epochs, "batch_size": BATCH_SIZE, "seed": seed}
    schedule = get_default_schedule(model.metadata.architecture).for_fine_tuning().model_copy(update=changes)
    if out_of_domain:
        schedule = schedule.model_copy(
            update={"learning_rate": OUT_OF_DOMAIN_LR_FACTOR * schedule.learning_rate}
        )
    with use_one_thread():
        return fit_model(model, dataset, schedule).update_metadata(prototype)


def build_rehearsal_set(model: Model, dataset: GraphDataset, seed: int) -> GraphDataset:
    """Sample graphs of `dataset`, replace most elements at random, and label them with `model`.

    Training on these too limits the drift of predictions for the rest of the periodic table.
    """
    random = np.random.default_rng(seed)
    graphs = dataset.graphs.take(
        random.integers(len(dataset), size=min(MAX_REHEARSAL_SIZE, MAX_EPOCHS * len(dataset)))
    )
    known_numbers = np.array([NUMBERS[symbol] for symbol in model.elements])
    swapped = (random.random(len(graphs.numbers)) < 0.6) | ~np.isin(graphs.numbers, known_numbers)
    graphs = replace(
        graphs, numbers=np.where(swapped, random.choice(known_numbers, len(swapped)), graphs.numbers)
    )
    return GraphDataset.of(graphs, model.predict_graphs(graphs).mean)
