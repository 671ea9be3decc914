import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import laplace

from screening.campaign.fine_tuning import split_results
from screening.campaign.selection import (
    compute_find_probability,
    sample_unseen_indices,
    select_diverse_candidates,
)


@given(st.floats(-1, 3), st.floats(0.01, 1))
def test_find_probability_equals_the_laplace_cdf(predicted, sigma):
    expected = laplace(predicted, sigma / np.sqrt(2)).cdf(0.1)
    assert compute_find_probability(np.array([predicted]), np.array([sigma]), 0.1) == pytest.approx(
        [expected]
    )


def test_a_similar_candidate_is_selected_only_if_far_more_probable():
    sites = np.array([[1, 2, 3, 4], [1, 2, 3, 5], [6, 7, 8, 9]])
    assert select_diverse_candidates(np.array([0.9, 0.85, 0.83]), sites, 2).tolist() == [0, 2]
    assert select_diverse_candidates(np.array([0.9, 0.85, 0.7]), sites, 2).tolist() == [0, 1]
    assert len(select_diverse_candidates(np.zeros(3), sites, 5)) == 3


@given(st.integers(1, 40), st.integers(0, 50), st.integers(0, 50))
def test_sampled_indices_are_unseen_distinct_and_limited_by_the_space(size, seen, count):
    seen = np.arange(min(seen, size))
    sampled = sample_unseen_indices(size, seen, count, np.random.default_rng(0))
    assert len(set(sampled) - set(seen)) == len(sampled) == min(count, size - len(seen))


def test_held_out_results_are_new_and_share_no_chemical_system_with_the_training():
    results = [{"elements": [n % 16], "round": 1 + n // 20} for n in range(40)]
    training, held_out = split_results(results, 2, np.random.default_rng(0))
    assert {result["round"] for result in held_out} == {2}
    systems = [{result["elements"][0] for result in part} for part in (training, held_out)]
    assert [len(part) for part in systems] == [12, 4]
    assert systems[0].isdisjoint(systems[1])
