"""The paper's three-dimensional ElemNet: one periodic table a site, a convolution, and a deep network."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS, SYMBOLS
from dft.core.errors import InputError
from training.graphs.batch import Batch
from training.graphs.sparse import RowSums
from training.networks.architecture import Architecture
from training.networks.layers import Linear, ResidualNetwork

PERIODS, GROUPS = 6, 17  # H to Bi without the noble gases and Ce–Lu
_NOBLE_GASES = (0, 2, 10, 18, 36, 54, 86)


def get_table_position(number: int) -> tuple[int, int]:
    """Return the zero-based period and group of an element of the perovskite space."""
    period = sum(number > gas for gas in _NOBLE_GASES[1:])
    from_left = number - _NOBLE_GASES[period] - 1
    on_left = from_left < (3 if period > 2 else 2)
    return period, from_left if on_left else GROUPS - (_NOBLE_GASES[period + 1] - number)


class ElemNet(nn.Module):
    cells: Tensor

    def __init__(self, architecture: Architecture, outputs: int) -> None:
        super().__init__()
        self.atoms = architecture.atoms
        cells = torch.full((len(SYMBOLS),), -1)
        for symbol in PEROVSKITE_ELEMENTS:
            period, group = get_table_position(NUMBERS[symbol])
            cells[NUMBERS[symbol]] = period * GROUPS + group
        self.register_buffer("cells", cells)
        self.convolution = nn.Conv3d(1, 92, (1, PERIODS, 3))
        widths = [92 * self.atoms * (GROUPS - 2), *architecture.readout]
        layers = [Linear(a, b) for a, b in pairwise(widths)]
        for layer in layers:  # with torch's default, activations vanish over this many layers
            nn.init.kaiming_normal_(layer.weight)
        self.layers = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
        self.readout = ResidualNetwork(widths[-1], (), outputs)

    def forward(self, batch: Batch, element_vectors: Tensor) -> Tensor:
        assert isinstance(batch.pool, RowSums), "ElemNet reads the cells' sizes on the host"
        cells = self.cells[batch.numbers[: len(batch.pool.columns)]]
        if (np.diff(batch.pool.bounds) != self.atoms).any() or (cells < 0).any():
            raise InputError(
                f"ElemNet takes cells of {self.atoms} atoms, H to Bi without noble gases and Ce–Lu"
            )
        tables = one_hot(cells, PERIODS * GROUPS).view(-1, 1, self.atoms, PERIODS, GROUPS)
        return self.readout(self.layers(self.convolution(tables.to(element_vectors.dtype)).relu().flatten(1)))
