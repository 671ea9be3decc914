"""NequIP's convolution: the sum over edges of sender features ⊗ harmonics, weighted by the radial network.

A path's tensor product on an edge is a small matrix of `coefficients` from the sender's components to the
receiver's, which is the same for every channel and layer.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dft.potentials import convolution_kernels

# The four uniform cubic B-splines of an interval, as coefficients of 1, t, t² and t³.
_B_SPLINES = torch.tensor([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


@dataclass(frozen=True)
class PathLayout:
    degrees: tuple[int, int, int]  # input, edge, output
    spline: Tensor
    first_term: int  # among the coefficients of its edge degree
    first_channel: int  # among the messages of its output degree


@dataclass(frozen=True)
class EdgeFeatures:
    """The dictionaries here and below are keyed by degree."""

    receivers: Tensor  # (edges,) nodes
    senders: Tensor
    positions: Tensor  # (edges,) the distance in spline intervals
    coefficients: dict[int, Tensor]  # (edges, terms)
    component_counts: np.ndarray  # (degrees, nodes)

    @cached_property
    def knots(self) -> Tensor:
        return self.positions.detach().long()

    @cached_property
    def _powers(self) -> Tensor:
        t = self.positions - self.knots
        return torch.stack([torch.ones_like(t), t, t * t, t * t * t]).T

    @cached_property
    def knot_weights(self) -> Tensor:
        return self._powers @ _B_SPLINES.to(self.positions.device)

    @cached_property
    def knot_slopes(self) -> Tensor:
        return self._powers[:, :3] @ (_B_SPLINES[1:] * torch.arange(1, 4)[:, None])


def convolve(
    paths: list[PathLayout],
    edges: EdgeFeatures,
    features: dict[int, Tensor],
    shapes: dict[int, tuple[int, int]],
) -> dict[int, Tensor]:
    """From `features` (nodes, components, channels) to messages, whose last two sizes are `shapes`."""
    if not edges.positions.is_cpu:
        return convolve_in_torch(paths, edges, features, shapes)
    inputs = (edges.positions, *edges.coefficients.values(), *features.values())
    return dict(zip(shapes, _FusedConvolution.apply(paths, edges, features, shapes, *inputs), strict=True))


def convolve_in_torch(
    paths: list[PathLayout],
    edges: EdgeFeatures,
    features: dict[int, Tensor],
    shapes: dict[int, tuple[int, int]],
) -> dict[int, Tensor]:
    """`convolve` for any device."""
    knots = edges.knots[:, None] + torch.arange(4, device=edges.knots.device)
    senders = {degree: feature.index_select(0, edges.senders) for degree, feature in features.items()}
    parts: dict[int, list[Tensor]] = {degree: [] for degree in shapes}
    for path in paths:
        source, edge, target = path.degrees
        size = (shapes[target][0], features[source].shape[1])
        matrices = edges.coefficients[edge].narrow(1, path.first_term, size[0] * size[1]).unflatten(1, size)
        radial = embedding_bag(knots, path.spline, per_sample_weights=edges.knot_weights, mode="sum")
        products = (matrices[..., None] * senders[source][:, None]).sum(dim=2) * radial[:, None]
        sums = products.new_zeros(len(features[0]), *products.shape[1:])
        parts[target].append(sums.index_add_(0, edges.receivers, products))
    return {degree: torch.cat(sums, dim=2) for degree, sums in parts.items()}


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        paths: list[PathLayout],
        edges: EdgeFeatures,
        features: dict[int, Tensor],
        shapes: dict[int, tuple[int, int]],
        *_: Tensor,
    ) -> tuple[Tensor, ...]:
        context.edges, context.degrees, context.calls = edges, list(shapes), []
        coefficients, inputs = _to_arrays(edges.coefficients), _to_arrays(features)
        context.coefficients, context.features = coefficients, inputs
        messages = {degree: _allocate_zeros((len(inputs[0]), *shape)) for degree, shape in shapes.items()}
        shared = [t.numpy() for t in (edges.receivers, edges.senders, edges.knots, edges.knot_weights)]
        for path in paths:
            source, edge, target = path.degrees
            counts = edges.component_counts[source], edges.component_counts[target]
            offsets = path.first_term, path.first_channel
            arguments = (*shared, path.spline.numpy(), *counts, *offsets, coefficients[edge], inputs[source])
            convolution_kernels.add_messages(*arguments, messages[target])
            context.calls.append((path.degrees, arguments))
        return tuple(map(torch.from_numpy, messages.values()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        upstream = _to_arrays(dict(zip(context.degrees, gradients, strict=True)))
        slopes = context.edges.knot_slopes.detach().numpy()
        positions = np.zeros(len(slopes), np.float32)
        coefficients, features = (
            {degree: _allocate_zeros(array.shape) for degree, array in arrays.items()}
            for arrays in (context.coefficients, context.features)
        )
        for (source, edge, target), arguments in context.calls:
            outputs = coefficients[edge], features[source], positions
            convolution_kernels.add_gradients(*arguments, upstream[target], slopes, *outputs)
        return *[None] * 4, *map(torch.from_numpy, (positions, *coefficients.values(), *features.values()))


def _to_arrays(tensors: dict[int, Tensor]) -> dict[int, np.ndarray]:
    return {degree: tensor.detach().contiguous().numpy() for degree, tensor in tensors.items()}


def _allocate_zeros(shape: tuple[int, ...]) -> np.ndarray:
    return torch.zeros(shape).numpy()  # unlike NumPy, torch aligns it to a cache line
