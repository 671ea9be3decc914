"""Kernels that need one pass over the edges where torch needs three to five. Tested against `RowSums`.

Tables are float32, or bfloat16 viewed as uint16. The arithmetic is float32 for both.
"""

from math import log
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from training.graphs.sparse import LOGIT_LIMIT, NEGATIVE_SLOPE

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})
f32, u32 = np.float32, np.uint32
# Taylor series of 2^x for |x| <= 1/2, highest power first; accurate to float32 precision.
_SERIES = tuple(f32(log(2) ** n / np.prod(np.arange(1, n + 1))) for n in range(6, -1, -1))


def _load_value(value: Any) -> Any: ...
def _store_value(row: Any, index: int, value: Any) -> Any: ...


@overload(_load_value)
def _specialise_load(value: Any) -> Any:
    def load_bfloat16(value: Any) -> Any:
        return u32(u32(value) << u32(16)).view(f32)

    def load_float32(value: Any) -> Any:
        return value

    return load_bfloat16 if value == types.uint16 else load_float32


@overload(_store_value)
def _specialise_store(row: Any, index: int, value: Any) -> Any:
    def store_bfloat16(row: Any, index: int, value: Any) -> Any:
        row[index] = u32(f32(value).view(u32) + u32(0x8000)) >> u32(16)

    def store_float32(row: Any, index: int, value: Any) -> Any:
        row[index] = value

    return store_bfloat16 if row.dtype == types.uint16 else store_float32


@njit(inline="always")
def _compute_score(logit: Any) -> Any:
    """2^logit in arithmetic that the compiler can vectorise, unlike a call to exp2."""
    logit = f32(LOGIT_LIMIT) if logit > f32(LOGIT_LIMIT) else logit
    logit = f32(-LOGIT_LIMIT) if logit < f32(-LOGIT_LIMIT) else logit
    shifted = logit + f32(1.5 * 2**23 + 127)  # its low bits are now the exponent of the nearest power of 2
    remainder = logit - (shifted - f32(1.5 * 2**23 + 127))
    a, b, c, d, e, f, g = _SERIES
    series = (
        ((((a * remainder + b) * remainder + c) * remainder + d) * remainder + e) * remainder + f
    ) * remainder + g
    return series * u32(f32(shifted).view(u32) << u32(23)).view(f32)


@kernel
def rectify_edges(columns: Any, nodes: Any, shells: Any, out: Any) -> None:
    """out = leaky_relu(two rows of `nodes` + one of `shells`), by each edge's three `columns`."""
    for edge in range(len(out)):
        first, second = nodes[columns[3 * edge]], nodes[columns[3 * edge + 1]]
        third, row = shells[columns[3 * edge + 2] - len(nodes)], out[edge]
        for k in range(len(row)):
            total = _load_value(first[k]) + _load_value(second[k]) + _load_value(third[k])
            # A branch-free leaky ReLU.
            rectified = f32((1 + NEGATIVE_SLOPE) / 2) * total + f32((1 - NEGATIVE_SLOPE) / 2) * abs(total)
            _store_value(row, k, rectified)


@kernel
def rectify_backward(columns: Any, out: Any, gradient: Any, totals: Any) -> None:
    """Adds to `totals`, the float32 gradient of the nodes' rows and then the shells'."""
    input_gradient = np.empty(out.shape[1], f32)
    for edge in range(len(out)):
        row, output_gradient = out[edge], gradient[edge]
        for k in range(len(row)):
            input_gradient[k] = _load_value(output_gradient[k]) * (
                f32(1) if _load_value(row[k]) > 0 else f32(NEGATIVE_SLOPE)
            )
        for term in range(3 * edge, 3 * edge + 3):
            total = totals[columns[term]]
            for k in range(len(row)):
                total[k] += input_gradient[k]


@kernel
def attend_edges(bounds: Any, weights: Any, logits: Any, messages: Any, out: Any, norms: Any) -> None:
    """Vector attention over consecutive edges. `norms` gets each softmax's denominator."""
    total = np.empty(out.shape[1], f32)
    for node in range(len(out)):
        row, norm = out[node], norms[node % len(norms)]
        total[:], norm[:] = 0, 0
        for edge in range(bounds[node], bounds[node + 1]):
            weight, logit, message = weights[edge], logits[edge], messages[edge]
            for k in range(len(row)):
                score = weight * _compute_score(_load_value(logit[k]))
                norm[k] += score
                total[k] += score * _load_value(message[k])
        for k in range(len(row)):
            _store_value(row, k, total[k] / norm[k])


@kernel
def attend_backward(
    bounds: Any,
    weights: Any,
    logits: Any,
    messages: Any,
    out: Any,
    scaled: Any,
    logit_gradients: Any,
    message_gradients: Any,
) -> None:
    """`scaled` is the output's gradient over the softmax's denominator."""
    for node in range(len(out)):
        row, output_gradient = out[node], scaled[node]
        for edge in range(bounds[node], bounds[node + 1]):
            weight, logit, message = weights[edge], logits[edge], messages[edge]
            logit_gradient, message_gradient = logit_gradients[edge], message_gradients[edge]
            for k in range(len(row)):
                weighted = weight * _compute_score(_load_value(logit[k])) * output_gradient[k]
                _store_value(message_gradient, k, weighted)
                _store_value(
                    logit_gradient,
                    k,
                    f32(log(2)) * weighted * (_load_value(message[k]) - _load_value(row[k])),
                )
