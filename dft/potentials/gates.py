"""A layer's non-linearity: optional RMS normalisation, SiLU, and gates that scale the higher degrees.

Features are dictionaries by degree of (nodes, components, channels). The scalars' channels are those of the
output followed by the gates of each higher degree.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from dft.potentials import gate_kernels


@dataclass(frozen=True)
class GateWeights:
    gate_channels: list[slice]  # among the scalars, by degree
    norms: dict[int, Tensor]  # (channels,) applied after the normalisation
    is_normalised: bool
    gain: float

    def get_square_weight(self, degree: int) -> float:
        """The weight of this degree's sum of squares in the mean square."""
        return 1 / (2 * degree + 1) ** 2 / len(self.gate_channels)


def apply_gates(weights: GateWeights, features: dict[int, Tensor]) -> dict[int, Tensor]:
    if not features[0].is_cpu:
        return apply_gates_in_torch(weights, features)
    return dict(zip(features, _FusedGates.apply(weights, *features.values()), strict=True))


def apply_gates_in_torch(weights: GateWeights, features: dict[int, Tensor]) -> dict[int, Tensor]:
    """`apply_gates` for any device."""
    scale: Tensor | float = 1.0
    if weights.is_normalised:
        squares = [
            weights.get_square_weight(degree) * x.square().sum((1, 2)) for degree, x in features.items()
        ]
        scale = torch.rsqrt(torch.stack(squares).sum(dim=0) + 1e-12)[:, None, None]
    features = {degree: x * (scale * weights.norms[degree]) for degree, x in features.items()}
    gates = {
        degree: weights.gain * silu(features[0][..., weights.gate_channels[degree]]) for degree in features
    }
    return {degree: x * gates[degree] if degree else gates[0] for degree, x in features.items()}


class _FusedGates(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: GateWeights, *inputs: Tensor) -> tuple[Tensor, ...]:
        features = {degree: x.detach().numpy() for degree, x in zip(weights.norms, inputs, strict=True)}
        scale = np.ones(len(inputs[0]), np.float32)
        if weights.is_normalised:
            rows = {degree: x.reshape(len(x), -1) for degree, x in features.items()}
            scale /= np.sqrt(
                sum(weights.get_square_weight(d) * np.vecdot(x, x) for d, x in rows.items()) + 1e-12
            )
        context.weights, context.features, context.scale, context.calls = weights, features, scale, []
        outputs = []
        for degree, x in features.items():
            channels = weights.gate_channels[degree]
            norms = weights.norms[0].numpy()[channels], weights.norms[degree].numpy()
            context.calls.append((features[0], x, degree > 0, channels.start, scale, *norms, weights.gain))
            outputs.append(torch.empty(*x.shape[:2], len(norms[0])))
            gate_kernels.compute_outputs(*context.calls[-1], outputs[-1].numpy())
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.zeros(x.shape).numpy() for x in context.features.values()]
        by_log_scale = np.zeros_like(context.scale)
        for call, outer, gradient in zip(context.calls, upstream, gradients, strict=True):
            gate_kernels.compute_gradients(
                *call, outer.contiguous().numpy(), gradients[0], gradient, by_log_scale
            )
        if context.weights.is_normalised:
            for (degree, x), gradient in zip(context.features.items(), gradients, strict=True):
                factors = -context.weights.get_square_weight(degree) * by_log_scale * context.scale**2
                gate_kernels.add_scaled_rows(factors, x.reshape(len(x), -1), gradient.reshape(len(x), -1))
        return None, *map(torch.from_numpy, gradients)
