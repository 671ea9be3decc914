import copy
import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from dft.core.errors import InputError
from dft.hull import Hull
from screening.engine import scorer as scoring
from screening.engine.batching import BatchedPredictor
from screening.engine.scorer import Scorer
from screening.engine.screen import score_candidates, screen
from screening.spaces.catalogue import BUILT_IN
from training.model import Model


@pytest.mark.parametrize(
    "settings",
    [{"prototype": prototype.name} for prototype in BUILT_IN]
    + [{"repeats": True, "must_contain": ["C"]}, {"charge_neutral": True, "sites": {"C": ["O", "H"]}}],
    ids=str,
)
def test_a_screen_equals_whole_structures_against_the_hull(
    settings, build_small_space, tiny_model, synthetic_hull
):
    space = build_small_space(5, **settings)
    table = screen(space, tiny_model, synthetic_hull, cutoff=math.inf).table
    assert sorted(table["index"].to_pylist()) == list(range(space.size))
    assert np.all(np.diff(table["e_above_hull"]) >= 0)
    for row in table.to_pylist()[:: 1 + space.size // 6]:
        crystals = [space.crystal(row["index"], variant) for variant in range(len(space.variants))]
        prediction = tiny_model.predict(crystals)
        e_form = prediction.mean["e_form"]
        distance = synthetic_hull.e_above_hull([crystals[0].formula], [e_form.min()])[0]
        expected = [distance, e_form[row["variant"]], prediction.sigma["e_form"][row["variant"]]]
        assert [row["e_above_hull"], row["e_form"], row["sigma"]] == pytest.approx(expected, abs=1e-5)
        assert (row["formula"], row["c_over_a"]) == (crystals[0].formula, space.variants[row["variant"]])


def test_without_a_hull_the_direct_output_is_used(build_small_space, tiny_model):
    space = build_small_space(4)
    screening = screen(space, tiny_model, cutoff=math.inf, top=1)
    crystals = [space.crystal(index, variant) for index in range(24) for variant in range(4)]
    lowest = tiny_model.predict(crystals).mean["e_above_hull"].min()
    assert (screening.target, screening.passed) == ("e_above_hull", 24)
    assert screening.table["e_above_hull"].to_pylist() == pytest.approx([lowest], abs=1e-5)
    assert screen(space, tiny_model, cutoff=-50).table.schema == screening.table.schema


def test_half_precision_changes_no_result(
    build_small_space, tiny_model, synthetic_hull, find_cutoff, monkeypatch
):
    monkeypatch.setattr(scoring, "has_half_precision", lambda device: True)
    monkeypatch.setattr(scoring, "HALF_PRECISION_BAND", 1e-9)  # so that it must find its own band
    space = build_small_space(12)
    cutoff = find_cutoff(space, 0.1)
    table = screen(space, tiny_model, synthetic_hull, cutoff=cutoff).table
    precise = score_candidates(space, tiny_model, synthetic_hull, np.arange(space.size))[
        "e_above_hull"
    ].to_numpy()
    assert set(np.flatnonzero(precise < cutoff - 1e-6)) <= set(table["index"].to_numpy())
    assert np.abs(precise[table["index"]] - table["e_above_hull"]).max() < 1e-5


def test_finished_shards_are_kept_until_an_input_changes(
    build_small_space, tiny_model, synthetic_hull, tmp_path
):
    def run(model=tiny_model, hull=synthetic_hull, cutoff=9):
        return screen(space, model, hull, cutoff=cutoff, directory=tmp_path)

    space = build_small_space(23, prototype="ABX3")
    first = run()
    lost, damaged, _ = sorted(tmp_path.glob("*/*.parquet"))
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:1000])
    second = run()
    assert (first.resumed, second.resumed, run().resumed) == (0, 1, 3)
    assert second.table.equals(first.table)

    shifted = copy.deepcopy(tiny_model.regressor)
    shifted.centre += 0.1
    assert run(model=Model(tiny_model.metadata, shifted)).resumed == 0
    assert run(hull=synthetic_hull.add(["LiH"], [-1.0], synthetic_hull.scale)).resumed == 0
    assert run(cutoff=8).resumed == 0


def test_a_model_or_hull_that_does_not_fit_is_refused_before_any_work(
    build_small_space, tiny_model, tmp_path
):
    refusals = {
        "never trained on U": (build_small_space(4, sites={"A": ["U"]}), None),
        "no phase of pure Be, B": (build_small_space(4), Hull.from_formulas(["LiH"], [-0.4])),
        "not on rpbe": (build_small_space(4), Hull.from_formulas(["LiHBeB"], [-0.4], "rpbe")),
    }
    for message, (space, hull) in refusals.items():
        with pytest.raises(InputError, match=message):
            screen(space, tiny_model, hull, directory=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_batch_halves_until_it_fits(build_small_space, tiny_model):
    scorer = Scorer(build_small_space(6), tiny_model, None)
    batches, numbers = scorer.network(False), scorer.load_range(0, 360).numbers

    def limit_memory(numbers, rows, group_size):
        if rows > 4:
            raise torch.OutOfMemoryError
        return batches.network(numbers, rows=rows, group_size=group_size)

    limit_memory.rows = 64
    shrinking = BatchedPredictor(limit_memory)
    assert torch.allclose(shrinking(numbers, 6)[0], batches(numbers)[0], atol=1e-5)
    assert shrinking.rows == 4


@pytest.mark.parametrize("half", [False, True])
def test_scoring_never_reads_back_from_the_device(
    half, build_small_space, tiny_model, synthetic_hull, monkeypatch
):
    """Tensors on the `meta` device hold no data, and cannot be mixed with the CPU's."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which does not know `meta`
    scorer = Scorer(build_small_space(5), tiny_model, synthetic_hull, "meta")
    edges = len(scorer.network(half).network.sites.ranks)
    with monkeypatch.context() as setup:  # the first batch may read: it comes before a GPU records
        setup.setattr(torch.Tensor, "repeat_interleave", lambda sites, _: sites.new_empty(edges))
        scorer.score(scorer.load_range(0, 6), half)
    columns = scorer.score(scorer.load_range(6, 114), half)
    assert {(column.device.type, len(column)) for column in columns.values()} == {("meta", 108)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu(build_small_space, tiny_model, synthetic_hull):
    space = build_small_space(14)
    table = screen(space, tiny_model, synthetic_hull, cutoff=math.inf).table
    on_cpu = score_candidates(space, tiny_model, synthetic_hull, table["index"])
    assert np.allclose(table["e_above_hull"], on_cpu["e_above_hull"], atol=1e-4)
