"""Which compounds the shipped model may learn from. Benchmarks score it on the others."""

from collections.abc import Iterable

import numpy as np

from dft.core.elements import NUMBERS, SYMBOLS, parse_formula
from training.graphs import Graphs

TRAINING, VALIDATION, TEST = 0, 1, 2
VALIDATION_SHARE = 0.03
TEST_SHARE, SMALL_SYSTEM_TEST_SHARE = 0.1, 0.04  # of the systems with four or more elements; with fewer
_ELEMENT_HASHES = np.random.default_rng(0).random(len(SYMBOLS)) * (np.arange(len(SYMBOLS)) > 0)


def split_systems(numbers: np.ndarray) -> np.ndarray:
    """TRAINING, VALIDATION or TEST for each row of atomic numbers (0 pads), by its set of elements alone."""
    ordered = np.sort(numbers, axis=1)
    distinct = np.where(np.diff(ordered, axis=1, prepend=0) > 0, ordered, 0)
    draws = _ELEMENT_HASHES[distinct].sum(axis=1) * 1000 % 1
    test_shares = np.where(np.count_nonzero(distinct, axis=1) >= 4, TEST_SHARE, SMALL_SYSTEM_TEST_SHARE)
    return np.select([draws < test_shares, draws >= 1 - VALIDATION_SHARE], [TEST, VALIDATION], TRAINING)


def hash_compositions(numbers: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """An integer for each row, equal for equal compositions. `amounts` has the shape of a row or of all."""
    fractions = np.broadcast_to(amounts, numbers.shape) / np.sum(amounts, axis=-1, keepdims=True)
    # 720720 is a multiple of 1 to 16. The offset keeps other fractions away from a rounding boundary.
    parts = np.floor(fractions * 720720 + 0.4321).astype(np.int64)
    return ((_ELEMENT_HASHES[numbers] * 2**40).astype(np.int64) * parts).sum(axis=1)


def tabulate_formulas(formulas: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Atomic numbers and amounts, one row a formula, padded with 0."""
    compositions = [parse_formula(formula) for formula in formulas]
    shape = len(compositions), max(map(len, compositions))
    numbers, amounts = np.zeros(shape, np.int64), np.zeros(shape)
    for row, composition in enumerate(compositions):
        numbers[row, : len(composition)] = [NUMBERS[symbol] for symbol in composition]
        amounts[row, : len(composition)] = list(composition.values())
    return numbers, amounts


def tabulate_graphs(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """Atomic numbers and atom fractions, one row a graph, padded with 0."""
    members = graphs.compute_compositions()
    is_member = np.arange(members.sizes.max()) < members.sizes[:, None]
    numbers, fractions = np.zeros(is_member.shape, np.int64), np.zeros(is_member.shape)
    numbers[is_member], fractions[is_member] = members.numbers, members.shares
    return numbers, fractions
