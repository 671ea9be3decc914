"""Campaigns with each kind of calculator."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dft.calculators.potential import Potential
from dft.core.elements import SYMBOLS
from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.hull import load_reference
from screening.engine.relax import relax_candidates
from screening.results.status import get_campaign_status
from screening.spaces import SpaceSettings, build_space
from tests.stored_entries import read_entries

ONE_SYSTEM = {"elements": ["K", "Mg", "F", "H"]}


@pytest.fixture
def run_vasp_trial(run_trial, fake_vasp):
    def run_with_vasp(*acts, **changes):
        vasp = fake_vasp(*acts).model_dump(mode="json")
        return run_trial(**{"calculator": "vasp", "vasp": vasp, "space": ONE_SYSTEM, "budget": 1} | changes)

    return run_with_vasp


def test_vasp_first_computes_the_elements_that_the_reference_has_no_total_for(run_vasp_trial, store):
    (result,) = run_vasp_trial({"energy": -2.0})
    pure = {entry.formula: entry.energy for entry in read_entries(store, {"elements": {"$size": 1}})}
    (compound,) = read_entries(store, {"_id": result["calculation"]})
    elements = sum(pure[symbol] * amount / 5 for symbol, amount in compound.composition.items())
    assert result["e_form"] == pytest.approx(compound.energy + compound.correction - elements)
    assert (result["calculator"], result["model_labelled"]) == ("vasp", False)


def test_an_implausible_energy_is_rejected_only_for_its_campaign(run_vasp_trial, store, reference, tmp_path):
    totals = tmp_path / "totals.csv"
    totals.write_text("formula,e_form,energy\n" + "".join(f"{s},0,-1\n" for s in ONE_SYSTEM["elements"]))
    assert run_vasp_trial({"energy": -4.6}, reference=totals) == []
    (status,) = get_campaign_status(store)
    assert (status["done"], status["failed"], status["failures"][0]["reason"][:6]) == (0, 1, "absurd")

    # The calculation is valid for a campaign with the right reference, which gets it without a rerun.
    totals.write_text(totals.read_text().replace("-1", "-4"))
    assert len(run_vasp_trial({"energy": -4.6}, reference=totals, name="second")) == 1
    assert store.db.calculations.count_documents(
        {"state": "done", "attempts": 1}
    ) == store.db.calculations.count_documents({})
    assert len(run_vasp_trial({"energy": -4.6}, reference=totals)) == 1
    assert get_campaign_status(store, "trial")[0]["failed"] == 0


@pytest.fixture
def hubbard_settings(tmp_path):
    """KNiF2O has a Hubbard correction, and KMgF2O has none."""
    symbols = ["F", "K", "Mg", "Ni", "O"]
    (reference := tmp_path / "elements.csv").write_text(
        "formula,e_form\n" + "".join(f"{s},0\n" for s in symbols)
    )
    return {"space": {"sites": {"A B C D": ["K Ni F O", "K Mg F O"]}}, "reference": reference, "cutoff": 9}


@pytest.mark.parametrize("strategy", ["probability", "random"])
def test_sevennet_spends_no_budget_on_its_known_error(run_trial, store, hubbard_settings, strategy):
    results = run_trial(calculator="potential", strategy=strategy, **hubbard_settings)
    assert (
        [result["formula"] for result in results] == store.db.calculations.distinct("formula") == ["KMgF2O"]
    )


def test_a_stored_result_with_the_known_error_is_rejected(run_trial, store, hubbard_settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Potential, "describe_known_error", lambda *_: None)
        assert len(run_trial(calculator="potential", **hubbard_settings)) == 2
    assert [result["formula"] for result in run_trial(calculator="potential", **hubbard_settings)] == [
        "KMgF2O"
    ]
    (status,) = get_campaign_status(store)
    assert "Hubbard" in status["failures"][0]["reason"]


def test_dft_selection_ignores_an_energy_with_the_known_error(run_trial, store, hubbard_settings, tmp_path):
    (table := tmp_path / "two.csv").write_text("A,B,C,D,e_form\nK,Ni,F,O,-1\nK,Mg,F,O,-2\n")
    replay = {"table": table, "sites": ["A", "B", "C C", "D"], "table_scale": "mp2020"}
    assert len(run_trial(replay=replay, **hubbard_settings)) == 2
    nickel, magnesium = (store.db.candidates.find_one({"elements": symbol}) for symbol in ("Ni", "Mg"))
    assert (nickel["potential_e_form"], nickel["corrected"]) == (None, nickel["predicted"])
    assert magnesium["corrected"] == magnesium["potential_e_above_hull"] != magnesium["predicted"]


def test_dft_starts_from_the_relaxed_cell_of_the_potentials_best(run_trial, fake_vasp, store, tmp_path):
    totals = tmp_path / "totals.csv"
    totals.write_text("formula,e_form,energy\n" + "".join(f"{s},0,-1\n" for s in ONE_SYSTEM["elements"]))
    vasp = fake_vasp({"energy": -3.0}, pre_relax=True).model_dump(mode="json")
    settings = {"calculator": "vasp", "vasp": vasp, "space": ONE_SYSTEM, "reference": totals, "budget": 1}
    (result,) = run_trial(**settings, strategy="greedy")

    space, potential = build_space(SpaceSettings(**ONE_SYSTEM)), Potential(model="7net-l3i5")
    entries = potential.relax_lowest([space.build_start_structures(index) for index in range(space.size)])
    e_form = {
        index: entry.compute_formation_energy(dict.fromkeys(ONE_SYSTEM["elements"], -1))  # the reference's
        for index, entry in enumerate(entries)
        if isinstance(entry, Entry)
    }
    assert result["index"] == min(e_form, key=e_form.get)
    assert result["potential_e_above_hull"] == pytest.approx(min(e_form.values()), abs=1e-3)
    assert fake_vasp.cell_length(0) == pytest.approx(entries[result["index"]].crystal.lattice[0, 0], abs=5e-3)
    assert store.db.rounds.find_one()["relaxed"] == store.db.rounds.find_one()["passed"]

    # A compound beyond drop_above takes no budget, and none is relaxed a second time.
    assert len(run_trial(**settings, rounds=2, drop_above=min(e_form.values()) + 0.002)) == 1
    assert (store.db.calculations.count_documents({}), store.db.rounds.find_one({"round": 2})["relaxed"]) == (
        1,
        0,
    )


def test_the_selection_learns_the_difference_between_dft_and_the_potential(
    run_trial, store, tmp_path, monkeypatch
):
    """The synthetic DFT is the potential, plus 0.3 eV/atom for Mg on the site B."""
    monkeypatch.setattr("screening.campaign.prototype_search.fine_tune_model", lambda *_: None)
    space_settings, potential = {"elements": ["K", "Na", "Mg", "F", "H"]}, Potential(model="7net-l3i5")
    space = build_space(SpaceSettings(**space_settings))
    rows = relax_candidates(space, range(space.size), potential).select(["index", "e_form"]).to_pylist()
    for row in rows:
        row |= {site: SYMBOLS[z] for site, z in zip(space.sites, space.numbers(row["index"])[0], strict=True)}
        row["e_form"] = row["e_form"] and row["e_form"] + 0.3 * (row["B"] == "Mg")
    pq.write_table(pa.Table.from_pylist(rows), table := tmp_path / "shifted.parquet")
    replay = {"table": table, "sites": ["A", "B", "C C", "D"], "table_scale": "mp2020"}
    run_trial(space=space_settings, replay=replay, rounds=2, budget=[40, 30], cutoff=9, random_share=1.0)
    corrections = {True: [], False: []}
    for candidate in store.db.candidates.find({"round": 2, "potential_e_form": {"$ne": None}}):
        corrections[candidate["sites"]["B"] == "Mg"].append(
            candidate["corrected"] - candidate["potential_e_above_hull"]
        )
    assert abs(np.mean(corrections[False])) < 0.1
    assert 0.15 < np.mean(corrections[True]) < 0.4


def test_a_campaign_keeps_its_potential_unless_the_file_names_one(run_trial, store):
    results = run_trial(calculator="potential", budget=2)
    assert run_trial(calculator="potential", budget=2, potential=None) == results
    store.db.campaigns.update_one({}, {"$unset": {"potential": 1}})  # as 0.2.0 stored it
    assert run_trial(calculator="potential", budget=2, potential={"max_steps": 200}) == results
    with pytest.raises(InputError, match="began with another calculator"):
        run_trial(calculator="potential", potential={"model": "7net-0"})


def test_a_new_campaign_uses_nequix(run_trial, store, shared_data):
    assert len(run_trial(calculator="potential", budget=2, potential=None)) == 2
    assert store.db.calculations.distinct("settings.model") == ["nequix-oam"]


def test_a_campaign_stops_when_all_calculations_fail(run_trial, table, tmp_path):
    (tmp_path / "few.csv").write_text("A,B,C,D,e_form\nCs,Pb,I,Br,-1\n")
    replay = {"table": tmp_path / "few.csv", "sites": ["A", "B", "C C", "D"], "table_scale": "mp2020"}
    with pytest.raises(InputError, match=r"6 calculations failed.*few.csv has no e_form"):
        run_trial(replay=replay, rounds=5)


def test_a_potentials_results_never_enter_the_hull_of_dft_results(run_trial, store, reference):
    model_labelled = run_trial(name="potential", calculator="potential", budget=3)
    assert all(result["model_labelled"] for result in model_labelled)
    replayed = run_trial(name="dft", budget=3)
    rows = [[result[key] for result in replayed] for key in ("formula", "e_form")]
    assert replayed[0]["hull"] == load_reference(reference).hull.add(*rows, "mp2020").version


def test_a_tilt_that_lowers_the_energy_becomes_a_separate_result(run_trial, store, monkeypatch):
    monkeypatch.setattr("screening.stability.tilts.TILTS", {"a0a0c+": "00+"})
    space = {"prototype": "ABX3", "sites": {"A": ["Na"], "B": ["Mg"], "X": ["F"]}}
    settings = {"calculator": "potential", "space": space, "distortions": 1, "threshold": 0.5, "budget": 1}
    tilted, plain = run_trial(**settings)
    assert (tilted["distortion"], plain["distortion"]) == ("a0a0c+", None)
    (gain,) = store.db.candidates.find_one({"distortion": None})["distortion_gains"].values()
    assert plain["e_form"] - tilted["e_form"] == pytest.approx(gain, abs=2e-3)
    assert gain > 0.02  # NaMgF3 is a tilted perovskite
    assert run_trial(**settings) == [tilted, plain]
