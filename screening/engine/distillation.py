"""Fits a filter to the full network, on samples that close in on the cutoff.

Under 1% of a random sample lies near the cutoff, which is the only place where the filter must be right. So
each version of the filter picks the next samples. The screen would have scored most of those anyway, and
does not score them again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from screening.engine.audit import compute_min_probability, find_safe_margin
from screening.engine.filter import Filter
from screening.engine.scorer import Scorer, concatenate_columns, to_host
from screening.engine.shards import ShardRunner
from screening.engine.table import Columns
from screening.engine.workers import Task
from screening.spaces import PrototypeSpace

# Training steps, and the share of the samples that other workers score meanwhile with the filter before.
# The last stage's samples are thus new to the last filter, and set its margin.
_STAGES = ((0, 0.25), (200, 0.125), (0, 0.25), (300, 0.25), (650, 0.5))
_REFERENCE_SAMPLE_COUNT = 60_000  # for which those steps are meant
_SAMPLES_PER_TASK = 2_500
_MAX_POOL_FACTOR = 30  # candidates that the filter looks at for each one that it picks
_MIN_MARGIN = 2.5
_DEFAULT_MARGIN = 4.0  # when the samples hold too few finds to say


@dataclass(frozen=True)
class DistilledFilter:
    weights: np.ndarray
    margin: float
    samples: Columns  # by index; in full precision wherever they are at or under the cutoff


def distil_filter(space: PrototypeSpace, cutoff: float, shards: ShardRunner) -> DistilledFilter:
    budget = int(np.clip(space.size / 250, min(20_000, space.size / 10), 240_000))
    weights, pool = None, 1.0
    parts: list[Columns] = []
    for stage, (steps, share) in enumerate(_STAGES, 1):
        tasks: dict[str, Task] = {}
        if steps:
            steps = round(steps * math.sqrt(budget / _REFERENCE_SAMPLE_COUNT))
            known = concatenate_columns(parts)
            tasks[f"filter {stage}"] = partial(
                _fit_filter, weights, known["index"], known["e_above_hull"], cutoff, steps
            )
        count = 2 * math.ceil(budget * share / _SAMPLES_PER_TASK / 2)
        sample = partial(_score_samples, weights, math.ceil(budget * share / count), pool, cutoff)
        names = [f"sample {stage}.{number}" for number in range(count)]
        tasks |= {name: partial(sample, (stage, number)) for number, name in enumerate(names)}
        done = shards.run(tasks, f"Fitting the filter ({stage}/{len(_STAGES)})")
        parts += [done[name] for name in names]
        weights = done[f"filter {stage}"]["weights"] if steps else weights
        if stage == 1:
            pool = 1 / np.clip(
                6 * np.mean(concatenate_columns(parts)["e_above_hull"] <= cutoff), 1 / _MAX_POOL_FACTOR, 1
            )

    assert weights is not None
    samples = concatenate_columns(parts)
    first = np.unique(samples["index"], return_index=True)[1]
    unseen = first[(first >= len(known["index"])) & (samples["e_above_hull"][first] <= cutoff)]
    margin = _DEFAULT_MARGIN
    if len(unseen) >= 100:
        numbers, hull = (
            torch.tensor(space.numbers(samples["index"][unseen])),
            torch.tensor(samples["hull"][unseen]),
        )
        z_scores = Filter(len(space.sites), weights).compute_z_scores(numbers, hull, cutoff).numpy()
        margin = find_safe_margin(
            z_scores, np.ones(len(z_scores)), _MIN_MARGIN, compute_min_probability(space.size)
        )
    return DistilledFilter(weights, margin, {name: column[first] for name, column in samples.items()})


def _score_samples(
    weights: np.ndarray | None, count: int, pool: float, cutoff: float, seed: tuple[int, int], scorer: Scorer
) -> Columns:
    """Score `count` candidates: random ones, or the filter's choice among `pool` times as many."""
    random = np.random.default_rng(seed)
    drawn = random.integers(scorer.space.size, size=count if weights is None else int(count * pool))
    candidates = scorer.load_indices(np.unique(drawn))
    if weights is None:
        return to_host(scorer.score_mixed_precision(candidates, cutoff) | {"hull": candidates.hull})
    network = Filter(len(scorer.space.sites), weights)
    z_scores = network.compute_z_scores(candidates.numbers, candidates.hull, cutoff, scorer.half)
    # The noise admits some that this filter wrongly ranks low.
    noise = scorer.to_tensor(random.exponential(1.5, len(z_scores)).astype(np.float32))
    picked = (z_scores - noise).argsort(stable=True)[:count]
    return to_host(
        scorer.score_filtered(candidates[picked], cutoff, z_scores[picked])
        | {"hull": candidates.hull[picked]}
    )


def _fit_filter(
    weights: np.ndarray | None,
    indices: np.ndarray,
    distances: np.ndarray,
    cutoff: float,
    steps: int,
    scorer: Scorer,
) -> Columns:
    network, known = Filter(len(scorer.space.sites), weights), scorer.load_indices(indices)
    with torch.enable_grad():
        network.fit(known.numbers, known.hull, scorer.to_tensor(distances), cutoff, steps, scorer.half)
    return {"weights": network.weights}
