"""The implementation of `hullscan train` and `hullscan evaluate`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from dft.core.errors import InputError
from dft.core.progress import console, create_progress_bar
from dft.core.scales import UNSTATED
from training.data.dataset import split_dataset
from training.model import Model
from training.networks.architecture import PRESETS, Architecture
from training.sources import ENERGIES, StructureDataset
from training.trainer import evaluation
from training.trainer.schedule import Schedule, get_default_schedule

if TYPE_CHECKING:
    from pathlib import Path

    from dft.core.crystal import Crystal


def train(
    data: StructureDataset[Crystal],
    start: Model | str = "compact",
    settings: Mapping[str, Any] | None = None,
    *,
    validation: float = 0.1,
    test: float = 0.1,
    by_composition: bool = True,
    hold_out: str | None = None,
    prototype: str | None = None,
    directory: Path | None = None,
    workers: int = 1,
) -> tuple[Model, list[dict[str, Any]]]:
    """Train a model, calibrate its σ and evaluate it.

    Args:
        data: Labelled structures, from `training.sources`.
        start: A preset's name, or a model to fine-tune at a tenth of the learning rate.
        settings: Values for fields of `Architecture` and `Schedule`.
        validation: The fraction of `data` that calibrates σ.
        test: The fraction that is only evaluated.
        by_composition: Keep the polymorphs of a composition in one set.
        hold_out: An element symbol. If given, its compounds are the test set.
        prototype: A prototype name to add to the model's `prototypes`.
        directory: If given, checkpoints are written there, and the same call resumes after a crash.
        workers: The number of data-parallel workers. More than one needs a running Ray cluster.

    Returns:
        The model, and the rows of `evaluate` for the held-out sets, with `set` as `validation` or `test`.

    Raises:
        InputError: A setting or a structure is invalid, the training set is empty, or training diverged.
    """
    architecture, schedule = resolve_settings(start, settings or {})
    if min(validation, test) < 0 or not validation + test < 1:
        raise InputError("the validation and test fractions must be at least 0, and together under 1")
    dataset = data.to_graph_dataset(merged=architecture.network != "elemnet")
    dataset = dataset[~np.isnan(dataset.values).all(axis=1)]
    training, *held_out = split_dataset(
        dataset, validation, test, by_composition=by_composition, hold_out=hold_out, seed=schedule.seed
    )
    if not len(training) or np.isnan(training.values).all(axis=0).any():
        raise InputError(f"{data.source}: after the split too few structures are left to train on")

    from training.trainer.fitting import (
        MIN_CALIBRATION_SIZE,
        calibrate_sigma,
        create_model,
        fit_model,
        retarget_model,
    )

    if isinstance(start, str):
        model = create_model(architecture, training, data.scale, schedule.seed)
    elif start.scale == data.scale and set(start.targets) == set(training.targets):
        model = start
    else:
        model = retarget_model(start, training, data.scale)
    if workers > 1:
        from training.trainer.distributed import fit_on_ray

        model = fit_on_ray(model, training, schedule, workers=workers, directory=directory)
    else:
        with create_progress_bar(transient=True) as bar:
            task = bar.add_task("epochs", total=schedule.epochs)

            def report_epoch(epoch: int, loss: float) -> None:
                bar.update(task, completed=epoch)
                console.print(f"epoch {epoch} of {schedule.epochs}: loss {loss:.3f}")

            model = fit_model(model, training, schedule, directory=directory, on_epoch=report_epoch)
    if len(held_out[0]) < MIN_CALIBRATION_SIZE:
        console.print(f"σ is not calibrated: that takes {MIN_CALIBRATION_SIZE} validation structures.")
    model = calibrate_sigma(model, held_out[0]).update_metadata(prototype, data.model_labelled)
    sets = zip(("validation", "test"), held_out, strict=True)
    return model, [
        {"set": name} | row for name, part in sets for row in evaluation.evaluate_model(model, part)
    ]


def resolve_settings(start: Model | str, settings: Mapping[str, Any]) -> tuple[Architecture, Schedule]:
    """The preset's or the model's architecture and its schedule, with `settings` applied."""
    if unknown := settings.keys() - Architecture.model_fields.keys() - Schedule.model_fields.keys():
        known = ", ".join([*Architecture.model_fields, *Schedule.model_fields])
        raise InputError(f"unknown setting {min(unknown)!r}: choose from {known}")
    if isinstance(start, Model):
        if fixed := settings.keys() & Architecture.model_fields.keys():
            raise InputError(f"{min(fixed)} cannot change when a model is fine-tuned")
        architecture = start.metadata.architecture
        return architecture, _apply_settings(get_default_schedule(architecture).for_fine_tuning(), settings)
    if start not in PRESETS:
        raise InputError(f"unknown preset {start!r}: choose from {', '.join(PRESETS)}")
    architecture = _apply_settings(PRESETS[start], settings)
    return architecture, _apply_settings(get_default_schedule(architecture), settings)


def _apply_settings[Settings: BaseModel](defaults: Settings, settings: Mapping[str, Any]) -> Settings:
    fields = {name: settings.get(name, value) for name, value in defaults}
    try:
        return defaults.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"setting {first_error['loc'][0]}={first_error['input']}: {first_error['msg']}"
        ) from None


def evaluate(model: Model, data: StructureDataset[Crystal]) -> list[dict[str, Any]]:
    """Compute a model's errors on labelled structures, including those with elements it was not trained on.

    Args:
        model: The model to evaluate.
        data: Labelled structures, from `training.sources`.

    Returns:
        One row per target: `target`, `structures`, `mae`, `rmse` and `mae_by_element` (in the target's unit),
        `coverage_90`, `polymorph_order` and `unseen_elements`.

    Raises:
        InputError: The model lacks one of the targets or has another energy scale, or a structure is invalid.
    """
    if unknown := [name for name in data.labels if name not in model.targets]:
        raise InputError(f"the model predicts {' and '.join(model.targets)}, not {unknown[0]}")
    if any(name in ENERGIES for name in data.labels) and data.scale != model.scale:
        if not data.scale.startswith(UNSTATED):
            model.check_scale(data.scale)
        console.print(f"{data.source} states no energy scale; the scores assume the model's, {model.scale}.")
    return evaluation.evaluate_model(
        model, data.to_graph_dataset(merged=model.metadata.architecture.network != "elemnet")
    )
