"""The crystal graph attention network of Schmidt et al., Sci. Adv. 7, eabi7948 (2021)."""

import torch
from torch import Tensor, nn

from training.graphs.batch import AnyLinks, Batch
from training.graphs.neighbours import NEIGHBOURS
from training.networks.architecture import Architecture
from training.networks.attention import Heads, Pooling
from training.networks.hypernetwork import Hypernetwork
from training.networks.layers import (
    ELEMENT_VECTOR_SIZE,
    Linear,
    ResidualNetwork,
    create_normalisation,
    create_perceptron,
)
from training.networks.roost import CompositionEncoder


class Step(nn.Module):
    """One round of message passing. The last has no edge update, since nothing would read it."""

    def __init__(self, architecture: Architecture, is_last: bool) -> None:
        super().__init__()
        node, edge = architecture.node_size, architecture.edge_size
        vector = architecture.attention == "vector"
        edge_update = "none" if is_last else architecture.edge_update
        self.norm = create_normalisation(node, architecture.layer_norm)
        self.heads = Heads(architecture.heads, node, edge, architecture.hidden_size, node, vector)
        self.node_update = (
            Hypernetwork(node)
            if architecture.node_update == "hyper"
            else create_perceptron(node, 2 * node, node)
        )
        self.edge_update = None if edge_update == "none" else create_perceptron(edge, edge, edge)
        self.edge_heads = (
            Heads(architecture.heads, node, edge, architecture.hidden_size, edge, vector)
            if edge_update == "attention"
            else None
        )

    def forward(
        self, nodes: Tensor, edges: Tensor, links: AnyLinks, embedding: Tensor, messages: Tensor | None
    ) -> tuple[Tensor, Tensor, AnyLinks]:
        normalised = self.norm(nodes)
        if messages is None:
            messages = self.heads.attend_over_neighbours(normalised, edges, links)
        if isinstance(self.node_update, Hypernetwork):
            nodes = nodes + self.node_update(messages, embedding)
        else:
            nodes = nodes + self.node_update(messages + normalised)
        if self.edge_update is None:
            return nodes, edges, links
        if self.edge_heads is None:
            return nodes, edges + self.edge_update(edges), links
        change = self.edge_update(self.edge_heads.attend_over_heads(normalised, edges, links))
        if links.ranks is None:
            return nodes, edges + change, links
        # From here on each edge has a state of its own, no longer its shell's.
        ranks = torch.as_tensor(links.ranks, dtype=torch.int64, device=edges.device)
        return nodes, edges[ranks] + change, links.unranked


class CGAT(nn.Module):
    """Maps a batch of crystal graphs to (graphs, outputs), by message passing and attention pooling."""

    def __init__(self, architecture: Architecture, outputs: int) -> None:
        super().__init__()
        self.composition_readout = architecture.composition_readout
        self.embedding = Linear(ELEMENT_VECTOR_SIZE, architecture.node_size, bias=False)
        self.shells = nn.Parameter(torch.empty(NEIGHBOURS, architecture.edge_size))
        if not self.shells.is_meta:  # on the meta device, random initialisation would import sympy
            nn.init.normal_(self.shells)
        self.steps = nn.ModuleList(
            Step(architecture, is_last=step == architecture.steps - 1) for step in range(architecture.steps)
        )
        self.norm = create_normalisation(architecture.node_size, architecture.layer_norm)
        self.roost = CompositionEncoder(architecture)
        self.pooling = Pooling(
            architecture.heads,
            architecture.node_size,
            architecture.roost_size,
            architecture.attention == "vector",
        )
        pooled_size = architecture.node_size + architecture.roost_size * architecture.composition_readout
        self.readout = ResidualNetwork(pooled_size, architecture.readout, outputs)

    def forward(self, batch: Batch, element_vectors: Tensor) -> Tensor:
        nodes = embedding = self.embedding(element_vectors).index_select(0, batch.numbers)
        edges, links, messages = self.shells, batch.links, batch.first_messages
        for step in self.steps:
            nodes, edges, links = step(nodes, edges, links, embedding, messages)
            messages = None
        composition = self.roost(batch.compositions, element_vectors)
        pooled = self.pooling(
            self.norm(nodes), batch.pool, composition.index_select(0, batch.composition_of_node)
        )
        if self.composition_readout:
            pooled = torch.cat([pooled, composition.index_select(0, batch.composition_of_graph)], dim=1)
        return self.readout(pooled)
