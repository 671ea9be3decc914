import numpy as np
import pytest
import torch

from dft.core.elements import PEROVSKITE_ELEMENTS
from dft.core.entry import MP2020
from dft.hull import Hull
from screening.spaces import SpaceSettings, build_space
from training.model import Model, ModelMetadata
from training.networks.architecture import Architecture
from training.networks.regressor import Regressor


@pytest.fixture(scope="session")
def tiny_model():
    """Random weights: the engine must reproduce a network's answers, whatever they are."""
    sizes = dict.fromkeys(("node_size", "edge_size", "hidden_size", "roost_size", "roost_hidden_size"), 16)
    architecture = Architecture(steps=2, readout=(16,), **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        regressor = Regressor(architecture, 2)
        regressor.element_vectors.normal_()
    targets = ("e_form", "e_above_hull")
    metadata = ModelMetadata(
        architecture=architecture, targets=targets, scale=MP2020, elements=PEROVSKITE_ELEMENTS
    )
    return Model(metadata, regressor)


@pytest.fixture(scope="session")
def synthetic_hull():
    random = np.random.default_rng(0)
    binaries = ["".join(random.choice(PEROVSKITE_ELEMENTS[:24], 2, replace=False)) for _ in range(80)]
    energies = [0.0] * len(PEROVSKITE_ELEMENTS) + list(-0.1 * random.random(80))
    return Hull.from_formulas([*PEROVSKITE_ELEMENTS, *binaries], energies)


@pytest.fixture(scope="session")
def build_small_space():
    def space(count, **settings):
        return build_space(SpaceSettings(elements=list(PEROVSKITE_ELEMENTS[:count]), **settings))

    return space


@pytest.fixture(scope="session")
def find_cutoff(tiny_model, synthetic_hull):
    """The cutoff that about this share of a space passes."""
    from screening.engine.screen import score_candidates

    def cutoff(space, share):
        sample = score_candidates(
            space, tiny_model, synthetic_hull, np.arange(0, space.size, 1 + space.size // 1000)
        )
        return float(np.quantile(sample["e_above_hull"], share))

    return cutoff
