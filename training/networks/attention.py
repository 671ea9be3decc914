"""Attention over weighted edges, shared by CGAT and Roost."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from training.graphs.batch import AnyLinks, AnySums
from training.networks.layers import Linear, create_perceptron


class PairNetwork(nn.Module):
    """A one-hidden-layer network of h_i ‖ h_j ‖ e_ij.

    Its first layer is a sum of three terms, so it is applied to each node and each shell, not to each edge.
    """

    def __init__(self, node_size: int, edge_size: int, hidden_size: int, outputs: int) -> None:
        super().__init__()
        # The first half of the output is a node's term as a target, and the second as a source.
        self.nodes = Linear(node_size, 2 * hidden_size, bias=not edge_size)
        self.edges = Linear(edge_size, hidden_size) if edge_size else None
        self.output = Linear(hidden_size, outputs)

    def forward(self, nodes: Tensor, edges: Tensor | None, links: AnyLinks) -> Tensor:
        """`edges` has one row per shell if `links` has ranks, and otherwise one row per edge."""
        terms = self.nodes(nodes).view(2 * len(nodes), -1)
        if self.edges is not None and links.ranks is not None:
            return self.output(links.endpoint_sums.rectify_sums(terms, self.edges(edges)))
        hidden = links.endpoint_sums @ terms
        return self.output(leaky_relu_(hidden if self.edges is None else hidden.add_(self.edges(edges))))


class Heads(nn.Module):
    """The networks F_a and F_m of each head."""

    def __init__(
        self, heads: int, node_size: int, edge_size: int, hidden_size: int, outputs: int, vector: bool
    ) -> None:
        super().__init__()
        sizes = (node_size, edge_size, hidden_size)
        self.logits = nn.ModuleList(PairNetwork(*sizes, outputs if vector else 1) for _ in range(heads))
        self.messages = nn.ModuleList(PairNetwork(*sizes, outputs) for _ in range(heads))

    def attend_over_neighbours(self, nodes: Tensor, edges: Tensor | None, links: AnyLinks) -> Tensor:
        """(nodes, outputs): each head attends over a node's neighbours, and the heads are averaged."""
        return average_heads(
            [
                links.node_sums.attend(logit(nodes, edges, links), message(nodes, edges, links))
                for logit, message in zip(self.logits, self.messages, strict=True)
            ]
        )

    def attend_over_heads(self, nodes: Tensor, edges: Tensor, links: AnyLinks) -> Tensor:
        """(edges, outputs): each edge attends over the heads."""
        logits = torch.stack([network(nodes, edges, links) for network in self.logits])
        messages = torch.stack([network(nodes, edges, links) for network in self.messages])
        return (logits.softmax(dim=0) * messages).sum(dim=0)


class Pooling(nn.Module):
    """One vector per graph, by attention over its nodes. The weights may also depend on a context."""

    def __init__(self, heads: int, size: int, context_size: int, vector: bool) -> None:
        super().__init__()
        self.logits = nn.ModuleList(
            create_perceptron(size + context_size, size, size if vector else 1) for _ in range(heads)
        )
        self.messages = nn.ModuleList(create_perceptron(size, size, size) for _ in range(heads))

    def forward(self, nodes: Tensor, pool: AnySums, context: Tensor | None = None) -> Tensor:
        keys = nodes if context is None else torch.cat([nodes, context], dim=1)
        heads = zip(self.logits, self.messages, strict=True)
        return average_heads([pool.attend(logit(keys), message(nodes)) for logit, message in heads])


def average_heads(heads: list[Tensor]) -> Tensor:
    return heads[0] if len(heads) == 1 else torch.stack(heads).mean(dim=0)
