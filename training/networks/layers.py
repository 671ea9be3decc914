"""The dense building blocks."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, silu

from training.graphs.sparse import NEGATIVE_SLOPE

ELEMENT_VECTOR_SIZE = 200  # of the matscholar vectors
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
    "AVX"
)


# oneDNN has no bfloat16 kernels for AVX2 processors.
_ONEDNN_DTYPES: tuple[torch.dtype, ...] = (torch.float32,)
if _HAS_ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported():
    _ONEDNN_DTYPES += (torch.bfloat16,)

# Keyed by oneDNN's name: the in-place torch function, and oneDNN's parameters for the same activation.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], list[float]]] = {
    "none": (lambda rows: rows, []),
    "relu": (torch.relu_, []),
    "leaky_relu": (leaky_relu_, [NEGATIVE_SLOPE]),
    "swish": (partial(silu, inplace=True), []),
    "tanh": (torch.tanh_, []),
}


class Linear(nn.Linear):
    """A linear layer with a fused activation.

    Inference on x86 uses oneDNN, which on AMD processors is twice as fast as torch's default.
    """

    def __init__(self, inputs: int, outputs: int, activation: str = "none", bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.activation = activation

    def forward(self, rows: Tensor) -> Tensor:
        activate, settings = _ACTIVATIONS[self.activation]
        inference = torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")
        if _HAS_ONEDNN and inference and rows.is_cpu and rows.dtype in _ONEDNN_DTYPES:
            return torch.ops.mkldnn._linear_pointwise(
                rows, self.weight, self.bias, self.activation, settings, ""
            )
        return activate(super().forward(rows))


class ByteLinear(nn.Module):
    """A large `Linear` quantised to 8-bit integers, for approximate inference on x86. Returns bfloat16."""

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        weight, self.bias = layer.weight.detach().float(), layer.bias.detach().float()
        self.scales = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self.weight = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().char(), None)

    def forward(self, rows: Tensor) -> Tensor:
        scale = max(float(rows.abs().max()), 1e-12) / 127
        inputs = (rows.float() / scale + 128.5).byte(), scale, 128
        layer = self.weight, self.scales, self.zero_points, self.bias
        return torch.ops.onednn.qlinear_pointwise(*inputs, *layer, 1.0, 0, torch.bfloat16, "none", [], "")


def chain_layers(*layers: Linear) -> nn.Sequential:
    """Number the layers 0, 2, 4…, as in checkpoints, where the activations have the odd numbers."""
    return nn.Sequential(OrderedDict((str(2 * index), layer) for index, layer in enumerate(layers)))


def create_perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return chain_layers(Linear(inputs, hidden, "leaky_relu"), Linear(hidden, outputs))


def create_normalisation(size: int, enabled: bool) -> nn.Module:
    return nn.LayerNorm(size) if enabled else nn.Identity()


class ResidualNetwork(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(Linear(a, b, "relu") for a, b in pairwise(sizes))
        self.shortcuts = nn.ModuleList(
            nn.Identity() if a == b else Linear(a, b, bias=False) for a, b in pairwise(sizes)
        )
        self.output = Linear(sizes[-1], outputs)

    def forward(self, rows: Tensor) -> Tensor:
        for layer, shortcut in zip(self.layers, self.shortcuts, strict=True):
            rows = layer(rows) + shortcut(rows)
        # Half precision would round an energy by some 10 meV.
        with torch.autocast(rows.device.type, enabled=False):
            return self.output(rows.to(self.output.weight.dtype))
