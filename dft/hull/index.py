"""An index that finds the phases within a set of elements, however many elements it has."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class PhaseIndex(NamedTuple):
    """A trie of chemical systems. The path to a node spells its elements in rising order; node 0 is empty.

    A node's children are consecutive, so a bit mask of their elements and a count of bits finds each.
    """

    child_masks: np.ndarray  # (nodes, 2) uint64
    first_child: np.ndarray  # (nodes, 2): the child for the lowest bit of each half of the mask
    spans: np.ndarray  # (nodes, 4): its first phase, the one past its last, its first fraction, its elements
    # The phases lie by system, small systems first, and then by energy.
    phases: np.ndarray  # their positions in the hull
    e_form: np.ndarray
    fractions: np.ndarray  # end to end, one for each element of the system
    numbers: np.ndarray  # the element of each fraction


def index_phases(fractions: csr_array, e_form: np.ndarray) -> PhaseIndex:
    offsets, numbers = fractions.indptr.astype(np.int32), fractions.indices.astype(np.uint8)
    sizes = np.diff(offsets)
    node = np.zeros(len(sizes), np.int64)
    edges = [np.zeros(0, np.int64)]  # for each node after the first: 128 × its parent + its element
    nodes = 1
    deeper = np.arange(len(sizes))
    for depth in range(sizes.max(initial=0)):
        deeper = deeper[sizes[deeper] > depth]
        level, index = np.unique(node[deeper] * 128 + numbers[offsets[deeper] + depth], return_inverse=True)
        node[deeper] = nodes + index
        nodes += len(level)
        edges.append(level)
    depths = np.repeat(np.arange(len(edges)), [1, *map(len, edges[1:])])
    half, bit = np.divmod(np.concatenate(edges), 64)
    masks = np.zeros(2 * nodes, np.uint64)
    np.add.at(masks, half, np.uint64(1) << bit.astype(np.uint64))
    first_child = 1 + np.searchsorted(half, np.arange(2 * nodes))
    order = np.lexsort((e_form, node))
    bounds = np.searchsorted(node[order], np.arange(nodes + 1))
    ordered = fractions[order]
    return PhaseIndex(
        masks.reshape(-1, 2),
        first_child.reshape(-1, 2).astype(np.int32),
        np.column_stack([bounds[:-1], bounds[1:], ordered.indptr[bounds[:-1]], depths]).astype(np.int32),
        order.astype(np.int32),
        e_form[order],
        ordered.data,
        ordered.indices.astype(np.uint8),
    )
