"""What the filter discards is sampled at random, to measure how much of the exact list was lost.

The filter gives each candidate a z-score: how far above the cutoff it expects it, in units of its own error.
Up to a margin, the full network scores every candidate. Beyond it the probability of being scored falls with
the z-score, down to a floor, so the sample is dense where misses are likely and covers the rest too.
A find drawn with probability p stands for 1/p − 1 others that were not (Horvitz and Thompson, 1952).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

TARGET_RECALL = 0.99
DECAY = 0.5  # of z-score, over which the probability falls by a factor e
_STEP = 0.25


def compute_min_probability(size: int) -> float:
    """The floor of the sampling probability: one in 600, or more if that would draw under 10,000."""
    return min(1.0, max(1 / 600, 10_000 / size))


def compute_sampling_probabilities(z_scores: np.ndarray, margin: float, floor: float) -> np.ndarray:
    return np.maximum(np.exp(np.minimum((margin - z_scores) / DECAY, 0)), floor)


def compute_entry_margins(z_scores: Tensor, draws: Tensor, floor: float) -> Tensor:
    """The margin from which each candidate is scored, given its uniform random draw.

    A wider margin only adds candidates, so widening repeats no work of the full network.
    """
    return torch.where(draws < floor, -math.inf, z_scores + DECAY * draws.log())


@dataclass(frozen=True)
class Audit:
    found: int
    missed: float  # estimated
    variance: float  # of `missed`
    floor: float
    margin: float
    scored: int  # candidates that went through the full network

    @classmethod
    def of(cls, z_scores: np.ndarray, margin: float, floor: float, scored: int) -> Audit:
        """From the z-scores of the finds; −∞ for those that were scored whatever their z-score."""
        weights = 1 / compute_sampling_probabilities(z_scores.astype(float), margin, floor)
        missed, variance = (weights - 1).sum(), weights @ (weights - 1)
        return cls(len(z_scores), float(missed), float(variance), floor, margin, scored)

    @property
    def recall(self) -> float:
        return self._compute_recall(self.missed)

    @property
    def error(self) -> float:
        """The standard error of `recall`."""
        return self.recall - self._compute_recall(self.missed + self.variance**0.5)

    @property
    def lower_bound(self) -> float:
        """The recall at 95% confidence. It allows for misses among candidates that are seldom drawn.

        The gamma bound for weighted counts of Fay and Feuer, Stat. Med. 16, 791 (1997), with its quantile
        from the cube-root approximation.
        """
        max_weight = 1 / self.floor
        mean, variance = self.missed + max_weight - 1, self.variance + max_weight * (max_weight - 1)
        if not mean:
            return 1.0
        spread = variance / (9 * mean**2)
        return self._compute_recall(mean * (1 - spread + 1.645 * spread**0.5) ** 3)

    @property
    def suffices(self) -> bool:
        return self.recall - self.error >= TARGET_RECALL

    def _compute_recall(self, missed: float) -> float:
        return self.found / (self.found + missed) if missed else 1.0


def find_safe_margin(z_scores: np.ndarray, weights: np.ndarray, minimum: float, floor: float) -> float:
    """The margin, `minimum` or more, that loses half of what the target allows.

    `z_scores` are those of a sample of finds, each of which stands for `weights` of them.
    """
    margin = minimum
    while (
        weights @ (1 - compute_sampling_probabilities(z_scores, margin, floor))
        > weights.sum() * (1 - TARGET_RECALL) / 2
    ):
        margin += _STEP
    return margin


def widen_margin(z_scores: np.ndarray, margin: float, floor: float) -> float:
    return find_safe_margin(
        z_scores, 1 / compute_sampling_probabilities(z_scores, margin, floor), margin + 2 * _STEP, floor
    )
