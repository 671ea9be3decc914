"""Graphs kept on an accelerator, which assembles training batches from them without the host.

Every batch of one `BatchShape` has the same tensor shapes and reads nothing back from the device, so a
training step can be recorded as a CUDA graph. Padding nodes and edges have weight zero.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from training.graphs.batch import Batch, Compositions
from training.graphs.neighbours import NEIGHBOURS
from training.graphs.packed import Graphs
from training.graphs.sparse import NEGATIVE_SLOPE, exponentiate_logits

_SHAPE_HEADROOM = 1.03  # so that later epochs rarely need a larger shape
_MIN_DENOMINATOR = 1e-30  # of a softmax; only padding nodes, which have no edges, reach it


class BatchShape(NamedTuple):
    """Row counts of a padded batch: of its crystal graphs, and of their composition graphs."""

    node_count: int
    edge_count: int
    member_count: int
    member_edge_count: int


@dataclass(frozen=True, eq=False)
class ScatterSums:
    """Weighted sums of terms into `row_count` rows. Term i has the row `rows[i]` and `weights[i]`."""

    rows: Tensor
    weights: Tensor
    row_count: int

    def attend(self, logits: Tensor, messages: Tensor) -> Tensor:
        """Σ_j softmax_j(logits + log w) ⊙ messages over each row's terms, accumulated in float32."""
        scores = exponentiate_logits(logits) * self.weights[:, None]
        denominators = self._sum_rows(scores) + _MIN_DENOMINATOR
        return self._sum_rows(scores * messages) / denominators

    def _sum_rows(self, terms: Tensor) -> Tensor:
        return terms.new_zeros(self.row_count, terms.shape[1]).index_add_(0, self.rows, terms)


@dataclass(frozen=True, eq=False)
class ResidentLinks:
    """The interface of `Links`, on index tensors."""

    node_sums: ScatterSums
    sources: Tensor
    ranks: Tensor | None

    @property
    def endpoint_sums(self) -> ResidentLinks:
        return self

    @property
    def unranked(self) -> ResidentLinks:
        return replace(self, ranks=None)

    def __matmul__(self, terms: Tensor) -> Tensor:
        """For each edge, the sum of its target's row 2i and its source's row 2j + 1 of `terms`."""
        target_rows, source_rows = self._end_rows
        return terms.index_select(0, target_rows).add_(terms.index_select(0, source_rows))

    def rectify_sums(self, nodes: Tensor, shells: Tensor) -> Tensor:
        # As a matrix product, because the gradient of a gather from 24 rows serialises on atomic additions.
        return leaky_relu_(torch.addmm(self @ nodes, self._one_hot_ranks, shells), NEGATIVE_SLOPE)

    @cached_property
    def _end_rows(self) -> tuple[Tensor, Tensor]:
        return 2 * self.node_sums.rows, 2 * self.sources + 1

    @cached_property
    def _one_hot_ranks(self) -> Tensor:
        assert self.ranks is not None
        return (self.ranks[:, None] == torch.arange(NEIGHBOURS, device=self.ranks.device)).float()


class ResidentGraphs:
    """A copy of `graphs` on `device`."""

    def __init__(self, graphs: Graphs, device: torch.device) -> None:
        self._crystals = _PackedTensors(graphs, device)
        self._compositions = _PackedTensors(graphs.compute_compositions(), device)

    def compute_shape(self, batches: np.ndarray, current: BatchShape | None = None) -> BatchShape:
        """A shape that fits each row of graph indices in `batches`; `current`, if that is large enough."""
        required = [
            int(counts[batches].sum(axis=1).max())
            for part in (self._crystals, self._compositions)
            for counts in (part.graphs.sizes, part.graphs.edge_counts)
        ]
        if current and all(count <= limit for count, limit in zip(required, current, strict=True)):
            return current
        return BatchShape(*(8 * ceil(count * _SHAPE_HEADROOM / 8) for count in required))

    def build_batch(self, indices: Tensor, shape: BatchShape) -> Batch:
        """The batch of the graphs at `indices`, a tensor on the device."""
        numbers, links, pool = self._crystals.gather_graphs(indices, shape.node_count, shape.edge_count)
        members, member_links, member_pool = self._compositions.gather_graphs(
            indices, shape.member_count, shape.member_edge_count
        )
        compositions = Compositions(members, member_pool.weights, member_links.unranked, member_pool)
        positions = torch.arange(len(indices), device=indices.device)
        return Batch(numbers, links, pool, compositions, positions, pool.rows)


class _PackedTensors:
    def __init__(self, graphs: Graphs, device: torch.device) -> None:
        self.graphs = graphs
        arrays = graphs.get_arrays() | {
            "node_offsets": graphs.node_offsets,
            "edge_offsets": graphs.edge_offsets,
        }
        self._tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        self._degree_ends = self._tensors["degrees"].cumsum(0)

    def gather_graphs(
        self, indices: Tensor, node_count: int, edge_count: int
    ) -> tuple[Tensor, ResidentLinks, ScatterSums]:
        """Atomic numbers, links and the pooling sums of the graphs at `indices`, padded to these counts."""
        stored = self._tensors
        nodes, node_graphs, is_node, node_shifts = _gather_ranges(stored["node_offsets"], indices, node_count)
        edges, edge_graphs, is_edge, _ = _gather_ranges(stored["edge_offsets"], indices, edge_count)
        shifts = node_shifts[edge_graphs]
        targets = torch.searchsorted(self._degree_ends, edges, right=True) - shifts
        sources = stored["sources"][edges] + stored["node_offsets"][indices][edge_graphs] - shifts
        totals = ScatterSums(targets, stored["weights"][edges] * is_edge, node_count)
        pool = ScatterSums(node_graphs, stored["shares"][nodes] * is_node, len(indices))
        return stored["numbers"][nodes].long(), ResidentLinks(totals, sources, stored["ranks"][edges]), pool


def _gather_ranges(offsets: Tensor, indices: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Concatenate the ranges `offsets[i]:offsets[i + 1]` of `indices`, repeated cyclically to `length`.

    Returns the values, each one's position in `indices`, a mask of the first cycle, and for each range the
    difference between its values and their positions.
    """
    stops = offsets[indices + 1]
    ends = (stops - offsets[indices]).cumsum(0)
    positions = torch.arange(length, device=indices.device)
    wrapped = positions % ends[-1]
    owners = torch.searchsorted(ends, wrapped, right=True)
    shifts = stops - ends
    return wrapped + shifts[owners], owners, positions < ends[-1], shifts
