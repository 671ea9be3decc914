from dataclasses import replace

import pytest
import torch

from training.graphs import build_graphs
from training.graphs.batch import Batch
from training.graphs.sparse import RowSums


@pytest.fixture
def links(perovskite):
    return Batch.from_graphs(build_graphs([perovskite([19, 12, 9, 1], 0.9)]), fused=True).links


def compute_output_and_gradients(operation, tables, dtype):
    tables = [table.to(dtype).requires_grad_() for table in tables]
    out = operation(*(table.clone() for table in tables))
    (out * torch.linspace(-1, 1, out.shape[1])).sum().backward()
    return [out.double(), *(table.grad.double() for table in tables)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 2e-2)])
def test_fused_kernels_equal_torch_in_double_precision(links, dtype, tolerance):
    torch.manual_seed(0)
    plain, edges = replace(links, sums_class=RowSums), len(links.sources)
    cases = [
        (links.endpoint_sums.rectify_sums, plain.endpoint_sums.rectify_sums, (2 * len(links.degrees), 24)),
        (links.node_sums.attend, plain.node_sums.attend, (edges, edges)),
    ]
    for fused, reference, sizes in cases:
        tables = [torch.randn(size, 37).to(dtype).double() for size in sizes]
        actual, expected = (
            compute_output_and_gradients(fused, tables, dtype),
            compute_output_and_gradients(reference, tables, torch.double),
        )
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_extreme_logits_stay_finite_and_nan_propagates(links):
    logits = torch.linspace(-1e4, 1e4, len(links.sources))[:, None].repeat(1, 16)
    logits[0, 3] = torch.nan
    out = links.node_sums.attend(logits, torch.ones_like(logits))
    assert out.isnan().nonzero().tolist() == [[0, 3]]
    torch.testing.assert_close(out.nan_to_num(1), torch.ones_like(out))
