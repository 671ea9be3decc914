"""The full network and the hull, applied to candidates of one space on one device."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor

from screening.engine.batching import BatchedPredictor
from screening.engine.table import Columns
from screening.engine.targets import choose_target
from screening.spaces import PrototypeSpace
from screening.spaces.numbering import Numbering
from screening.spaces.prototype import Prototype
from training.graphs import build_site_graph
from training.model import Model
from training.networks.regressor import has_half_precision

if TYPE_CHECKING:
    from dft.hull import Hull

Array = TypeVar("Array", np.ndarray, Tensor)

# Half precision only sorts out what lies further than this above the cutoff (eV/atom).
HALF_PRECISION_BAND = 0.03
_HALF_PRECISION_FROM = 10_000  # candidates; for fewer, a second set of tables costs more than it saves
_HALF_PRECISION_UP_TO = 0.5  # eV/atom; with a higher cutoff too many would be scored twice
_ALWAYS_RESCORED = 32
# Below this z-score of a filter nearly all candidates would be scored twice, so they skip the rough pass.
_LIKELY_Z_SCORE = 0.8
_MIN_VARIANT_SAMPLE = 100  # candidates from which the gap between variants is estimated
_VARIANT_GAP_QUANTILE = 0.995


@dataclass(frozen=True)
class Candidates:
    indices: Tensor  # (n,)
    numbers: Tensor  # (n, sites)
    hull: Tensor  # (n,) the hull's energy at each composition; zero when the model gives the distance itself
    group_size: int = 1  # so many consecutive ones always have the same composition

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor) -> Candidates:
        return Candidates(self.indices[rows], self.numbers[rows], self.hull[rows])


class Scorer:
    def __init__(
        self,
        space: PrototypeSpace,
        model: Model,
        hull: Hull | None,
        device: str = "cpu",
        expected: int | None = None,
    ) -> None:
        """`expected` is how many candidates it will see, if not the whole space."""
        self.space, self.device = space, torch.device(device)
        self.target = choose_target(model, hull, space.atomic_numbers)
        self.hull = hull if self.target == "e_form" else None
        self.model = model if model.device == self.device else copy.deepcopy(model).to(self.device)
        expected = space.size if expected is None else expected
        self.half = expected >= _HALF_PRECISION_FROM and has_half_precision(self.device)
        graphs = [build_site_graph(cell) for cell in space.cells]
        self._probe_variant = len(graphs) // 2

        @cache
        def get_network(half: bool, probe_only: bool = False) -> BatchedPredictor:
            selected = [graphs[self._probe_variant]] if probe_only else graphs
            return BatchedPredictor(
                self.model.create_predictor(selected, space.atomic_numbers, half=half, expected=expected)
            )

        self.network = get_network

    def load_range(self, start: int, stop: int) -> Candidates:
        """A range of the space. Only its chemical systems and hull energies travel to the device."""
        numbers, energies, group_size = [], [], stop - start
        for block, systems, part in self.space.iterate_spans(start, stop):
            requested = part if isinstance(part, slice) else self.to_tensor(part)
            numbers.append(
                self.to_tensor(systems)[:, self.to_tensor(block.patterns)].flatten(0, 1)[requested]
            )
            _, first, counts = np.unique(block.composition, return_index=True, return_counts=True)
            compositions = systems[:, block.patterns[first]].reshape(-1, len(self.space.sites))
            energy = self.compute_hull_energy(compositions).view(len(systems), -1)
            energies.append(energy[:, self.to_tensor(block.composition)].flatten()[requested])
            group_size = (
                math.gcd(group_size, part.start, part.stop, *counts.tolist())
                if isinstance(part, slice)
                else 1
            )
        indices = torch.arange(start, stop, device=self.device)
        return Candidates(indices, torch.cat(numbers), torch.cat(energies), group_size)

    def load_indices(self, indices: np.ndarray) -> Candidates:
        numbers = self.space.numbers(indices)
        return Candidates(self.to_tensor(indices), self.to_tensor(numbers), self.compute_hull_energy(numbers))

    def load_numbers(self, numbers: np.ndarray) -> Candidates:
        """Candidates from (n, sites) atomic numbers. Their indices are their rows."""
        indices = torch.arange(len(numbers), device=self.device)
        return Candidates(indices, self.to_tensor(numbers).long(), self.compute_hull_energy(numbers))

    def score(self, candidates: Candidates, half: bool = False) -> dict[str, Tensor]:
        """The columns of each candidate's lowest variant. `half` computes in bfloat16."""
        return self._select_lowest(candidates, *self.network(half)(candidates.numbers, candidates.group_size))

    def score_probe_variant(self, candidates: Candidates) -> dict[str, Tensor]:
        """An estimate of `score` from one variant, in half precision where the device has it."""
        return self._select_lowest(candidates, *self.network(self.half, True)(candidates.numbers))

    def score_mixed_precision(self, candidates: Candidates, cutoff: float) -> dict[str, Tensor]:
        """Like `score`, but what lies clearly above `cutoff` may be in half precision."""
        if not self.half or cutoff > _HALF_PRECISION_UP_TO or len(candidates) <= _ALWAYS_RESCORED:
            return self.score(candidates)
        return self._rescore_near(candidates, cutoff)

    def score_filtered(self, candidates: Candidates, cutoff: float, z_scores: Tensor) -> dict[str, Tensor]:
        """Like `score`, but what lies clearly above `cutoff` may be scored at one variant only.

        The candidates that a filter's `z_scores` put near the cutoff are scored in full. They show how far
        the probe variant can lie above the lowest one, and so which of the others need all their variants.
        """
        is_likely = z_scores < _LIKELY_Z_SCORE
        likely, others = candidates[is_likely], candidates[~is_likely]
        mean, sigma = self.network(False)(likely.numbers)
        if mean.shape[1] > 1 and len(likely) >= _MIN_VARIANT_SAMPLE:
            energies = mean[:, :, self._output]
            gap = float(
                (energies[:, self._probe_variant] - energies.amin(dim=1)).quantile(_VARIANT_GAP_QUANTILE)
            )
            rest = self.score_probe_variant(others)
            is_near = ~(rest["e_above_hull"] > cutoff + gap + HALF_PRECISION_BAND * self.half)
            precise = self.score(others[is_near])
            rest = {name: column.masked_scatter(is_near, precise[name]) for name, column in rest.items()}
        else:
            rest = self.score_mixed_precision(others, cutoff)
        order = (~is_likely).argsort(stable=True).argsort()
        first = self._select_lowest(likely, mean, sigma)
        return {name: torch.cat([column, rest[name]])[order] for name, column in first.items()}

    def _select_lowest(self, candidates: Candidates, mean: Tensor, sigma: Tensor) -> dict[str, Tensor]:
        lowest, variant = mean[:, :, self._output].min(dim=1)
        best = torch.arange(len(candidates), device=self.device), variant
        columns = {
            "index": candidates.indices,
            "variant": variant.to(torch.int8),
            "e_above_hull": lowest - candidates.hull,
            "sigma": sigma[best][:, self._output],
        }
        if "e_form" in self.model.targets:
            columns["e_form"] = mean[best][:, self.model.targets.index("e_form")]
        return columns

    def _rescore_near(self, candidates: Candidates, cutoff: float) -> dict[str, Tensor]:
        columns = self.score(candidates, half=True)
        rough = columns["e_above_hull"].nan_to_num(nan=-math.inf)
        band, lowest = HALF_PRECISION_BAND, float(rough.kthvalue(_ALWAYS_RESCORED).values)
        while True:
            near = rough <= max(cutoff + band, lowest)
            precise = self.score(candidates[near])
            # The band is checked against the errors that this very rescoring has shown.
            error = float((precise["e_above_hull"] - rough[near]).abs().max())
            if not error > band or near.all():
                return {name: column.masked_scatter(near, precise[name]) for name, column in columns.items()}
            band = 2 * error

    @property
    def _output(self) -> int:
        return self.model.targets.index(self.target)

    def compute_hull_energy(self, numbers: np.ndarray) -> Tensor:
        if self.hull is None:
            return torch.zeros(len(numbers), device=self.device)
        return self.to_tensor(self.hull.energy(numbers, self.space.amounts).astype(np.float32))

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)  # a copy: Ray's and Arrow's arrays are read-only


def create_scorer(
    prototype: Prototype,
    elements: np.ndarray,
    model: Model,
    hull: Hull | None,
    expected: int,
    device: str = "cpu",
) -> Scorer:
    """Create a scorer for `expected` decorations of `prototype` with the atomic numbers `elements`."""
    # The scorer takes only the cells and the elements from its space, so one site lists all the elements.
    options = [(number,) for number in elements.tolist()]
    choices = {(site,): options[:1] if site else options for site in range(len(prototype.sites))}
    space = PrototypeSpace(prototype, Numbering(prototype, choices, [], repeats=True))  # type: ignore[arg-type]
    return Scorer(space, model, hull, device, expected)


def select_under_cutoff[Array: (np.ndarray, Tensor)](
    columns: dict[str, Array], cutoff: float
) -> dict[str, Array]:
    kept = columns["e_above_hull"] <= cutoff
    return {name: column[kept] for name, column in columns.items()}


def concatenate_columns(parts: Iterable[Columns]) -> Columns:
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def to_host(columns: dict[str, Tensor]) -> Columns:
    return {name: column.cpu().numpy() for name, column in columns.items()}
