"""Fast inference for many decorations of the same few graphs.

It runs the same modules as any other batch. The batch's sparse matrices are built once, and only its
elements change; the composition is evaluated once for all variants; the first step is looked up.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from dft.core.elements import SYMBOLS
from training.graphs import Graphs
from training.graphs.batch import Batch, Links
from training.graphs.sparse import exponentiate_logits
from training.networks.attention import average_heads
from training.networks.cgat import CGAT, Step
from training.networks.regressor import Regressor


class BatchTemplate:
    """A batch of `rows` decorations of the graphs of `sites`, without elements yet."""

    def __init__(self, sites: Graphs, device: torch.device, fused: bool, rows: int, group_size: int) -> None:
        self.group_size = group_size
        labels = np.tile(np.arange(sites.numbers.max() + 1), (rows, 1))
        self.batch = Batch.from_graphs(
            sites.decorate(labels), device, variants=len(sites) * group_size, pad=False, fused=fused
        )
        self.site_of_node = torch.as_tensor(sites.numbers, device=device)
        self.site_of_target = self.site_of_node.repeat_interleave(
            torch.as_tensor(sites.degrees, device=device)
        )
        self.site_of_source = torch.as_tensor(sites.numbers[sites.neighbours], device=device)
        self.ranks = torch.as_tensor(sites.ranks, dtype=torch.int64, device=device)

    def fill_elements(self, numbers: Tensor) -> Batch:
        """`numbers` is (rows, sites). Sites with the same element add up to that element's fraction."""
        compositions, members = self.batch.compositions, numbers[:: self.group_size]
        same = members[:, :, None] == members[:, None, :]
        fractions = (same * compositions.fractions.view(len(members), 1, -1)).sum(dim=2)
        return replace(
            self.batch,
            numbers=numbers[:, self.site_of_node].flatten(),
            compositions=replace(compositions, numbers=members.flatten(), fractions=fractions.flatten()),
        )


class PairTable:
    """The first step's scores and messages, which depend only on two elements and a shell."""

    def __init__(
        self, regressor: Regressor, elements: np.ndarray, shell_count: int, dtype: torch.dtype
    ) -> None:
        network, device = regressor.network, regressor.centre.device
        assert isinstance(network, CGAT)
        step = network.steps[0]
        assert isinstance(step, Step)
        self.elements, self.shell_count = elements, shell_count
        element_count = len(elements)
        self.element_indices = torch.zeros(len(SYMBOLS), dtype=torch.int64, device=device)
        self.element_indices[elements] = torch.arange(element_count, device=device)
        _, sources, ranks = np.indices((element_count, element_count, shell_count)).reshape(3, -1)
        links = Links(
            np.full(element_count, element_count * shell_count), sources, ranks, np.ones(len(ranks)), device
        )
        inputs = (step.norm(network.embedding(regressor.element_vectors[elements])), network.shells, links)
        self.heads = []
        for logit, message in zip(step.heads.logits, step.heads.messages, strict=True):
            scores, messages = exponentiate_logits(logit(*inputs)), message(*inputs)
            self.heads.append((scores.to(dtype), (messages * scores).to(dtype)))

    def look_up_messages(self, template: BatchTemplate, numbers: Tensor) -> Tensor:
        """(nodes, node_size): what the first step's attention gives for these decorations."""
        indices = self.element_indices[numbers]
        pairs = indices[:, template.site_of_target] * len(self.elements) + indices[:, template.site_of_source]
        rows = (pairs * self.shell_count + template.ranks).flatten().int()
        assert isinstance(template.batch.links, Links)
        sum_edges = partial(template.batch.links.node_sums.multiply, columns=rows)
        return average_heads([sum_edges(weighted).div_(sum_edges(scores)) for scores, weighted in self.heads])


class PrototypePredictor:
    """Predicts decorations of one prototype's graphs, with tensors on the model's device as input and output.

    Create it with `Model.create_predictor`. If `elements` is given, only those atomic numbers may occur, and
    the first step is looked up in a `PairTable`.
    """

    def __init__(
        self,
        regressor: Regressor,
        sites: Graphs,
        elements: np.ndarray | None,
        half: bool,
        fused: bool,
        rows: int,
    ) -> None:
        self.regressor = regressor.to_half_precision() if half else regressor
        self.sites, self.rows = sites, rows
        self.device = regressor.centre.device
        self.template = lru_cache(maxsize=16)(partial(BatchTemplate, sites, self.device, fused))
        self.table = None
        if elements is not None and isinstance(regressor.network, CGAT):
            with torch.inference_mode():
                dtype = torch.bfloat16 if half else torch.float32
                self.table = PairTable(regressor, elements, int(sites.ranks.max()) + 1, dtype)

    @torch.inference_mode()
    def __call__(
        self, numbers: Tensor, *, rows: int | None = None, group_size: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Predict n decorations.

        Args:
            numbers: Atomic numbers (n, sites).
            rows: The approximate number of decorations per batch.
            group_size: The number of consecutive rows that share a composition.

        Returns:
            The mean and σ, each (n, variants, targets).
        """
        rows = rows or self.rows
        group_size = group_size if group_size <= rows and len(numbers) % group_size == 0 else 1
        rows -= rows % group_size
        means, log_sigmas = torch.empty(
            2, len(numbers), len(self.sites), len(self.regressor.centre), device=self.device
        )
        for start in range(0, len(numbers), rows):
            chunk = numbers[start : start + rows]
            template = self.template(len(chunk), group_size)
            batch = template.fill_elements(chunk)
            if self.table is not None:
                batch = replace(batch, first_messages=self.table.look_up_messages(template, chunk))
            for results, part in zip((means, log_sigmas), self.regressor(batch), strict=True):
                results[start : start + rows] = part.unflatten(0, (len(chunk), -1))
        return means, self.regressor.compute_sigma(log_sigmas)
