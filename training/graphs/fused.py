"""`RowSums` for large jobs on a CPU: numba kernels replace its two most expensive operations."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

from training.graphs import kernels
from training.graphs.sparse import RowSums

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Stop glibc from releasing a batch's memory, which the next batch would page-fault in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**29)
        mallopt(_M_TOP_PAD, 2**27)  # without this padding, a thread's 64 MiB heaps are released


class FusedRowSums(RowSums):
    def rectify_sums(self, nodes: Tensor, shells: Tensor) -> Tensor:
        return _FusedRectify.apply(self, nodes, shells)

    def attend(self, logits: Tensor, messages: Tensor) -> Tensor:
        if logits.shape != messages.shape:  # scalar attention has few scores, and so little to gain
            return super().attend(logits, messages)
        return _FusedAttention.apply(self, logits, messages)

    @property
    def segments(self) -> tuple[np.ndarray, np.ndarray]:
        bounds, _, weights = self._tensors
        assert weights is not None
        return bounds.numpy(), weights.numpy()


def _view_as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Return views without copying. NumPy has no bfloat16, so that is viewed as uint16."""
    return [(t.view(torch.uint16) if t.dtype == torch.bfloat16 else t).detach().numpy() for t in tensors]


class _FusedRectify(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sums: RowSums, nodes: Tensor, shells: Tensor) -> Tensor:
        out = nodes.new_empty(len(sums.bounds) - 1, nodes.shape[1])
        kernels.rectify_edges(sums.columns, *_view_as_arrays(nodes, shells, out))
        context.sums, context.sizes = sums, (len(nodes), len(shells))
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = context.saved_tensors
        totals = torch.zeros(sum(context.sizes), out.shape[1])
        kernels.rectify_backward(context.sums.columns, *_view_as_arrays(out, gradient.contiguous(), totals))
        return None, *totals.to(out.dtype).split(context.sizes)


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sums: FusedRowSums, logits: Tensor, messages: Tensor) -> Tensor:
        out = messages.new_empty(len(sums.bounds) - 1, messages.shape[1])
        norms = torch.empty(len(out) if logits.requires_grad else 1, out.shape[1])
        kernels.attend_edges(*sums.segments, *_view_as_arrays(logits, messages, out, norms))
        context.sums = sums
        context.save_for_backward(logits, messages, out, norms)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        logits, messages, out, norms = context.saved_tensors
        results = torch.empty_like(logits), torch.empty_like(messages)
        for result in results:
            result[context.sums.bounds[-1] :] = 0  # padding rows, which belong to no sum
        scaled = (gradient / norms).contiguous()
        kernels.attend_backward(
            *context.sums.segments, *_view_as_arrays(logits, messages, out, scaled, *results)
        )
        return None, *results
