from functools import cache

import numpy as np
import pytest
import torch

from dft.core.crystal import Crystal
from training.model import Model
from training.networks.architecture import Architecture
from training.networks.regressor import Regressor

SMALL = {
    "node_size": 16,
    "edge_size": 8,
    "hidden_size": 12,
    "roost_size": 8,
    "roost_hidden_size": 8,
    "readout": (16, 8),
}
POSITIONS = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]]) / 2


@pytest.fixture(scope="session")
def shipped():
    return Model.load()


@pytest.fixture(scope="session")
def perovskite():
    """The ABC2D cell of four atomic numbers."""

    def build(sites, c_over_a=1.0):
        return Crystal(np.diag([4, 4, 4 * c_over_a]), np.array(sites)[[0, 1, 2, 2, 3]], POSITIONS)

    return build


@pytest.fixture(scope="session")
def random_model(shipped):
    """A small network with these options. Its weights are large, so that every layer affects the output."""

    @cache
    def build(**options):
        architecture = Architecture(**SMALL | options)
        torch.manual_seed(0)
        regressor = Regressor(architecture, len(shipped.targets))
        regressor.element_vectors = shipped.regressor.element_vectors.clone()
        for weights in regressor.parameters():
            if weights.ndim == 2:
                torch.nn.init.normal_(weights, std=weights.shape[1] ** -0.5)
        return Model(shipped.metadata.model_copy(update={"architecture": architecture}), regressor)

    return build


@pytest.fixture(scope="session")
def synthetic_data(perovskite):
    """300 perovskites whose energy is a known function of which element sits where."""
    sites = np.random.default_rng(0).choice([3, 8, 9, 12, 19, 22, 23, 38], (300, 4))
    return [perovskite(row, 1.1) for row in sites], np.sqrt(sites) @ [0.2, -0.1, 0.3, 0.1] - 3
