"""The two ways through a space: every candidate, or those that a filter admits."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from screening.engine.audit import Audit, compute_entry_margins, compute_min_probability, widen_margin
from screening.engine.distillation import DistilledFilter
from screening.engine.filter import Filter
from screening.engine.scorer import Scorer, concatenate_columns, select_under_cutoff, to_host
from screening.engine.shards import ShardRunner, split_space
from screening.engine.table import Columns
from screening.engine.workers import Task
from screening.spaces import PrototypeSpace

_FILTERED_SHARD = 2**18


def run_exact_pass(space: PrototypeSpace, cutoff: float, shards: ShardRunner) -> Columns:
    ranges = split_space(space.size)
    tasks = {
        f"shard {n} of {len(ranges)}": partial(_score_exact_shard, *span, cutoff)
        for n, span in enumerate(ranges, 1)
    }
    return concatenate_columns(shards.run(tasks, "Screening").values())


def run_filtered_pass(
    space: PrototypeSpace, cutoff: float, shards: ShardRunner, distilled: DistilledFilter
) -> tuple[Columns, Audit]:
    """Pass over the space with a wider margin until the audit is satisfied."""
    known, floor = distilled.samples["index"], compute_min_probability(space.size)
    found = select_under_cutoff(
        distilled.samples | {"height": np.full(len(known), -np.inf, dtype=np.float32)}, cutoff
    )
    del found["hull"]
    ranges = split_space(space.size, _FILTERED_SHARD)
    margins: tuple[float | None, float] = None, distilled.margin
    scored = len(known)
    while True:
        tasks: dict[str, Task] = {}
        for number, span in enumerate(ranges, 1):
            skipped = known[slice(*np.searchsorted(known, span))]
            task = partial(_score_filtered_shard, *span, cutoff, distilled.weights, margins, skipped)
            tasks[f"shard {number} of {len(ranges)} to margin {margins[1]:g}"] = task
        parts = shards.run(tasks, "Screening" if margins[0] is None else "Widening the margin").values()
        scored += sum(len(part["index"]) for part in parts)
        found = concatenate_columns([found, *(select_under_cutoff(part, cutoff) for part in parts)])
        audit = Audit.of(found["height"], margins[1], floor, scored)
        if audit.suffices:
            return found, audit
        margins = margins[1], widen_margin(found["height"], margins[1], floor)


def _score_exact_shard(start: int, stop: int, cutoff: float, scorer: Scorer) -> Columns:
    return to_host(
        select_under_cutoff(scorer.score_mixed_precision(scorer.load_range(start, stop), cutoff), cutoff)
    )


def _score_filtered_shard(
    start: int,
    stop: int,
    cutoff: float,
    weights: np.ndarray,
    margins: tuple[float | None, float],
    skipped: np.ndarray,
    scorer: Scorer,
) -> Columns:
    """Score the candidates that come in between the two margins."""
    candidates = scorer.load_range(start, stop)
    network = Filter(len(scorer.space.sites), weights)
    z_scores = network.compute_z_scores(candidates.numbers, candidates.hull, cutoff, scorer.half)
    draws = scorer.to_tensor(np.random.default_rng(start).random(stop - start, dtype=np.float32))
    entries = compute_entry_margins(z_scores, draws, compute_min_probability(scorer.space.size))
    entries[scorer.to_tensor(skipped - start)] = math.nan
    before, now = margins
    chosen = entries <= now if before is None else (entries <= now) & (entries > before)
    return to_host(
        scorer.score_filtered(candidates[chosen], cutoff, z_scores[chosen]) | {"height": z_scores[chosen]}
    )
