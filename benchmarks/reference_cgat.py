"""CGAT as the paper writes it: a pymatgen neighbour list, the full graph, and h_i ‖ h_j ‖ e_ij for each edge.

It takes a model's weights and none of its graph code, so it is both the baseline for speed and the tests'
independent answer.
"""

from collections.abc import Sequence
from math import log
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, linear

from dft.core.crystal import Crystal
from training.graphs.neighbours import NEIGHBOURS, SHELL_WIDTH
from training.model import Model
from training.networks.hypernetwork import Hypernetwork

# Importing torch_geometric compiles a class with TorchScript, which torch 2.16 has removed.
with patch.object(torch.jit, "script", lambda function: function, create=True):
    from torch_geometric.data import Batch, Data
    from torch_geometric.utils import scatter, softmax

BATCH_ATOMS = 160  # the fastest size measured


def build_full_graph(crystal: Crystal) -> Data:
    structure = crystal.to_pymatgen()
    radius = 2.1 * crystal.volume_per_atom ** (1 / 3)
    while True:
        centres, others, _, distances = structure.get_neighbor_list(radius)
        if np.bincount(centres[distances * SHELL_WIDTH < radius], minlength=len(crystal)).min() >= NEIGHBOURS:
            break
        radius *= 1.2
    order = np.lexsort((distances, centres))
    bounds = np.searchsorted(centres[order], np.arange(1, len(crystal)))
    edges = []
    for centre, neighbour_indices in enumerate(np.split(order, bounds)):
        neighbour_distances, sources = distances[neighbour_indices], others[neighbour_indices].tolist()
        start = rank = 0
        while start < NEIGHBOURS:
            end = int(
                neighbour_distances.searchsorted(neighbour_distances[start] * SHELL_WIDTH, side="right")
            )
            weight = min(1, (NEIGHBOURS - start) / (end - start))
            edges += [(source, centre, rank, weight) for source in sources[start:end]]
            start, rank = end, rank + 1
    table = torch.from_numpy(np.array(edges, dtype=np.float32)).T
    return Data(
        x=torch.tensor(crystal.numbers), edge_index=table[:2].long(), rank=table[2].long(), weight=table[3]
    )


def build_composition_graph(crystal: Crystal) -> Data:
    numbers, counts = torch.tensor(crystal.numbers).unique(return_counts=True)
    members = torch.arange(len(numbers))
    return Data(
        x=numbers, fraction=counts / len(crystal), edge_index=torch.cartesian_prod(members, members).T
    )


@torch.no_grad()
def predict_crystals(model: Model, crystals: Sequence[Crystal]) -> np.ndarray:
    """(crystals, targets) means."""
    batch_of = np.cumsum([len(crystal) for crystal in crystals]) // BATCH_ATOMS
    means = []
    for indices in np.split(np.arange(len(crystals)), np.flatnonzero(np.diff(batch_of)) + 1):
        graphs, compositions = (
            Batch.from_data_list([build(crystals[i]) for i in indices])
            for build in (build_full_graph, build_composition_graph)
        )
        outputs = run_cgat(model.regressor.network, model.regressor.element_vectors, graphs, compositions)
        means.append(model.regressor.centre + model.regressor.spread * outputs[:, ::2])
    return torch.cat(means).numpy()


def run_cgat(network, element_vectors: Tensor, graphs: Batch, compositions: Batch) -> Tensor:
    source, target = graphs.edge_index
    h = first = network.embedding(element_vectors[graphs.x])
    e = network.shells[graphs.rank]
    for step in network.steps:
        normalised = step.norm(h)
        z = torch.cat([normalised[target], normalised[source], e], dim=1)
        g = apply_attention(*run_heads(step.heads, z), graphs.weight, target)
        hyper = isinstance(step.node_update, Hypernetwork)
        h = h + (step.node_update(g, first) if hyper else step.node_update(g + normalised))
        if step.edge_heads:
            logits, messages = run_heads(step.edge_heads, z)
            e = e + step.edge_update((logits.softmax(dim=1) * messages).sum(dim=1))
        elif step.edge_update:
            e = e + step.edge_update(e)
    composition = run_roost(network.roost, element_vectors, compositions)
    h = network.norm(h)
    keys = torch.cat([h, composition[graphs.batch]], dim=1)
    pooled = pool_nodes(network.pooling, keys, h, torch.ones(len(h)), graphs.batch)
    return network.readout(torch.cat([pooled, composition], dim=1) if network.composition_readout else pooled)


def run_roost(encoder, element_vectors: Tensor, graphs: Batch) -> Tensor:
    source, target = graphs.edge_index
    h = torch.cat([encoder.embedding(element_vectors[graphs.x]), graphs.fraction[:, None]], dim=1)
    for step in encoder.steps:
        h = h + apply_attention(
            *run_heads(step, torch.cat([h[target], h[source]], dim=1)), graphs.fraction[source], target
        )
    return pool_nodes(encoder.pooling, h, h, graphs.fraction, graphs.batch)


def run_heads(networks, z: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the messages, each (edges, heads, channels)."""

    def apply_network(network) -> Tensor:
        weights = [*network.nodes.weight.chunk(2), *([network.edges.weight] if network.edges else [])]
        bias = network.edges.bias if network.edges else sum(network.nodes.bias.chunk(2))
        return network.output(leaky_relu(linear(z, torch.cat(weights, dim=1), bias)))

    return tuple(
        torch.stack([*map(apply_network, kind)], dim=1) for kind in (networks.logits, networks.messages)
    )


def pool_nodes(pooling, keys: Tensor, h: Tensor, weights: Tensor, owners: Tensor) -> Tensor:
    logits = torch.stack([network(keys) for network in pooling.logits], dim=1)
    return apply_attention(
        logits, torch.stack([network(h) for network in pooling.messages], dim=1), weights, owners
    )


def apply_attention(logits: Tensor, messages: Tensor, weights: Tensor, owners: Tensor) -> Tensor:
    attention = softmax(logits * log(2) + weights.log()[:, None, None], owners)
    return scatter(attention * messages, owners).mean(dim=1)
