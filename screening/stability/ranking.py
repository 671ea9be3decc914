"""Rank a space, mark its known compounds, and optionally relax all that pass the cutoff."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dft.core.progress import console
from screening.engine.screen import ScreeningResult, check_request, screen
from screening.engine.shards import FORMAT
from screening.engine.table import build_column, build_string_column, read_column
from screening.engine.targets import TARGET_NOTES, warn_of_unfamiliar_prototype
from screening.spaces import PrototypeSpace
from training.model import Model

if TYPE_CHECKING:
    from dft.hull import Reference
    from screening.stability.compounds import StabilityEvaluator


def rank_space(
    space: PrototypeSpace,
    model: Model,
    reference: Reference | None,
    evaluator: StabilityEvaluator | None = None,
    *,
    cutoff: float = 0.2,
    exact: bool = False,
    top: int | None = None,
    **options: Any,
) -> ScreeningResult:
    """Screen a space, and add the column `known_id`.

    Args:
        space: From `build_space`.
        model: The network.
        reference: The known phases. Without them, the network's direct output is used.
        evaluator: Relaxes the compounds that pass. The table then has its columns, `predicted` is the
            network's hull distance, `c_over_a` is that of the relaxed cell, and the relaxed distance sorts.
        cutoff: As for `screen`, like `exact` and `top`. All three apply before the relaxation.
        **options: `directory`, `actors`, `keep_actors` and `progress`, for the screen and the relaxation.

    Raises:
        InputError: As for `screen`.
    """
    result = screen(
        space, model, reference.hull if reference else None, cutoff=cutoff, exact=exact, top=top, **options
    )
    table = result.table
    if evaluator is None:
        ids = (
            reference.find_known_phases(table["formula"].to_pylist()).ids
            if reference
            else [None] * len(table)
        )
        return replace(result, table=table.append_column("known_id", build_string_column(ids)))
    numbers = space.numbers(read_column(table["index"]))
    relaxed = evaluator.with_options(**options).evaluate_decorations(space.prototype, numbers)
    columns = {name: table[name] for name in ("index", "formula", *space.sites)} | {
        "c_over_a": _measure_ratios(space, relaxed),
        "variant": table["variant"],
        "e_above_hull": relaxed["e_above_hull"],
        "predicted": table["e_above_hull"],
        "sigma": table["sigma"],
    }
    columns |= {name: relaxed[name] for name in relaxed.column_names}
    order = np.argsort(read_column(relaxed["e_above_hull"]), kind="stable")  # failures come last
    return replace(result, table=pa.table(columns).take(build_column(order)))


def announce_screen(space: PrototypeSpace, model: Model, reference: Reference | None, cutoff: float) -> None:
    """Print what `rank_space` will do, on standard error, or raise its `InputError` early."""
    target = check_request(space, model, reference.hull if reference else None, cutoff)
    console.print(f"{space.name}: {space.size:,} compounds on the sites {space.prototype.legend}.")
    console.print(TARGET_NOTES[target])
    warn_of_unfamiliar_prototype(model, space.name)


def describe_ranking(
    space: PrototypeSpace,
    model: Model,
    reference: Reference | None,
    evaluator: StabilityEvaluator | None,
    cutoff: float,
    result: ScreeningResult,
) -> dict[str, Any]:
    """Return the metadata of a ranking's file, for the arguments and the result of `rank_space`."""
    uses_hull = result.target == "e_form" or evaluator is not None
    return {
        "format": FORMAT,
        "prototype": space.name,
        "prototype_cell": space.prototype.to_document(),
        "space": space.digest,
        "model": model.digest,
        "potential": evaluator and evaluator.potential.identity(),
        "hull": reference.hull.version if reference and uses_hull else None,
        "target": result.target,
        "cutoff": cutoff if math.isfinite(cutoff) else None,
        "screened": result.screened,
        "recall": result.recall,
        "recall_error": result.audit.error if result.audit else 0.0,
    }


def _measure_ratios(space: PrototypeSpace, relaxed: pa.Table) -> pa.Array:
    """The c/a of each relaxed conventional cell; null where the relaxation failed."""
    has_cell = np.array(relaxed["converged"].to_pylist(), dtype=bool)
    values = pa.chunked_array([chunk.flatten() for chunk in relaxed["lattice"].chunks], pa.float64())
    ratios = np.zeros(len(relaxed))
    ratios[has_cell] = space.prototype.measure_ratios(read_column(values).reshape(-1, 3, 3))
    return build_column(ratios, has_cell)
