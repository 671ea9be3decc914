"""The Muon optimiser (Jordan et al., 2024), batched over matrices of equal shape.

`torch.optim.Muon` orthogonalises one matrix at a time and always in bfloat16. For a small network that takes
longer than the forward and backward passes, most of all on a CPU that has to emulate bfloat16.
`benchmarks/training_speed.py --muon-only` compares the two.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAMW_UPDATE_RMS = 0.2  # matching it lets one learning rate serve both optimisers


class Muon(torch.optim.Optimizer):
    """`lr` may be a tensor, which a recorded CUDA graph reads. `half` orthogonalises in bfloat16."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        *,
        lr: float | Tensor = 1e-3,
        weight_decay: float,
        half: bool,
        momentum: float = 0.95,
        iteration_count: int = 5,
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = torch.bfloat16 if half else torch.float32
        self.momentum, self.iteration_count = momentum, iteration_count

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if closure:
            closure()
        (group,) = self.param_groups
        matrices = group["params"]
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        gradients, momenta = [m.grad for m in matrices], [self.state[m]["momentum"] for m in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        updates = torch._foreach_lerp(gradients, momenta, self.momentum)
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        by_shape = defaultdict(list)
        for matrix, update in zip(matrices, updates, strict=True):
            by_shape[matrix.shape].append((matrix, update))
        for shape, pairs in by_shape.items():
            directions = self._orthogonalise_stack(torch.stack([update for _, update in pairs]))
            directions *= group["lr"] * (_ADAMW_UPDATE_RMS * max(shape) ** 0.5)
            torch._foreach_sub_([matrix for matrix, _ in pairs], directions.contiguous().unbind())

    def _orthogonalise_stack(self, stack: Tensor) -> Tensor:
        if stack.shape[1] > stack.shape[2]:
            return self._orthogonalise_stack(stack.mT).mT
        a, b, c = _NEWTON_SCHULZ
        stack = (stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(self.dtype)
        for _ in range(self.iteration_count):
            gram = stack @ stack.mT
            stack = torch.baddbmm(stack, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), stack, beta=a)
        return stack.float()
