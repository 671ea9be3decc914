"""A small network that imitates the full one on a single space, at a fraction of its cost."""

from __future__ import annotations

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad, silu
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dft.core.elements import SYMBOLS
from training.networks.layers import Linear
from training.trainer.muon import Muon

_ELEMENT_SIZE = 32  # one vector for all sites: a vector a site fits the samples better and the space worse
_WIDTH = 96
_TRAINING_BATCH = 1024
_CPU_BATCH = 2048  # stays in the cache


class Filter(nn.Module):
    """Elements and the hull's energy in; the hull distance and its expected error out."""

    def __init__(self, sites: int, weights: np.ndarray | None = None) -> None:
        super().__init__()
        self.elements = nn.Parameter(torch.empty(len(SYMBOLS), _ELEMENT_SIZE))
        self.slope = nn.Parameter(torch.empty(_WIDTH))
        self.first = Linear(sites * _ELEMENT_SIZE, _WIDTH)
        self.layers = nn.ModuleList(Linear(_WIDTH, _WIDTH, "swish") for _ in range(2))
        self.output = Linear(_WIDTH, 2)
        if weights is not None:
            vector_to_parameters(torch.tensor(weights), self.parameters())
            return
        generator = torch.Generator().manual_seed(0)  # its own, because threads share the global one
        spreads = {"elements": 0.3, "slope": 0.1, "output.weight": 0.01}
        for name, parameter in self.named_parameters():
            spread = spreads.get(name, parameter.shape[-1] ** -0.5 if parameter.ndim == 2 else 0)
            parameter.data.normal_(generator=generator).mul_(spread)

    def forward(self, numbers: Tensor, hull: Tensor) -> Tensor:
        """(n, 2), for `_decode_outputs`."""
        vectors = self.elements.index_select(0, numbers.flatten()).view(len(numbers), -1)
        return self._run_hidden_layers(self.first(vectors) + (hull[:, None] * self.slope))

    def _run_hidden_layers(self, hidden: Tensor) -> Tensor:
        hidden = silu(hidden, inplace=not hidden.requires_grad)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.output(hidden)

    def _tabulate_first_layer(self) -> Tensor:
        """The first layer as rows to add up: one for each site and element, and the hull's."""
        terms = torch.einsum("ek,wsk->sew", self.elements, self.first.weight.view(_WIDTH, -1, _ELEMENT_SIZE))
        terms[0] += self.first.bias
        return torch.cat([terms.flatten(0, 1), self.slope[None]])

    @property
    def weights(self) -> np.ndarray:
        return parameters_to_vector(self.parameters()).detach().cpu().numpy()

    @torch.inference_mode()
    def compute_z_scores(self, numbers: Tensor, hull: Tensor, cutoff: float, half: bool = False) -> Tensor:
        """(n,) how far above the cutoff each candidate is expected, in units of the expected error."""
        dtype = torch.bfloat16 if half else torch.float32
        network, table = (
            copy.deepcopy(self).to(numbers.device, dtype),
            self._tabulate_first_layer().to(numbers.device, dtype),
        )
        terms = pad(numbers, (0, 1)).int() + torch.arange(
            0, len(table), len(SYMBOLS), dtype=torch.int32, device=numbers.device
        )
        factors = pad(hull[:, None].to(dtype), (numbers.shape[1], 0), value=1)
        rows = _CPU_BATCH if numbers.is_cpu else len(numbers)
        outputs = [
            network._run_hidden_layers(embedding_bag(chunk, table, mode="sum", per_sample_weights=weights))
            for chunk, weights in zip(terms.split(rows), factors.split(rows), strict=True)
        ]
        distance, log_error = _decode_outputs(torch.cat(outputs), hull)
        # A z-score that is not a number must not discard anything.
        return ((distance - cutoff) * log_error.neg().exp()).nan_to_num(nan=0.0)

    def fit(
        self, numbers: Tensor, hull: Tensor, distances: Tensor, cutoff: float, steps: int, half: bool
    ) -> None:
        """Continue training on the full network's `distances`, with most care near the cutoff."""
        self.to(numbers.device)
        matrices = [self.first.weight, *(p for p in self.layers.parameters() if p.ndim == 2)]
        others = [parameter for parameter in self.parameters() if all(parameter is not m for m in matrices)]
        optimisers = (
            Muon(matrices, lr=0.025, weight_decay=0.03, half=half, momentum=0.9, iteration_count=4),
            torch.optim.AdamW(others, lr=0.02, weight_decay=0.1, betas=(0.9, 0.99), fused=True),
        )
        sample_weights = 1 / (1 + 3 * (distances - cutoff).clamp(min=0))
        generator = torch.Generator().manual_seed(steps)
        batches = torch.randint(len(numbers), (steps, _TRAINING_BATCH), generator=generator)
        for step, rows in enumerate(batches.to(numbers.device)):
            with torch.autocast(numbers.device.type, torch.bfloat16, enabled=half):
                distance, log_error = _decode_outputs(self(numbers[rows], hull[rows]), hull[rows])
            error = (distance - distances[rows]).abs()
            (
                sample_weights[rows] * error + 0.03 * (error.detach() * log_error.neg().exp() + log_error)
            ).mean().backward()
            for optimiser in optimisers:
                ramp = min((step + 1) / (0.05 * steps), (steps - step) / (0.95 * steps))
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * ramp
                optimiser.step()
                optimiser.zero_grad()


def _decode_outputs(outputs: Tensor, hull: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets start an untrained filter at an energy of 1 ± 0.14 eV/atom."""
    energy, log_error = outputs.float().unbind(dim=1)
    return energy + 1 - hull, log_error / 2 - 2
