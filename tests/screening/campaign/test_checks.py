"""End members, the search for competitors, distortions, phonons and known compounds in campaigns."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pymatgen.analysis.phase_diagram import PDEntry
from pymatgen.core import Composition

from dft.calculators.potential import Potential
from dft.hull import Hull, load_reference
from dft.io.tables import STRUCTURE_COLUMNS
from screening.campaign.file import read_settings
from screening.campaign.known import measure_known_compound
from screening.campaign.run import run
from screening.query import query
from screening.results.phase_diagram import build_phase_diagram
from screening.results.status import get_campaign_status
from screening.spaces import SpaceSettings, build_space
from screening.stability.compounds import StabilityEvaluator

POTENTIAL = Potential(model="7net-l3i5")


def create_space(*compounds):
    return {"sites": {"A B C D": list(compounds)}, "repeats": True}


@pytest.fixture
def write_reference(tmp_path, reference):
    """Writes the example's binary phases with ids, its elements with energies, and any further rows."""

    def write_rows(*extra_rows):
        rows = [row for row in pq.read_table(reference).to_pylist() if len(Composition(row["formula"])) < 3]
        rows = [
            dict.fromkeys(STRUCTURE_COLUMNS) | row | {"id": f"id-{row['formula']}"}
            for row in [*rows, *extra_rows]
        ]
        for row in rows:
            row["energy"] = POTENTIAL.elemental.get(row["formula"])
        pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "binaries.parquet")
        return path

    return write_rows


def relax_compound(sites, reference):
    space, evaluator = (
        build_space(SpaceSettings(**create_space(sites))),
        StabilityEvaluator(load_reference(reference), POTENTIAL),
    )
    return evaluator.evaluate_decorations(space.prototype, space.numbers([0])).to_pylist()[0]


def test_end_members_are_in_the_hull_of_the_selection_and_of_the_results(
    run_trial, write_reference, store, monkeypatch
):
    settings = {"calculator": "potential", "space": create_space("K Mg F H"), "reference": write_reference()}
    (unchecked,) = run_trial(name="unchecked", **settings)
    (result,) = run_trial(**settings, end_members=True)
    expected = relax_compound("K Mg F H", settings["reference"])
    assert result["e_above_hull"] == pytest.approx(expected["e_above_hull"], abs=1e-3)
    assert result["decomposition"].keys() == {"KMgF3", "KMgH3"}
    assert (result["checks"], unchecked["checks"]) == ("end_members", None)
    shift = result["e_above_hull"] - unchecked["e_above_hull"]
    assert result["predicted"] - unchecked["predicted"] == pytest.approx(shift, abs=1e-3) and shift > 0.03

    diagram = build_phase_diagram(store, "trial", ["K", "Mg", "F", "H"])
    assert {"KMgF3", "KMgH3"} <= {entry.name for entry in diagram.stable_entries}
    distance = diagram.get_e_above_hull(PDEntry("KMgF2H", 5 * result["e_form"]))
    assert distance == pytest.approx(max(result["e_above_hull"], 0), abs=1e-6)

    monkeypatch.setattr("screening.campaign.added_phases.find_end_members", None)  # a call would fail
    assert run_trial(**settings, end_members=True) == [result]


def test_no_compound_decomposes_into_its_own_entry_or_end_member(run_trial, write_reference, store):
    shifts, space = {"K Mg F F": -0.05, "K Mg H H": -0.01, "K Ca F F": -0.05}, ["Ba Li F F"]
    relaxed = [relax_compound(sites, write_reference()) for sites in shifts]
    listed = [
        {"formula": row["formula"], "e_form": row["e_form"] + shift}
        for row, shift in zip(relaxed, shifts.values(), strict=True)
    ]
    listed[0] |= {name: relaxed[0][name] for name in ("lattice", "numbers", "frac_coords")}
    settings = {"space": create_space(*shifts, *space), "reference": write_reference(*listed)}
    run_trial(calculator="potential", end_members=True, **settings)

    (new,), known = query(store, known=False), {row["formula"]: row for row in query(store, known=True)}
    assert (new["known_id"], new["decomposition_ids"]) == (None, {"LiF": "id-LiF", "BaF2": "id-BaF2"})
    assert [known[row["formula"]]["known_structure"] for row in relaxed] == [True, None, None]
    for row in relaxed[:2]:  # the same structure, and without one nearly the same energy
        assert known[row["formula"]]["known_id"] == f"id-{row['formula']}"
        assert known[row["formula"]]["e_above_hull"] == pytest.approx(row["e_above_hull"], abs=1e-3)
        assert known[row["formula"]]["decomposition"].keys() == dict(row["decomposition"]).keys()
    polymorph = known["KCaF3"]
    assert polymorph["e_above_hull"] == pytest.approx(0.05, abs=1e-3)
    assert (
        polymorph["decomposition_ids"] == {"KCaF3": "id-KCaF3"} and "another structure" in polymorph["note"]
    )
    (status,) = get_campaign_status(store)
    assert (status["finds"], status["new_finds"], status["known_finds"]) == (4, 1, 3)


def test_dft_skips_known_compositions_by_default(run_trial, write_reference, fake_vasp, store):
    settings = {"calculator": "vasp", "vasp": fake_vasp({"energy": -3.0}).model_dump(mode="json")}
    settings |= {"space": create_space("K Mg F H", "Na Mg F H")}
    settings |= {"reference": write_reference({"formula": "MgKHF2", "e_form": 0.0})}
    run_trial(**settings)
    assert store.db.candidates.distinct("formula") == ["NaMgF2H"]
    run_trial(**settings, name="all", skip_known=False)
    assert store.db.candidates.count_documents({"campaign": "all"}) == 2


def test_dft_calculates_the_end_members_at_a_find_and_uses_only_those_energies(
    run_trial, write_reference, fake_vasp, store
):
    reference = write_reference()
    starts = build_space(SpaceSettings(**create_space("K Mg F H"))).build_start_structures(0)
    (entry,) = POTENTIAL.relax_lowest([starts])
    vasp = fake_vasp({"energy": entry.energy}).model_dump(mode="json")
    settings = {"calculator": "vasp", "vasp": vasp, "space": create_space("K Mg F H"), "reference": reference}
    (result,) = run_trial(**settings, end_members=True, threshold=-1)
    assert store.db.calculations.count_documents({}) == 1 < store.db.competitors.count_documents({})
    assert result["decomposition_ids"].keys() == result["decomposition"].keys()  # all are the reference's

    (result,) = run_trial(**settings, end_members=True)
    calculated = {phase["formula"]: phase for phase in store.db.competitors.find({"e_form": {"$ne": None}})}
    # The fake VASP gives every phase the same energy per atom: too high for KMgF3, and absurd for KMgH3.
    assert calculated["KMgF3"]["e_form"] > calculated["KMgF3"]["potential_e_form"] + 0.2
    assert "KMgH3" not in calculated and "KMgH3" in result["note"]
    hull = load_reference(reference).hull.add(
        calculated, [p["e_form"] for p in calculated.values()], "mp2020"
    )
    assert result["e_above_hull"] == pytest.approx(hull.e_above_hull(["KMgF2H"], [result["e_form"]])[0])
    assert result["checks"] == "end_members"
    (status,) = get_campaign_status(store)
    assert status["competing_phases"] == len(calculated) < status["competing_phase_calculations"]["done"]


def test_the_best_find_gets_the_search_and_phonons_once(run_trial, write_reference, store, monkeypatch):
    monkeypatch.setattr("screening.stability.search.BUDGETS", {3: 8})
    monkeypatch.setattr("screening.stability.search.OWN_BUDGET", 0)
    monkeypatch.setattr("screening.stability.tilts.TILTS", {})
    space = create_space("K Mg F F", "K Mg H H")
    settings = {"calculator": "potential", "space": space, "reference": write_reference(), "verify": 1}
    results = run_trial(**settings)
    checks = {row["formula"]: (row["checks"], row["dynamically_stable"]) for row in results}
    assert checks == {"KMgF3": ("competitors,distortions,phonons", True), "KMgH3": (None, None)}
    assert "K2MgF4" in {
        Composition(formula).reduced_formula for formula in store.db.competitors.distinct("formula")
    }
    monkeypatch.setattr("screening.campaign.added_phases.find_competitors", None)  # a call would fail
    assert run_trial(**settings) == results


def test_a_soft_mode_of_any_prototype_leads_to_a_further_result(run_trial, write_reference, monkeypatch):
    monkeypatch.setattr("screening.stability.search.BUDGETS", {})
    monkeypatch.setattr("screening.stability.search.OWN_BUDGET", 0)
    monkeypatch.setattr("screening.stability.distortions.build_distortions", lambda _: {})
    monkeypatch.setattr("screening.stability.distortions._SECOND_STEP_MAX_ATOMS", 0)
    space = {"prototype": "ABX3", "sites": {"A": ["Na"], "B": ["Mg"], "X": ["F"]}}
    lower, ideal = run_trial(calculator="potential", space=space, reference=write_reference(), verify=1)
    assert (lower["distortion"], ideal["dynamically_stable"]) == ("soft mode", False)
    assert ideal["e_form"] - lower["e_form"] == pytest.approx(ideal["energy_gain"], abs=2e-3)


def test_tilts_bring_a_compound_beyond_the_cutoff_within_the_threshold(run_trial, write_reference, store):
    reference = write_reference()
    threshold = relax_compound("Na Mg F F", reference)["e_above_reference"] - 0.015
    settings = {"calculator": "potential", "space": create_space("Na Mg F F", "Li Mg F F"), "cutoff": -5}
    settings |= {"reference": reference, "threshold": threshold, "distortion_limit": 1}
    (result,) = run_trial(**settings)
    assert (result["formula"], result["chosen"], result["checks"]) == ("NaMgF3", "distortion", "distortions")
    assert result["e_above_hull"] <= threshold
    assert get_campaign_status(store)[0]["finds"] == 1
    assert run_trial(**settings) == [result]
    assert store.db.checks.count_documents({"kind": "distortions"}) == 1


def test_the_lead_free_search_finds_the_known_oxynitrides(store, shared_data, tmp_path):
    file = shared_data.parent / "inputs" / "spaces" / "lead_free.yaml"
    reference = shared_data / "reference" / "mp_hull.parquet"
    run(read_settings(file, reference=reference, mongodb=store.uri), tmp_path)
    for formula in ("LaTiO2N", "CaTaO2N", "SrTaO2N"):
        assert query(store, formula=formula, max_distance=0.1), formula
    for row in query(store, formula="CsCaCl3"):
        assert row["known_id"] and "CsCaCl3" not in row["decomposition"]


def test_a_known_compound_on_a_scale_of_its_own_is_measured_without_its_recomputed_entry(write_reference):
    reference = load_reference(write_reference())
    hull = Hull.from_formulas(["KF", "MgF2", "KMgF3", "MgKF3"], [-3, -3, -3.2, -3.19], "espresso")
    result = {"formula": "MgKF3", "elements": ["F", "K", "Mg"], "e_form": -3.19, "note": None}
    result |= {"known_id": "id-KMgF3", "decomposition": {"KMgF3": 1.0}}
    distances = [
        measure_known_compound(result | {"known_structure": is_match}, hull, reference)["e_above_hull"]
        for is_match in (True, False)
    ]
    assert distances == pytest.approx([-0.19, 0.01])
