"""One degree of `gates.apply_gates_in_torch` and its gradient, fused for the CPU.

The degree's gates are the channels of `scalars` from `first_gate`. If `is_gated` they multiply `features`;
otherwise they are the output themselves.
"""

import numpy as np
from numba import njit

from dft.potentials.simd import WIDTH, broadcast, clamp, compile_kernel, load, store, sum_lanes

_TAYLOR_FACTORS = tuple(np.float32(1 / order) for order in range(7, 0, -1))


@njit(inline="always")
def _compute_sigmoid(x):  # type: ignore[no-untyped-def]
    """From exp(−x) = exp(−x/32)³², to 1e-6."""
    one, reduced = broadcast(1), clamp(x, broadcast(20)) * broadcast(-1 / 32)
    power = one
    for factor in _TAYLOR_FACTORS:
        power = one + power * (reduced * broadcast(factor))
    for _ in range(5):
        power = power * power
    return one / (one + power)


@compile_kernel
def compute_outputs(
    scalars: np.ndarray,
    features: np.ndarray,
    is_gated: bool,
    first_gate: int,
    scales: np.ndarray,
    gate_norms: np.ndarray,
    norms: np.ndarray,
    gain: float,
    outputs: np.ndarray,
) -> None:
    node_count, component_count, channel_count = outputs.shape
    for node in range(node_count):
        scale = broadcast(scales[node])
        for channel in range(0, channel_count, WIDTH):
            x = (
                load(scalars, node * scalars.shape[2] + first_gate + channel)
                * scale
                * load(gate_norms, channel)
            )
            gate = broadcast(gain) * x * _compute_sigmoid(x)
            for component in range(component_count):
                offset = (node * component_count + component) * channel_count + channel
                if is_gated:
                    store(outputs, offset, gate * scale * load(norms, channel) * load(features, offset))
                else:
                    store(outputs, offset, gate)


@compile_kernel
def compute_gradients(
    scalars: np.ndarray,
    features: np.ndarray,
    is_gated: bool,
    first_gate: int,
    scales: np.ndarray,
    gate_norms: np.ndarray,
    norms: np.ndarray,
    gain: float,
    upstream: np.ndarray,
    scalar_gradients: np.ndarray,
    feature_gradients: np.ndarray,
    log_scale_gradients: np.ndarray,
) -> None:
    """The gradients at constant `scales`, and that with respect to their logarithms."""
    node_count, component_count, channel_count = upstream.shape
    for node in range(node_count):
        scale, by_log_scale = broadcast(scales[node]), broadcast(0)
        for channel in range(0, channel_count, WIDTH):
            source = node * scalars.shape[2] + first_gate + channel
            x = load(scalars, source) * scale * load(gate_norms, channel)
            sigmoid, by_gate = _compute_sigmoid(x), broadcast(0)
            for component in range(component_count):
                offset = (node * component_count + component) * channel_count + channel
                gradient = broadcast(gain) * load(upstream, offset)
                if is_gated:
                    gradient = gradient * scale * load(norms, channel)
                    store(feature_gradients, offset, gradient * x * sigmoid)
                    gradient = gradient * load(features, offset)
                    by_log_scale = by_log_scale + gradient * x * sigmoid
                by_gate = by_gate + gradient
            by_x = by_gate * sigmoid * (broadcast(1) + x - x * sigmoid)
            store(scalar_gradients, source, by_x * scale * load(gate_norms, channel))
            by_log_scale = by_log_scale + by_x * x
        log_scale_gradients[node] += sum_lanes(by_log_scale)


@compile_kernel
def add_scaled_rows(factors: np.ndarray, rows: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(rows)):
        for offset in range(row * rows.shape[1], (row + 1) * rows.shape[1], WIDTH):
            store(totals, offset, load(totals, offset) + broadcast(factors[row]) * load(rows, offset))
