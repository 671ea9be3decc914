"""One path of `convolution.convolve_in_torch` and its gradient, fused for the CPU.

The arrays are contiguous. `features` is (nodes, components, channels), `messages` is the same with the
channels of all paths of an output degree, and `coefficients` is (edges, terms). The path's channels start
at `first_channel` and its terms at `first_term`. Components beyond a node's `input_counts` and
`output_counts` are padding, and are skipped.
"""

import numpy as np
from numba import njit

from dft.potentials.simd import WIDTH, broadcast, compile_kernel, load, store, sum_lanes


@njit(inline="always")
def _interpolate_spline(spline, offset, weights, edge):  # type: ignore[no-untyped-def]
    stride = spline.shape[1]
    return (
        broadcast(weights[edge, 0]) * load(spline, offset)
        + broadcast(weights[edge, 1]) * load(spline, offset + stride)
        + broadcast(weights[edge, 2]) * load(spline, offset + 2 * stride)
        + broadcast(weights[edge, 3]) * load(spline, offset + 3 * stride)
    )


@compile_kernel
def add_messages(
    receivers: np.ndarray,
    senders: np.ndarray,
    knots: np.ndarray,
    knot_weights: np.ndarray,
    spline: np.ndarray,
    input_counts: np.ndarray,
    output_counts: np.ndarray,
    first_term: int,
    first_channel: int,
    coefficients: np.ndarray,
    features: np.ndarray,
    messages: np.ndarray,
) -> None:
    (_, input_size, channel_count), (_, output_size, message_size) = features.shape, messages.shape
    for edge in range(len(receivers)):
        receiver, sender = receivers[edge], senders[edge]
        input_count, output_count, terms = input_counts[sender], output_counts[receiver], coefficients[edge]
        if not input_count * output_count:
            continue
        for channel in range(0, channel_count, WIDTH):
            radial = _interpolate_spline(spline, knots[edge] * channel_count + channel, knot_weights, edge)
            for k in range(output_count):
                total = broadcast(0)
                for a in range(input_count):
                    feature = load(features, (sender * input_size + a) * channel_count + channel)
                    total = total + broadcast(terms[np.uint64(first_term + k * input_size + a)]) * feature
                target = (receiver * output_size + k) * message_size + first_channel + channel
                store(messages, target, load(messages, target) + total * radial)


@compile_kernel
def add_gradients(
    receivers: np.ndarray,
    senders: np.ndarray,
    knots: np.ndarray,
    knot_weights: np.ndarray,
    spline: np.ndarray,
    input_counts: np.ndarray,
    output_counts: np.ndarray,
    first_term: int,
    first_channel: int,
    coefficients: np.ndarray,
    features: np.ndarray,
    upstream: np.ndarray,
    knot_slopes: np.ndarray,
    coefficient_gradients: np.ndarray,
    feature_gradients: np.ndarray,
    position_gradients: np.ndarray,
) -> None:
    """`upstream` is the gradient with respect to the messages; `knot_slopes` that of `knot_weights`."""
    (_, input_size, channel_count), (_, output_size, message_size) = features.shape, upstream.shape
    for edge in range(len(receivers)):
        receiver, sender = receivers[edge], senders[edge]
        input_count, output_count, terms = input_counts[sender], output_counts[receiver], coefficients[edge]
        along_edge = broadcast(0)
        if not input_count * output_count:
            continue
        for channel in range(0, channel_count, WIDTH):
            knot = knots[edge] * channel_count + channel
            radial, by_radial = _interpolate_spline(spline, knot, knot_weights, edge), broadcast(0)
            for a in range(input_count):
                source = (sender * input_size + a) * channel_count + channel
                weighted, total = load(features, source) * radial, broadcast(0)
                for k in range(output_count):
                    term = np.uint64(first_term + k * input_size + a)
                    gradient = load(
                        upstream, (receiver * output_size + k) * message_size + first_channel + channel
                    )
                    total = total + broadcast(terms[term]) * gradient
                    coefficient_gradients[edge, term] += sum_lanes(gradient * weighted)
                store(feature_gradients, source, load(feature_gradients, source) + total * radial)
                by_radial = by_radial + total * load(features, source)
            along_edge = along_edge + by_radial * _interpolate_spline(spline, knot, knot_slopes, edge)
        position_gradients[edge] += sum_lanes(along_edge)
