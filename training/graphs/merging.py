"""Merge the atoms that are equivalent under message passing, and then the parallel edges."""

import numpy as np

from training.graphs.neighbours import NEIGHBOURS
from training.graphs.packed import Graphs, compute_offsets, concatenate_ranges

# Atoms with equal colours after n rounds of colour refinement are equivalent for a network of n steps.
MAX_STEPS = 12


def merge_graphs(graphs: Graphs) -> Graphs:
    """Return the smallest graphs for which the network's output is the same. Nodes keep their order."""
    representatives, node_of_atom = _find_equivalent_atoms(graphs)
    owners = graphs.owners[representatives]
    sizes = np.bincount(owners, minlength=len(graphs))

    edges = concatenate_ranges(
        compute_offsets(graphs.degrees)[representatives], graphs.degrees[representatives]
    )
    targets = np.repeat(np.arange(len(representatives)), graphs.degrees[representatives])
    sources = node_of_atom[graphs.neighbours[edges]] - compute_offsets(sizes)[owners[targets]]
    shape = (len(representatives), NEIGHBOURS, int(sizes.max()))
    keys = np.ravel_multi_index((targets, graphs.ranks[edges], sources), shape)
    distinct, edge_of_bond = np.unique(keys, return_inverse=True)
    targets, ranks, sources = np.unravel_index(distinct, shape)
    return Graphs(
        sizes=sizes,
        numbers=graphs.numbers[representatives],
        shares=np.bincount(node_of_atom, graphs.shares).astype(np.float32),
        degrees=np.bincount(targets).astype(np.int32),
        sources=sources.astype(np.int32),
        ranks=ranks.astype(np.int8),
        weights=np.bincount(edge_of_bond, graphs.weights[edges]).astype(np.float32),
    )


def _find_equivalent_atoms(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """The first atom of each class, and the class of each atom. A colour is a 64-bit hash."""
    starts, neighbours = compute_offsets(graphs.degrees)[:-1], graphs.neighbours
    bonds = _mix_bits(np.round(graphs.weights * 2**20).astype(np.int64) * NEIGHBOURS + graphs.ranks)
    colours = _mix_bits(_mix_bits(graphs.owners) + graphs.numbers.astype(np.uint64))
    class_count = 0
    for _ in range(MAX_STEPS):
        colours = _mix_bits(colours + np.add.reduceat(colours[neighbours] * bonds, starts))
        previous_count, class_count = class_count, int(np.count_nonzero(np.diff(np.sort(colours)))) + 1
        if class_count == previous_count:
            break
    _, first, inverse = np.unique(colours, return_index=True, return_inverse=True)
    return np.unique(first[inverse], return_inverse=True)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """The output function of the SplitMix64 generator."""
    bits = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
