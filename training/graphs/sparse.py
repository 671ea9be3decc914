"""Every gather and scatter of the networks, as a product with a fixed sparse matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, leaky_relu_

NEGATIVE_SLOPE = 0.01
# Bounding the logits keeps exp finite, and saves the two passes that subtract each node's largest.
LOGIT_LIMIT = 60.0


def exponentiate_logits(logits: Tensor) -> Tensor:
    """Compute 2^logits in place. Base 2 only rescales the preceding weights, and is four times as fast."""
    logits.detach().clamp_(-LOGIT_LIMIT, LOGIT_LIMIT)
    return logits.exp2_()


@dataclass(frozen=True, eq=False)
class RowSums:
    """`sums @ table` gives rows that are weighted sums of the table's rows, in one pass over memory."""

    bounds: np.ndarray  # (rows + 1,) where each row's terms start
    columns: np.ndarray  # (terms,)
    weights: np.ndarray | None  # (terms,), or all ones
    width: int  # rows of the table
    device: torch.device

    def __matmul__(self, table: Tensor) -> Tensor:
        return _Product.apply(self, table) if table.requires_grad else self.multiply(table)

    def rectify_sums(self, nodes: Tensor, shells: Tensor) -> Tensor:
        """The leaky ReLU of the sums over the concatenation of `nodes` and `shells`."""
        return leaky_relu_(self @ torch.cat([nodes, shells]), NEGATIVE_SLOPE)

    def attend(self, logits: Tensor, messages: Tensor) -> Tensor:
        """Σ_j softmax_j(logits + log w) ⊙ messages, over the terms and weights w of each row."""
        scores = exponentiate_logits(logits)
        weighted = messages * scores if messages.requires_grad else messages.mul_(scores)
        return (self @ weighted) / (self @ scores)

    def multiply(self, table: Tensor, columns: Tensor | None = None) -> Tensor:
        """Without gradients. `columns`, if given, replace the matrix's column indices."""
        bounds, own_columns, weights = self._tensors
        columns = own_columns if columns is None else columns
        weights = None if weights is None else weights.to(table.dtype)
        return embedding_bag(
            columns, table, bounds, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    @cached_property
    def transposed(self) -> RowSums:
        from scipy.sparse import csr_array

        weights = np.ones(len(self.columns), np.float32) if self.weights is None else self.weights
        matrix = csr_array((weights, self.columns, self.bounds), (len(self.bounds) - 1, self.width)).tocsc()
        data = None if self.weights is None else matrix.data
        return RowSums(matrix.indptr, matrix.indices, data, len(self.bounds) - 1, self.device)

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return (
            torch.as_tensor(self.bounds, dtype=torch.int32, device=self.device),
            torch.as_tensor(self.columns, dtype=torch.int32, device=self.device),
            None
            if self.weights is None
            else torch.as_tensor(self.weights, dtype=torch.float32, device=self.device),
        )


class _Product(torch.autograd.Function):
    """The gradient is the product with the transpose; `embedding_bag`'s own sorts its indices every time."""

    @staticmethod
    def forward(context: Any, sums: RowSums, table: Tensor) -> Tensor:
        context.sums = sums
        return sums.multiply(table.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.sums.transposed.multiply(gradient.contiguous())
