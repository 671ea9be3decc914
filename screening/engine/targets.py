"""The model and the hull that score a compound, and which of the model's outputs they use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dft.core.elements import SYMBOLS
from dft.core.errors import InputError
from dft.core.progress import console

if TYPE_CHECKING:
    from dft.hull import Hull, Reference
    from training.model import Model

TARGET_NOTES = {
    "e_form": "Hull distances are predicted formation energies less the reference hull, in eV/atom.",
    "e_above_hull": "Hull distances are the model's direct output, in eV/atom; no reference hull was used.",
}


def load_optional_reference(path: Path | str | None, is_required: bool = False) -> Reference | None:
    """Without `path` nothing is downloaded, unless `is_required`: the model's own hull distance serves."""
    if path is None and not is_required:
        return None
    from dft.hull import load_reference

    return load_reference(path)


def choose_target(model: Model, hull: Hull | None, numbers: np.ndarray) -> str:
    """The output that hull distances come from. Refuses a model or hull that lacks these elements."""
    model.check_elements(numbers)
    if hull is None or "e_form" not in model.targets:
        if "e_above_hull" not in model.targets:
            raise InputError("this model does not predict hull distances, so it needs --reference")
        return "e_above_hull"
    model.check_scale(hull.scale)
    if missing := [SYMBOLS[number] for number in np.unique(numbers) if SYMBOLS[number] not in hull.elements]:
        raise InputError(f"the reference has no phase of pure {', '.join(missing)}")
    return "e_form"


def warn_of_unfamiliar_prototype(model: Model, name: str) -> None:
    """Say on standard error if `model` has no training data for the prototype `name`."""
    if name not in model.prototypes:
        console.print(f"The model has no training data for {name}: treat its predictions as a guess.")
