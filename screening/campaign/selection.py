"""Selection of a round's candidates, as functions on arrays."""

import heapq
import math
from collections import Counter
from typing import Literal

import numpy as np

Strategy = Literal["probability", "greedy", "paper", "random"]

# Multiplies a candidate's probability for each chosen one that differs on one site: their errors correlate.
SIMILARITY_DISCOUNT = 0.95


def compute_find_probability(predicted: np.ndarray, sigma: np.ndarray, threshold: float) -> np.ndarray:
    """The probability of lying within `threshold` of the hull, for Laplace errors as in the loss."""
    margin = np.sqrt(2) * (threshold - predicted) / np.maximum(sigma, 1e-6)
    tail = 0.5 * np.exp(-np.abs(margin))
    return np.where(margin < 0, tail, 1 - tail)


def compute_widest_cutoff(threshold: float, mae: float) -> float:
    """The prediction at which the probability of a find is 5%, for Laplace errors with this `mae`."""
    return round(threshold + math.log(10) * mae, 3)


def select_diverse_candidates(probabilities: np.ndarray, sites: np.ndarray, count: int) -> np.ndarray:
    """Greedily select probable finds, discounting those that differ from a selected one on one site.

    Args:
        probabilities: The find probabilities (n,).
        sites: Atomic numbers (n, sites).
        count: The maximum number to select.

    Returns:
        The selected row indices, in order of selection.
    """
    pool = np.argsort(-probabilities, kind="stable")[: 10 * count].tolist()
    heap = [(-probabilities[row], rank, row) for rank, row in enumerate(pool)]
    chosen_counts: Counter[tuple[int, ...]] = Counter()
    chosen: list[int] = []
    while heap and len(chosen) < count:
        _, rank, row = heapq.heappop(heap)
        elements = sites[row].tolist()
        similarity_keys = [(site, *elements[:site], *elements[site + 1 :]) for site in range(len(elements))]
        priority = probabilities[row] * SIMILARITY_DISCOUNT ** sum(
            chosen_counts[key] for key in similarity_keys
        )
        # Priorities only decrease, so one that exceeds the stale values also exceeds the current ones.
        if heap and priority < -heap[0][0]:
            heapq.heappush(heap, (-priority, rank, row))
        else:
            chosen.append(row)
            chosen_counts.update(similarity_keys)
    return np.array(chosen, dtype=np.int64)


def sample_unseen_indices(size: int, seen: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` indices below `size` that are not in `seen`, without listing the space."""
    sampled = random.choice(size, min(count + len(seen), size), replace=False)
    return sampled[~np.isin(sampled, seen)][:count]
