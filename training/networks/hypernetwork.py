"""The paper's node update: a network whose weights another network generates for each atom."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, layer_norm

from training.networks.layers import Linear, chain_layers

_LAYERS = 4  # three hidden ones and the output
_WEIGHTS_PER_CHUNK = 2**22  # generated weights are used while they are still in the cache


class HyperLinear(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.trunk = chain_layers(*(Linear(size, size, "tanh") for _ in range(_LAYERS)))
        self.weights = Linear(size, size * size)
        self.biases = Linear(size, size)

    def forward(self, condition: Tensor, rows: Tensor) -> Tensor:
        code, size = self.trunk(condition), rows.shape[1]
        if code.requires_grad or not rows.is_cpu:
            products = torch.bmm(rows[:, None], self.weights(code).view(-1, size, size))[:, 0]
        else:
            chunk_size = max(1, _WEIGHTS_PER_CHUNK // size**2)
            parts = zip(code.split(chunk_size), rows.split(chunk_size), strict=True)
            products = torch.cat([_multiply_rowwise(chunk, self.weights(codes)) for codes, chunk in parts])
        return products * size**-0.5 + self.biases(code)


def _multiply_rowwise(rows: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each row by its own matrix, through `embedding_bag`: `bmm` is slow for single rows."""
    terms = torch.arange(rows.numel(), dtype=torch.int32).view_as(rows)
    table = matrices.view(-1, rows.shape[1])
    return embedding_bag(terms, table, mode="sum", per_sample_weights=rows.to(table.dtype))


class Hypernetwork(nn.Module):
    """H(g), with weights conditioned on a learned blend of the atom's first embedding and g."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.blend = nn.Parameter(torch.zeros(()))
        self.layers = nn.ModuleList(HyperLinear(size) for _ in range(_LAYERS))

    def forward(self, messages: Tensor, embedding: Tensor) -> Tensor:
        blend_weight = self.blend.sigmoid()
        condition = blend_weight * embedding + (1 - blend_weight) * messages
        *hidden, output = self.layers
        for layer in hidden:
            messages = layer_norm(layer(condition, messages), messages.shape[1:]).tanh()
        return output(condition, messages)
