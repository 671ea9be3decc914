"""Numbers the decorations of a prototype without listing them.

Elements that the settings treat identically form a *family*. A decoration is a chemical *system* (some
elements of each family) and a *pattern* (which of them goes on which site). Site lists, repeats and symmetry
depend on the pattern alone, and systems are combinations, which have a closed-form rank. So 15 million
perovskites are 635,376 ranks times 24 patterns, and memory does not grow with their number.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import comb, prod

import numpy as np

from dft.core.elements import SYMBOLS
from dft.core.errors import InputError
from screening.spaces.prototype import MAX_SITES, Prototype

MAX_PATTERNS = 1_000_000
_BINOMIALS = np.array([[comb(n, k) for n in range(len(SYMBOLS))] for k in range(MAX_SITES + 1)])

# For each group of sites that is filled together (mostly one site), the atomic numbers that it may take.
Choices = Mapping[tuple[int, ...], Sequence[tuple[int, ...]]]


@dataclass(frozen=True)
class Block:
    """The decorations whose systems take the same number of elements from each family."""

    start: int
    draws: tuple[tuple[np.ndarray, int], ...]  # a family's atomic numbers, and how many a system takes
    patterns: np.ndarray  # (patterns, sites) columns of a system; those of one composition are adjacent
    composition: np.ndarray  # (patterns,) which composition of its system a pattern has

    @property
    def size(self) -> int:
        return prod(comb(len(family), count) for family, count in self.draws) * len(self.patterns)

    def unrank_systems(self, ranks: np.ndarray) -> np.ndarray:
        """(ranks, elements) atomic numbers."""
        columns = []
        for family, count in self.draws:
            ranks, rank = np.divmod(ranks, comb(len(family), count))
            drawn = []
            for k in range(count, 0, -1):
                member = np.searchsorted(_BINOMIALS[k], rank, side="right") - 1
                rank = rank - _BINOMIALS[k, member]
                drawn.append(family[member])
            columns += drawn[::-1]
        return np.stack(columns, axis=1)

    def rank_systems(self, systems: np.ndarray) -> np.ndarray:
        columns = iter(systems.T)
        ranks, stride = np.zeros(len(systems), dtype=np.int64), 1
        for family, count in self.draws:
            for k in range(1, count + 1):
                ranks += stride * _BINOMIALS[k, np.searchsorted(family, next(columns))]
            stride *= comb(len(family), count)
        return ranks


class Numbering:
    """Inside, an element is its *position* in the list of all families, one after the other.

    A pattern is kept as its first decoration: the one that uses the first members of each family.
    """

    def __init__(
        self, prototype: Prototype, choices: Choices, required: Sequence[set[int]], repeats: bool
    ) -> None:
        families = _find_families(choices, required)
        self._numbers = np.concatenate(families)
        self._position = np.full(len(SYMBOLS), -1)
        self._position[self._numbers] = np.arange(len(self._numbers))
        sizes = [len(family) for family in families]
        self._family = np.repeat(np.arange(len(families)), sizes)
        self._family_start = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self._symmetries = prototype.find_symmetries()
        self._labels = prototype.labels

        patterns = self._list_patterns(choices, repeats)
        for group in required:
            patterns = patterns[np.isin(self._numbers[patterns], list(group)).any(axis=1)]
        self._keys, kept = np.unique(self._select_canonical(patterns), return_index=True)
        patterns = patterns[kept]

        self.blocks: list[Block] = []
        self.size = 0
        self._locations = np.empty((len(patterns), 2), dtype=np.int64)  # each key's block, and its row there
        for _, rows in _group_rows(
            _encode_rows(np.sort(np.where(_mark_repeats(patterns), 127, patterns), axis=1))
        ):
            used = np.unique(patterns[rows[0]])
            columns = np.searchsorted(used, patterns[rows])
            amounts = prototype.amounts @ (columns[:, :, None] == np.arange(len(used)))
            composition = np.unique(amounts, axis=0, return_inverse=True)[1]
            order = np.argsort(composition, kind="stable")
            drawn = zip(*np.unique(self._family[used], return_counts=True), strict=True)
            draws = tuple((families[family], int(count)) for family, count in drawn)
            self._locations[rows[order], 0] = len(self.blocks)
            self._locations[rows[order], 1] = np.arange(len(rows))
            self.blocks.append(Block(self.size, draws, columns[order], composition[order]))
            self.size += self.blocks[-1].size
        self._starts = np.array([block.start for block in self.blocks])

    def numbers(self, indices: np.ndarray) -> np.ndarray:
        """(indices, sites) atomic numbers."""
        numbers = np.empty((len(indices), self._labels.max() + 1), dtype=np.int64)
        for block_index, rows in _group_rows(np.searchsorted(self._starts, indices, side="right") - 1):
            block = self.blocks[block_index]
            ranks, pattern = np.divmod(indices[rows] - block.start, len(block.patterns))
            numbers[rows] = np.take_along_axis(block.unrank_systems(ranks), block.patterns[pattern], axis=1)
        return numbers

    def index(self, numbers: np.ndarray) -> np.ndarray:
        """The index of each decoration or of its equivalent; −1 if there is none."""
        indices = np.full(len(numbers), -1)
        known = np.flatnonzero((self._position[numbers] >= 0).all(axis=1))
        positions = self._position[numbers[known]]
        keys = self._select_canonical(self._family_start[positions] + self._find_earlier_members(positions))
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        present = self._keys[found] == keys
        known, positions, locations = known[present], positions[present], self._locations[found[present]]
        for block_index, rows in _group_rows(locations[:, 0]):
            block = self.blocks[block_index]
            ordered = np.sort(positions[rows], axis=1)
            ranks = block.rank_systems(self._numbers[ordered[~_mark_repeats(ordered)].reshape(len(rows), -1)])
            indices[known[rows]] = block.start + ranks * len(block.patterns) + locations[rows, 1]
        return indices

    def iterate_spans(self, start: int, stop: int) -> Iterator[tuple[Block, np.ndarray, slice]]:
        """Yield each block in `start:stop`, the systems in that range, and the slice of their decorations."""
        for block in self.blocks[np.searchsorted(self._starts, start, side="right") - 1 :]:
            if block.start >= stop:
                break
            low, high = max(start - block.start, 0), min(stop - block.start, block.size)
            pattern_count = len(block.patterns)
            systems = block.unrank_systems(np.arange(low // pattern_count, (high - 1) // pattern_count + 1))
            yield block, systems, slice(low % pattern_count, low % pattern_count + high - low)

    def _list_patterns(self, choices: Choices, repeats: bool) -> np.ndarray:
        """Every allowed pattern, grown a group of sites at a time."""
        order = [site for group in choices for site in group]
        patterns = np.empty((1, 0), dtype=np.int64)
        for options in choices.values():
            positions = self._position[np.array(options)]
            extended: list[np.ndarray] = []
            for option in positions[(positions - self._family_start[positions] < len(order)).all(axis=1)]:
                candidates = np.hstack([patterns, np.broadcast_to(option, (len(patterns), len(option)))])
                # Each skipped family member needs one of the remaining sites.
                skipped = self._find_skipped_members(candidates)
                fits = skipped <= len(order) - candidates.shape[1]
                extended.append(
                    candidates[fits if repeats else fits & ~_mark_repeats(candidates).any(axis=1)]
                )
                if sum(map(len, extended)) > MAX_PATTERNS:
                    raise InputError(f"the sites' lists overlap in over {MAX_PATTERNS:,} ways: simplify them")
            patterns = np.concatenate(extended)
        return patterns[:, np.argsort(order)]

    def _find_skipped_members(self, positions: np.ndarray) -> np.ndarray:
        ordered = np.sort(positions, axis=1)
        previous = np.hstack([np.full((len(ordered), 1), -1), ordered[:, :-1]])
        return (ordered - np.maximum(previous + 1, self._family_start[ordered])).clip(min=0).sum(axis=1)

    def _find_earlier_members(self, positions: np.ndarray) -> np.ndarray:
        """For each site, how many different elements of its row precede its own in its family."""
        site_positions, others = positions[:, :, None], positions[:, None, :]
        return (
            (others < site_positions)
            & (others >= self._family_start[site_positions])
            & ~_mark_repeats(positions)[:, None]
        ).sum(axis=2)

    def _select_canonical(self, patterns: np.ndarray) -> np.ndarray:
        """A key that equivalent patterns share."""
        keys = _encode_rows(patterns)
        first_atom = np.unique(self._labels, return_index=True)[1]
        for permuted_labels in self._symmetries:
            permuted = patterns[:, permuted_labels[first_atom]]
            # An operation may mix the atoms of two sites, which is harmless when both hold one element.
            sites, sources = np.unique(np.stack([self._labels, permuted_labels]), axis=1)
            valid = (permuted[:, sites] == patterns[:, sources]).all(axis=1)
            keys = np.where(valid, np.minimum(keys, _encode_rows(permuted)), keys)
        return keys


def _find_families(choices: Choices, required: Sequence[set[int]]) -> list[np.ndarray]:
    single = [{number for (number,) in options} for group, options in choices.items() if len(group) == 1]
    named = {number for group in choices if len(group) > 1 for option in choices[group] for number in option}
    families: dict[tuple[int, ...], list[int]] = {}
    for number in sorted(named.union(*single)):
        roles = (number * (number in named), *(number in members for members in (*single, *required)))
        families.setdefault(roles, []).append(number)
    return [np.array(family) for family in families.values()]


def _mark_repeats(rows: np.ndarray) -> np.ndarray:
    """Where a value has appeared earlier in its row."""
    return np.tril(rows[:, :, None] == rows[:, None, :], k=-1).any(axis=2)


def _encode_rows(rows: np.ndarray) -> np.ndarray:
    return rows @ 128 ** np.arange(rows.shape[1] - 1, -1, -1)


def _group_rows(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value with the indices at which it occurs."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
