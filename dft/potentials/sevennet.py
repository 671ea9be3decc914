"""Read the checkpoints of SevenNet (Park et al., J. Chem. Theory Comput. 20, 4857, 2024).

They come with the package `sevenn`, which is not imported.
"""

import re
from dataclasses import replace
from importlib.metadata import distribution
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch

from dft.potentials.harmonics import compute_coupling
from dft.potentials.weights import (
    LayerWeights,
    NetworkWeights,
    TensorProductPath,
    compute_bessel_basis,
    compute_polynomial_envelope,
    fit_radial_spline,
    split_channels,
)

CHECKPOINTS = {
    "7net-l3i5": "SevenNet_l3i5/checkpoint_l3i5.pth",
    "7net-0": "SevenNet_0__11Jul2024/checkpoint_sevennet_0.pth",
}
_SILU_GAIN = 1.6791767923989418

State = dict[str, np.ndarray]


def read_sevennet_weights(model: str) -> NetworkWeights:
    """Read the checkpoint of `model`, a key of `CHECKPOINTS`."""
    path = distribution("sevenn").locate_file(f"sevenn/pretrained_potentials/{CHECKPOINTS[model]}")
    checkpoint = torch.load(str(path), map_location="cpu", weights_only=False)  # an installed package's file
    config = checkpoint["config"]
    state = {name: tensor.numpy() for name, tensor in checkpoint["model_state_dict"].items()}
    numbers = sorted(config["_type_map"], key=config["_type_map"].get)
    channels = [[int(size) for size in re.findall(r"(\d+)x", irreps)] for irreps in config["irreps_manual"]]
    first, *others = (_read_layer(state, i, *sizes, config) for i, sizes in enumerate(pairwise(channels)))
    (embedding,) = _read_linear(state, "onehot_to_feature_x", [len(numbers)], channels[0])
    first = replace(first, inputs=[embedding @ first.inputs[0]], skips=[embedding @ first.skips[0]])
    hidden_sizes = [channels[-1][0] // 2]
    (hidden,) = _read_linear(state, "reduce_input_to_hidden", channels[-1], hidden_sizes)
    (last,) = _read_linear(state, "reduce_hidden_to_energy", hidden_sizes, [1])
    return NetworkWeights(
        [first, *others],
        np.outer(state["rescale_atomic_energy.scale"], hidden @ last),
        state["rescale_atomic_energy.shift"],
        numbers,
        config["cutoff"],
        _SILU_GAIN,
        has_parity=False,
    )


def _read_layer(
    state: State, index: int, inputs: list[int], outputs: list[int], config: dict[str, Any]
) -> LayerWeights:
    """`inputs` and `outputs` are the channel counts of the layer's features, by degree."""
    name, gated = f"{index}_convolution", [sum(outputs), *outputs[1:]]
    triples = [
        (source, edge, target)
        for source, edge, target in product(
            range(len(inputs)), range(config["lmax"] + 1), range(len(outputs))
        )
        if abs(source - edge) <= target <= source + edge
    ]
    sizes = [inputs[source] for source, _, _ in triples]
    radial = [state[f"{name}.weight_nn.layer{layer}.weight"] for layer in range(3)]
    radial = [matrix / len(matrix) ** 0.5 * (_SILU_GAIN if i else 1) for i, matrix in enumerate(radial)]
    spline = fit_radial_spline(lambda r: _compute_basis(r, state, config), radial, config["cutoff"])
    message_sizes = np.bincount([target for _, _, target in triples], sizes).astype(int).tolist()
    matrices = _read_linear(state, f"{index}_self_interaction_2", message_sizes, gated)
    paths = []
    for degrees, part in zip(triples, split_channels(spline, sizes, axis=1), strict=True):
        output, matrices[degrees[2]] = np.split(matrices[degrees[2]], [part.shape[1]])
        key = "{}.convolution._compiled_main_left_right._w3j_{}_{}_{}".format(name, *degrees)
        coupling = (state[key] if all(degrees) else compute_coupling(*degrees)) * (2 * degrees[2] + 1) ** 0.5
        paths.append(TensorProductPath(*degrees, coupling, part, output / state[f"{name}.denominator"]))
    return LayerWeights(
        _read_linear(state, f"{index}_self_interaction_1", inputs, inputs),
        _read_linear(state, f"{index}_self_connection_intro", inputs, gated),
        paths,
        norms=[],
    )


def _compute_basis(distances: np.ndarray, state: State, config: dict[str, Any]) -> np.ndarray:
    cutoff = config["cutoff"]
    basis = compute_bessel_basis(distances, state["edge_embedding.basis_function.coeffs"], cutoff)
    if (onset := config["cutoff_function"].get("cutoff_on")) is None:
        return basis * compute_polynomial_envelope(distances, cutoff)
    x = ((cutoff**2 - distances**2) / (cutoff**2 - onset**2)).clip(max=1)
    return basis * x**2 * (3 - 2 * x)  # XPLOR's switching function


def _read_linear(state: State, name: str, inputs: list[int], outputs: list[int]) -> list[np.ndarray]:
    """One matrix for each degree that both sides have, with e3nn's fan-in normalisation."""
    shapes = list(zip(inputs, outputs, strict=False))
    parts = split_channels(
        state[f"{name}.linear.weight"], [rows * columns for rows, columns in shapes], axis=0
    )
    return [part.reshape(shape) / shape[0] ** 0.5 for part, shape in zip(parts, shapes, strict=True)]
