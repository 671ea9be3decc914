"""Many graphs in a few flat arrays, so that no step of training or screening loops over them in Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the (n + 1,) boundaries of n consecutive segments of lengths `counts`."""
    return np.concatenate([[0], np.cumsum(counts)])


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for each of `starts` and `counts`."""
    bounds = compute_offsets(counts)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], counts)


@dataclass(frozen=True, eq=False)
class Graphs:
    """Nodes are stored graph by graph, and edges are sorted by target node."""

    sizes: np.ndarray  # (graphs,) nodes in each
    numbers: np.ndarray  # (nodes,) atomic numbers, or the labels of sites
    shares: np.ndarray  # (nodes,) the fraction of the cell's atoms that a node represents
    degrees: np.ndarray  # (nodes,) incoming edges of each
    sources: np.ndarray  # (edges,) the neighbour, counted from its graph's first node
    ranks: np.ndarray  # (edges,) the neighbour's shell, from 0
    weights: np.ndarray  # (edges,) how many of the 24 neighbours an edge represents

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def node_offsets(self) -> np.ndarray:
        return compute_offsets(self.sizes)

    @cached_property
    def edge_offsets(self) -> np.ndarray:
        return compute_offsets(self.degrees)[self.node_offsets]

    @cached_property
    def edge_counts(self) -> np.ndarray:
        return np.diff(self.edge_offsets)

    @property
    def owners(self) -> np.ndarray:
        """The graph of each node."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def neighbours(self) -> np.ndarray:
        """The source of each edge, counted over all graphs."""
        return self.sources + np.repeat(self.node_offsets[:-1], self.edge_counts)

    def take(self, indices: np.ndarray) -> Graphs:
        nodes = concatenate_ranges(self.node_offsets[indices], self.sizes[indices])
        edges = concatenate_ranges(self.edge_offsets[indices], self.edge_counts[indices])
        return Graphs(
            self.sizes[indices],
            *(array[nodes] for array in (self.numbers, self.shares, self.degrees)),
            *(array[edges] for array in (self.sources, self.ranks, self.weights)),
        )

    def decorate(self, numbers: np.ndarray) -> Graphs:
        """Repeat these site graphs for each row of atomic `numbers` (rows, sites), with those elements."""
        copies = self.take(np.tile(np.arange(len(self)), len(numbers)))
        return replace(copies, numbers=numbers[:, self.numbers].ravel())

    def compute_compositions(self) -> Graphs:
        """For each graph the complete graph of its elements, with their fractions as shares and weights."""
        base = int(self.numbers.max()) + 1
        keys, member_of_node = np.unique(self.owners * base + self.numbers, return_inverse=True)
        owners, numbers = np.divmod(keys, base)
        fractions = np.bincount(member_of_node, self.shares).astype(np.float32)
        sizes = np.bincount(owners)
        degrees = sizes[owners]
        sources = concatenate_ranges(np.zeros_like(degrees), degrees)
        weights = fractions[sources + np.repeat(compute_offsets(sizes)[owners], degrees)]
        return Graphs(sizes, numbers, fractions, degrees, sources, np.zeros(len(sources), np.int8), weights)

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def empty(cls) -> Graphs:
        dtypes = (np.int64, np.int64, np.float32, np.int32, np.int32, np.int8, np.float32)
        return cls(*(np.zeros(0, dtype) for dtype in dtypes))

    @classmethod
    def join(cls, parts: Sequence[Graphs]) -> Graphs:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
