from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from screening.campaign.context import CampaignContext
from screening.campaign.file import read_settings
from screening.campaign.relaxed_pool import RelaxationCache, find_duplicate_minima
from screening.campaign.residuals import predict_residuals


def test_only_the_same_structure_is_a_duplicate(perovskite):
    cell = perovskite()
    shifted = replace(cell, frac_coords=cell.frac_coords + 0.5)
    cells = [cell, perovskite("Mg K F H"), shifted, perovskite("Na Mg F H"), cell, cell]
    e_form = [-2.0, -2.0, -2.0002, -2.0, -1.9, None]
    rows = [c.to_row() | {"e_form": e, "space_group": 123} for c, e in zip(cells, e_form, strict=True)]
    compositions = np.sort([c.numbers for c in cells])
    assert np.flatnonzero(find_duplicate_minima(pa.Table.from_pylist(rows), compositions)).tolist() == [2]


def test_the_cache_relaxes_a_compound_once_and_survives_a_corrupt_file(campaign_file, tmp_path):
    context = CampaignContext.of(read_settings(campaign_file()))
    first = RelaxationCache(context, tmp_path).relax_indices(np.array([5, 3]))
    cache = RelaxationCache(context, tmp_path)
    table = cache.relax_indices(np.array([3, 4, 5]))
    assert (cache.relaxed_count, table["index"].to_pylist()) == (1, [3, 4, 5])
    assert table.take([2, 0]).to_pylist() == first.to_pylist()

    for path in cache.directory.glob("*.parquet"):
        path.write_bytes(path.read_bytes()[:100])
    assert RelaxationCache(context, tmp_path).relax_indices(np.array([3]))["index"].to_pylist() == [3]


def test_residuals_are_learned_by_element_and_site_with_a_calibrated_sigma():
    random = np.random.default_rng(0)
    sites, distances = random.integers(1, 9, (600, 3)), random.uniform(0, 0.3, 600)
    residuals = 0.1 * (sites[:, 0] == 2) - 0.3 * distances + random.normal(0, 0.02, 600)
    training, queries = (sites[:300], distances[:300]), (sites[300:], distances[300:])
    mean, sigma = predict_residuals(np.eye(119), training, residuals[:300], queries)
    errors = mean - residuals[300:]
    assert errors.std() < 0.6 * residuals.std()
    assert (errors / sigma).std() == pytest.approx(1, abs=0.3)
