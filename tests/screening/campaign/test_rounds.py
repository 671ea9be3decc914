import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from dft.core.errors import InputError
from dft.store import open_store
from dft.store.results import ResultRepository
from dft.workflows.job import create_competitor_job
from screening.campaign import fine_tuning
from screening.campaign.file import EXAMPLE, read_settings
from screening.campaign.lease import hold_lease
from screening.campaign.run import run
from training.model import Model


def build_pd_entry(row):
    return PDEntry(row["formula"], row["e_form"] * Composition(row["formula"]).num_atoms)


def test_rounds_reduce_the_error_and_all_results_use_the_last_hull(run_trial, store, reference, tmp_path):
    results = run_trial(rounds=2, budget=24)
    first, second = store.db.rounds.find().sort("round")
    assert len({result["index"] for result in results}) == 48
    assert first["adopted"] and second["model"] == first["tuned_model"] != first["model"]
    assert second["hull"] != first["hull"]
    assert second["mae"] < first["mae"] == pytest.approx(0.15, abs=1e-3)
    assert pq.read_table(tmp_path / "predictions" / "trial-round-2.parquet").num_rows == second["passed"]

    phases = [build_pd_entry(row) for row in pq.read_table(reference).to_pylist()]
    for result in results[:3] + results[-2:]:
        others = phases + [build_pd_entry(other) for other in results if other is not result]
        elements = set(build_pd_entry(result).elements)
        diagram = PhaseDiagram([other for other in others if set(other.elements) <= elements])
        expected = diagram.get_e_above_hull(build_pd_entry(result), allow_negative=True)
        assert result["e_above_hull"] == pytest.approx(expected, abs=1e-6)


def test_a_round_writes_only_changed_results_and_equals_a_fresh_evaluation(run_trial, store, monkeypatch):
    written, upsert_documents = [], ResultRepository.upsert_documents

    def record_writes(repository, documents):
        written.extend(documents)
        upsert_documents(repository, documents)

    monkeypatch.setattr(ResultRepository, "upsert_documents", record_writes)
    settings = {"space": {"elements": ["K", "Na", "Mg", "F", "H"]}, "rounds": 4, "strategy": "random"}
    incremental = run_trial(**settings, budget=30)
    distances = [(result["_id"], result["e_above_hull"]) for result in written]
    assert len(incremental) == 120 < len(distances) == len(set(distances)) < 30 + 60 + 90 + 120

    written.clear()
    assert run_trial(**settings) == incremental and not written
    store.db.results.delete_many({})
    for actual, fresh in zip(incremental, run_trial(**settings), strict=True):
        assert actual.pop("decomposition") == pytest.approx(fresh.pop("decomposition"), abs=1e-9)
        assert actual.pop("decomposition_ids") == fresh.pop("decomposition_ids")
        assert actual == pytest.approx(fresh, abs=1e-9)


def test_competing_phases_are_submitted_once(run_trial, fake_vasp, monkeypatch):
    formulas = []

    def record_job(crystal):
        formulas.append(crystal.formula)
        return create_competitor_job(crystal)

    monkeypatch.setattr("screening.campaign.campaign.create_competitor_job", record_job)
    vasp = fake_vasp({"energy": -2.0}).model_dump(mode="json")
    run_trial(calculator="vasp", vasp=vasp, space={"elements": ["K", "Mg", "F", "H"]}, budget=1, rounds=2)
    assert sorted(formulas) == ["F", "H", "K", "Mg"]


def test_a_worse_model_is_not_adopted(run_trial, store, monkeypatch):
    def corrupt_model(model, *_, **__):
        corrupted = Model.load()
        corrupted.regressor.centre += 0.3
        return corrupted

    monkeypatch.setattr(fine_tuning, "fine_tune", corrupt_model)
    run_trial(rounds=2, budget=24)
    first, second = store.db.rounds.find().sort("round")
    assert first["adopted"] is False
    assert second["model"] == first["model"]


def test_only_candidates_under_the_cutoff_are_calculated_and_then_it_stops(run_trial, store, table):
    predictions = sorted(row["e_above_hull"] + 0.15 for row in pq.read_table(table).to_pylist())
    assert len(run_trial(cutoff=(predictions[3] + predictions[4]) / 2, budget=100)) == 4
    run_trial(rounds=3, cutoff=-5)
    assert store.db.campaigns.find_one()["stop_reason"] == "no compound is left under the cutoff"
    assert len(run_trial(rounds=3, stop_below=1000)) == 4
    assert "more finds are expected" in store.db.campaigns.find_one()["stop_reason"]


def test_a_large_model_error_widens_only_the_default_cutoff(run_trial, store, table, tmp_path):
    rows = pq.read_table(table)
    noise = np.random.default_rng(0).uniform(0, 3, len(rows))
    pq.write_table(rows.append_column("noise", [noise]), path := tmp_path / "noise.parquet")
    replay = {"table": path, "column": "noise", "sites": ["A", "B", "C C", "D"]}
    first = len(run_trial(replay=replay, budget=40))
    assert len(run_trial(replay=replay, budget=40, rounds=2, cutoff=0.2)) < first + 10
    assert len(run_trial(replay=replay, budget=40, rounds=3, cutoff=None)) >= first + 40
    assert store.db.rounds.find_one({"round": 3})["cutoff"] > 1
    # The noise has a standard deviation of 0.87, and one compound in 30 is a find.
    assert 0.4 < np.median(store.db.candidates.distinct("sigma", {"round": 3})) < 2
    assert 0.3 < store.db.rounds.find_one({"round": 2})["expected_finds_left"] / (len(rows) / 30) < 4


def test_a_finished_campaign_resumes_with_more_rounds_but_not_with_another_space(run_trial, store):
    before = {result["index"] for result in run_trial()}
    assert before < {result["index"] for result in run_trial(rounds=2)}
    with pytest.raises(InputError, match="began with another space"):
        run_trial(space={"elements": ["K", "Mg", "F", "H"]})
    assert store.db.calculations.distinct("attempts") == [1]
    assert store.uri not in str(list(store.db.campaigns.find()))


def test_the_papers_protocol_samples_at_random_and_fits_once(run_trial, store, table):
    own_scale = {"table": table, "column": "e_above_hull", "sites": ["A", "B", "C C", "D"]}
    results = run_trial(strategy="paper", rounds=2, budget=[20, 12], replay=own_scale)
    assert {(result["round"], result["chosen"]) for result in results} == {(1, "random"), (2, "ranked")}
    assert store.db.rounds.distinct("round", {"tuned_model": {"$exists": True}}) == [1]
    expected_distances = {row["index"]: row["e_above_hull"] for row in pq.read_table(table).to_pylist()}
    assert [result["e_above_hull"] for result in results] == [
        expected_distances[result["index"]] for result in results
    ]


def test_a_campaign_resumes_after_its_checkpoints_are_deleted(run_trial, store, tmp_path):
    run_trial(budget=24)
    shutil.rmtree(tmp_path / "models")
    assert len(run_trial(budget=24, rounds=2)) == 48
    assert store.db.rounds.distinct("model") == [Model.load().digest]


def test_a_second_driver_is_rejected(run_trial, store):
    with hold_lease(store, "trial"), pytest.raises(InputError, match="already being run"):
        run_trial()
    assert len(run_trial()) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"calculator": "vasp", "vasp": {"command": "no_such_vasp"}}, "no_such_vasp"),
        ({"space": {"elements": ["K", "Mg", "F", "No"]}}, "never trained on No"),
        ({"space": {"elements": ["K", "Mg", "F", "Zn"]}}, "no phase of pure Zn"),
        ({"reference": None}, "--reference"),
        ({"reference": read_settings(EXAMPLE).reference}, "model-labelled reference"),
        ({"distortions": 2}, "distortions"),
    ],
)
def test_invalid_settings_are_rejected_before_anything_starts(campaign_file, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run(read_settings(campaign_file(**changes)), tmp_path / "campaign")
    assert not (tmp_path / "campaign").exists()
    with pytest.raises(InputError), open_store(tmp_path / "campaign", create=False):
        pass
