"""Batches assembled on the device against those assembled on the host."""

import numpy as np
import pytest
import torch

from dft.core.crystal import Crystal
from training.graphs import build_graphs
from training.graphs.batch import Batch
from training.graphs.resident import BatchShape, ResidentGraphs

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def graphs():
    random = np.random.default_rng(0)
    crystals = [
        Crystal(
            np.diag(random.uniform(5, 7, 3)), random.choice([3, 8, 22, 38], size), random.random((size, 3))
        )
        for size in (1, 4, 2, 6, 3, 5)
    ]
    return build_graphs(crystals)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention": "scalar", "heads": 2},
        {"edge_update": "attention"},
        {"node_update": "hyper"},
        {"network": "roost"},
    ],
)
def test_outputs_and_gradients_equal_those_of_a_host_batch(graphs, random_model, options):
    regressor, indices = random_model(**options).regressor, np.array([3, 0, 5, 3])
    resident = ResidentGraphs(graphs, CPU)
    shape = BatchShape(*(2 * count + 3 for count in resident.compute_shape(indices[None])))

    def differentiate_batch(batch):
        outputs = torch.stack(regressor(batch))
        return outputs, torch.autograd.grad(outputs.square().sum(), list(regressor.parameters()))

    actual = differentiate_batch(resident.build_batch(torch.tensor(indices), shape))
    expected = differentiate_batch(Batch.from_graphs(graphs.take(indices)))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_the_shape_changes_only_when_a_batch_does_not_fit(graphs):
    resident = ResidentGraphs(graphs, CPU)
    shape = resident.compute_shape(np.array([[0, 2], [1, 2]]))
    assert resident.compute_shape(np.array([[0, 1]]), shape) == shape
    assert resident.compute_shape(np.array([[3, 5]]), shape).edge_count >= graphs.edge_counts[[3, 5]].sum()
