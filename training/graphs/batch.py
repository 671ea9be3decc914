"""The input format of the networks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from training.graphs.neighbours import NEIGHBOURS
from training.graphs.packed import Graphs, compute_offsets
from training.graphs.sparse import RowSums

if TYPE_CHECKING:
    from training.graphs.resident import ResidentLinks, ScatterSums

type AnyLinks = Links | ResidentLinks
type AnySums = RowSums | ScatterSums

CPU = torch.device("cpu")
MIN_FUSED_EDGES = 2_000_000  # per job; from this count, the fused kernels save more than their load time


@dataclass(frozen=True, eq=False)
class Links:
    """Weighted edges, sorted by target node."""

    degrees: np.ndarray  # (nodes,)
    sources: np.ndarray  # (edges,)
    ranks: np.ndarray | None  # (edges,)
    weights: np.ndarray  # (edges,)
    device: torch.device
    sums_class: type[RowSums] = RowSums

    @cached_property
    def targets(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.degrees)), self.degrees)

    @cached_property
    def node_sums(self) -> RowSums:
        """(nodes, edges): the weighted sum over each node's edges."""
        return build_segment_sums(self.degrees, self.weights, len(self.weights), self.device, self.sums_class)

    @cached_property
    def endpoint_sums(self) -> RowSums:
        """(edges, 2 nodes [+ ranks]): adds the rows of an edge's target, source and rank."""
        terms, width = [2 * self.targets, 2 * self.sources + 1], 2 * len(self.degrees)
        if self.ranks is not None:
            terms.append(width + self.ranks.astype(np.int64))
            width += NEIGHBOURS
        columns = np.stack(terms, axis=1).ravel()
        return self.sums_class(np.arange(0, len(columns) + 1, len(terms)), columns, None, width, self.device)

    @cached_property
    def unranked(self) -> Links:
        return replace(self, ranks=None)

    def add_padding(self) -> Links:
        """Append padding nodes and edges, so that batches have few distinct shapes.

        oneDNN compiles a kernel for each new shape, which takes longer than the product itself.
        """
        node_count = _round_up(len(self.degrees) + 1)
        padding_degrees = np.ones(node_count - len(self.degrees), np.int64)
        edge_count = _round_up(len(self.sources) + len(padding_degrees))
        padding_degrees[-1] += edge_count - len(self.sources) - len(padding_degrees)
        return Links(
            np.concatenate([self.degrees, padding_degrees]),
            _pad_array(self.sources, edge_count, node_count - 1),
            None if self.ranks is None else _pad_array(self.ranks, edge_count),
            _pad_array(self.weights, edge_count, 1),
            self.device,
            self.sums_class,
        )

    def pad_node_values(self, values: np.ndarray) -> Tensor:
        """A value for each node, with zeros for the padding nodes."""
        return torch.as_tensor(_pad_array(values, len(self.degrees)), device=self.device)


def _round_up(count: int) -> int:
    step = 1 << max(3, count.bit_length() - 4)
    return -(-count // step) * step


def _pad_array(values: np.ndarray, length: int, fill_value: int = 0) -> np.ndarray:
    return np.concatenate([values, np.full(length - len(values), fill_value, values.dtype)])


def build_segment_sums(
    counts: np.ndarray,
    weights: np.ndarray,
    width: int,
    device: torch.device,
    sums_class: type[RowSums] = RowSums,
) -> RowSums:
    return sums_class(compute_offsets(counts), np.arange(len(weights)), weights, width, device)


@cache
def _load_fused_sums() -> type[RowSums]:
    from training.graphs.fused import FusedRowSums, keep_freed_memory

    keep_freed_memory()
    return FusedRowSums


@dataclass(frozen=True, eq=False)
class Compositions:
    """For each composition, the complete graph of its elements, weighted by their fractions."""

    numbers: Tensor  # (members,)
    fractions: Tensor  # (members,) of the atoms that are this element
    links: AnyLinks
    pool: AnySums  # (compositions, members)

    @classmethod
    def from_graphs(cls, graphs: Graphs, device: torch.device, pad: bool) -> Compositions:
        members = graphs.compute_compositions()
        links = Links(members.degrees, members.neighbours, None, members.weights, device)
        links = links.add_padding() if pad else links
        pool = build_segment_sums(members.sizes, members.shares, len(links.degrees), device)
        return cls(links.pad_node_values(members.numbers), links.pad_node_values(members.shares), links, pool)


@dataclass(frozen=True, eq=False)
class Batch:
    """The input of a network: graphs as tensors and sparse sums on one device."""

    numbers: Tensor  # (nodes,)
    links: AnyLinks
    pool: AnySums  # (graphs, nodes), weighted by each node's share of the atoms
    compositions: Compositions
    composition_of_graph: Tensor  # (graphs,)
    composition_of_node: Tensor  # (nodes,)
    # The first step's messages, if precomputed: see `training.inference.prototype_predictor`.
    first_messages: Tensor | None = None

    @classmethod
    def from_graphs(
        cls,
        graphs: Graphs,
        device: torch.device = CPU,
        *,
        variants: int = 1,
        pad: bool = True,
        fused: bool = False,
    ) -> Batch:
        """Build the networks' input.

        Args:
            graphs: The graphs of the batch.
            device: The device of its tensors.
            variants: The number of consecutive graphs that share a composition, which is evaluated once.
            pad: Whether to round the numbers of nodes and edges up.
            fused: Use the numba kernels, for jobs of at least `MIN_FUSED_EDGES` edges. No effect on a GPU.
        """
        sums_class = _load_fused_sums() if fused and device.type == "cpu" else RowSums
        distinct = graphs if variants == 1 else graphs.take(np.arange(0, len(graphs), variants))
        links = Links(graphs.degrees, graphs.neighbours, graphs.ranks, graphs.weights, device, sums_class)
        links = links.add_padding() if pad else links
        return cls(
            links.pad_node_values(graphs.numbers).long(),
            links,
            build_segment_sums(graphs.sizes, graphs.shares, len(links.degrees), device, sums_class),
            Compositions.from_graphs(distinct, device, pad),
            torch.arange(len(graphs), device=device) // variants,
            links.pad_node_values(graphs.owners // variants),
        )
