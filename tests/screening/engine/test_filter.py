from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from screening.engine import screen as engine
from screening.engine.audit import Audit, compute_entry_margins
from screening.engine.distillation import distil_filter
from screening.engine.passes import run_filtered_pass
from screening.engine.scorer import Scorer
from screening.engine.shards import ShardRunner
from screening.engine.workers import ThreadPool
from training.model import Model


@pytest.fixture(scope="module")
def job(build_small_space, tiny_model, synthetic_hull, find_cutoff, tmp_path_factory):
    space = build_small_space(28, prototype="quaternary-heusler")
    options = {"cutoff": find_cutoff(space, 0.03), "directory": tmp_path_factory.mktemp("shards")}
    run = partial(engine.screen, space, tiny_model, synthetic_hull, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "FILTER_FROM", 0)
        return space, options, run(exact=True), run(), run()


def test_the_filter_finds_the_exact_list_with_the_full_networks_numbers(job):
    space, _, exact, filtered, _ = job
    truth = dict(zip(exact.table["index"].to_pylist(), exact.table["e_above_hull"].to_pylist(), strict=True))
    found = filtered.table["index"].to_pylist()
    assert exact.audit is None
    assert len(set(found)) == len(found) >= 0.99 * len(truth) > 1000
    assert np.allclose(filtered.table["e_above_hull"], [truth[index] for index in found], atol=1e-5)
    assert filtered.audit.lower_bound <= len(found) / len(truth)
    assert filtered.audit.scored < 0.4 * space.size


def test_probing_one_variant_saves_work_and_keeps_the_full_networks_numbers(build_small_space):
    space, cutoff = build_small_space(14), 0.6
    scorer = Scorer(space, Model.load(), None)
    candidates = scorer.load_indices(np.arange(0, space.size, 4))
    expected = scorer.score(candidates)
    distances = expected["e_above_hull"]
    noise = torch.randn(len(candidates), generator=torch.Generator().manual_seed(0))
    actual = scorer.score_filtered(candidates, cutoff, (distances - cutoff) / 0.1 + noise)
    passes = actual["e_above_hull"] <= cutoff
    assert passes.sum() >= 0.998 * (distances <= cutoff).sum() > 200
    torch.testing.assert_close(
        *({name: column[passes] for name, column in x.items()} for x in (actual, expected))
    )
    assert (actual["variant"] != expected["variant"]).float().mean() > 0.3  # those were only probed


def test_a_filtered_screen_resumes_too(job):
    *_, filtered, again = job
    assert (filtered.resumed, again.audit) == (0, filtered.audit)
    assert again.resumed > 0
    assert again.table.equals(filtered.table)


def test_a_margin_that_falls_short_is_widened(job, tiny_model, synthetic_hull):
    space, options, exact, *_ = job
    workers = ThreadPool(partial(Scorer, space, tiny_model, synthetic_hull), 1)
    inputs = (space.digest, tiny_model.digest, synthetic_hull.version, options["cutoff"])
    distilled = distil_filter(
        space, options["cutoff"], ShardRunner(options["directory"], inputs, lambda: workers)
    )
    too_narrow = replace(distilled, margin=-3.0)
    found, audit = run_filtered_pass(
        space, options["cutoff"], ShardRunner(None, (), lambda: workers), too_narrow
    )
    workers.close()
    assert audit.margin > 0
    assert len(set(found["index"])) == len(found["index"]) >= 0.99 * exact.passed


def test_the_audit_is_unbiased_and_its_bound_holds():
    random, margin, floor = np.random.default_rng(0), 2.0, 0.01
    z_scores = torch.tensor(random.laplace(size=5000))
    estimates, truths, held = [], [], []
    for _ in range(300):
        drawn = compute_entry_margins(z_scores, torch.tensor(random.random(5000)), floor) <= margin
        audit = Audit.of(z_scores[drawn].numpy(), margin, floor, scored=0)
        estimates.append((audit.recall, audit.error))
        truths.append(float(drawn.double().mean()))
        held.append(audit.lower_bound <= truths[-1])
    recalls, errors = np.array(estimates).T
    assert recalls.mean() == pytest.approx(np.mean(truths), abs=0.005)
    assert np.mean(errors**2) ** 0.5 == pytest.approx(np.std(recalls - truths), rel=0.2)
    assert np.mean(held) >= 0.93
