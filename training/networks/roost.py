"""Roost: attention among the elements of a composition (Goodall and Lee, Nat. Commun. 11, 6280, 2020)."""

import torch
from torch import Tensor, nn

from training.graphs.batch import Batch, Compositions
from training.networks.architecture import Architecture
from training.networks.attention import Heads, Pooling
from training.networks.layers import ELEMENT_VECTOR_SIZE, Linear, ResidualNetwork


class CompositionEncoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        size = architecture.roost_size
        self.embedding = Linear(ELEMENT_VECTOR_SIZE, size - 1)
        self.steps = nn.ModuleList(
            Heads(1, size, 0, architecture.roost_hidden_size, size, vector=False)
            for _ in range(architecture.roost_steps)
        )
        self.pooling = Pooling(1, size, 0, vector=False)

    def forward(self, compositions: Compositions, element_vectors: Tensor) -> Tensor:
        """(compositions, roost_size)"""
        embedded = self.embedding(element_vectors).index_select(0, compositions.numbers)
        members = torch.cat([embedded, compositions.fractions[:, None].to(embedded.dtype)], dim=1)
        for step in self.steps.children():
            assert isinstance(step, Heads)
            members = members + step.attend_over_neighbours(members, None, compositions.links)
        return self.pooling(members, compositions.pool)


class Roost(nn.Module):
    """The baseline whose only input is the composition."""

    def __init__(self, architecture: Architecture, outputs: int) -> None:
        super().__init__()
        self.encoder = CompositionEncoder(architecture)
        self.readout = ResidualNetwork(architecture.roost_size, architecture.readout, outputs)

    def forward(self, batch: Batch, element_vectors: Tensor) -> Tensor:
        return self.readout(self.encoder(batch.compositions, element_vectors))[batch.composition_of_graph]
