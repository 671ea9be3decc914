"""Rank a space: the engine's two entry points, `screen` and `score`."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dft.core.errors import InputError
from screening.engine.audit import Audit
from screening.engine.distillation import distil_filter
from screening.engine.passes import run_exact_pass, run_filtered_pass
from screening.engine.scorer import Scorer, to_host
from screening.engine.shards import open_shard_runner, split_space
from screening.engine.table import build_result_table
from screening.engine.targets import choose_target
from screening.spaces import PrototypeSpace
from training.inference.threads import use_one_thread
from training.model import Model

if TYPE_CHECKING:
    from dft.hull import Hull

# Graphs through the full network. Below this, fitting a filter takes about as long as it saves.
FILTER_FROM = 1_500_000
_FILTERED_SHARE = 0.04  # of the exact run's work
_FILTER_UP_TO = 1.0  # eV/atom; a higher cutoff leaves little to discard


@dataclass(frozen=True)
class ScreeningResult:
    table: pa.Table  # lowest first
    screened: int
    passed: int  # at or under the cutoff; more than the table's rows only with `top`
    target: str  # the model's output that was used: e_form (less the hull's energy) or e_above_hull
    resumed: int  # shards that an earlier run had finished
    seconds: float
    audit: Audit | None  # None if no filter was used

    @property
    def recall(self) -> float:
        """The estimated share of the exact list that was found."""
        return self.audit.recall if self.audit else 1.0


def screen(
    space: PrototypeSpace,
    model: Model,
    hull: Hull | None = None,
    *,
    cutoff: float = 0.2,
    exact: bool = False,
    top: int | None = None,
    directory: Path | None = None,
    actors: int | None = None,
    keep_actors: bool = False,
    progress: bool = False,
) -> ScreeningResult:
    """Find the compounds of a space whose predicted hull distance is at most `cutoff`.

    If this process is connected to Ray, actors do the work; if it is not, threads do.

    Args:
        space: From `build_space`.
        model: The network.
        hull: The competing phases. Without them the distance is the model's direct output.
        cutoff: In eV/atom; `inf` keeps all.
        exact: Score every compound with the full network, however large the space.
        top: Keep only so many of the lowest.
        directory: Finished shards are kept there, and used again by the same call.
        actors: The number of Ray actors; by default one a GPU, or else one a CPU. 0 uses threads.
        keep_actors: Let the actors keep their devices until the next screen.
        progress: Show a progress bar on standard error.

    Returns:
        Its `table` is a pyarrow table with one row a compound, lowest first.

    Raises:
        InputError: The model or the hull lacks an element, or they are on different energy scales.
    """
    started = time.perf_counter()
    target = check_request(space, model, hull, cutoff)
    hull = hull if target == "e_form" else None
    with open_shard_runner(
        directory,
        (space.digest, model.digest, None if hull is None else hull.version, float(cutoff)),
        partial(Scorer, space, model, hull),
        len(split_space(space.size)),
        actors=actors,
        keep_actors=keep_actors,
        progress=progress,
    ) as shards:
        if exact or not uses_filter(space, cutoff):
            finds, audit = run_exact_pass(space, cutoff, shards), None
        else:
            finds, audit = run_filtered_pass(space, cutoff, shards, distil_filter(space, cutoff, shards))
    order = np.lexsort((finds["index"], finds["e_above_hull"]))
    table = build_result_table(space, {name: column[order[:top]] for name, column in finds.items()})
    return ScreeningResult(
        table, space.size, len(order), target, shards.resumed, time.perf_counter() - started, audit
    )


def score_candidates(space: PrototypeSpace, model: Model, hull: Hull | None, indices: ArrayLike) -> pa.Table:
    """The columns of `screen` for these candidates, in their order, computed in this process."""
    requested = np.array(indices, dtype=np.int64, ndmin=1)
    with use_one_thread():
        scorer = Scorer(space, model, hull, expected=len(requested))
        return build_result_table(space, to_host(scorer.score(scorer.load_indices(requested))))


def check_request(space: PrototypeSpace, model: Model, hull: Hull | None, cutoff: float) -> str:
    """Refuse what cannot be screened. Returns the model's output that will be used."""
    if math.isnan(cutoff):
        raise InputError("the cutoff is not a number")
    return choose_target(model, hull, space.atomic_numbers)


def uses_filter(space: PrototypeSpace, cutoff: float) -> bool:
    return space.size * len(space.variants) >= FILTER_FROM and cutoff <= _FILTER_UP_TO


def estimate_work(space: PrototypeSpace, exact: bool) -> float:
    """Estimate the number of graphs that go through the full network."""
    return space.size * len(space.variants) * (1 if exact else _FILTERED_SHARE)
