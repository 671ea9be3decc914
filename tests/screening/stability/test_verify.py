"""`hullscan verify`: missing competitors, distortions and phonons."""

import numpy as np
import pytest
from ase.build import bulk

import hullscan
from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.hull import Hull
from screening.engine.relax import relax_crystals
from screening.stability import search
from screening.stability.distortions import find_lowest_structures
from screening.stability.library import load_shipped_library
from screening.stability.phonons import compute_phonons

POTENTIAL = Potential(model="7net-l3i5")


@pytest.fixture
def small_budgets(monkeypatch):
    monkeypatch.setattr(search, "BUDGETS", {2: 8, 3: 20, 4: 5})
    monkeypatch.setattr(search, "OWN_BUDGET", 3)


def test_a_frequency_equals_that_of_a_frozen_phonon():
    (entry,) = POTENTIAL.relax([Crystal.from_ase(bulk("Al"))])
    phonons = compute_phonons(entry.crystal, POTENTIAL)
    # The lowest mode is the transverse one at L, in which the (111) planes slide in turn.
    atoms = entry.crystal.to_ase().repeat((2, 1, 1))
    start = Crystal.from_ase(atoms)
    atoms.positions += 0.03 * np.outer([1, -1], atoms.cell[1] / atoms.cell.lengths()[1])
    curvature = 2 * np.diff(POTENTIAL.compute_single_points([start, Crystal.from_ase(atoms)]))[0] / 0.03**2
    assert phonons.lowest_frequency == pytest.approx(15.633 * (curvature / 26.98) ** 0.5, rel=0.03)
    assert not phonons.distorted_cells


def test_the_soft_mode_of_a_body_centred_metal_leads_to_a_close_packed_one():
    relaxed = relax_crystals([Crystal.from_ase(bulk("Zr", "bcc", a=3.57))], POTENTIAL)
    (row,) = find_lowest_structures(relaxed, POTENTIAL).to_pylist()
    (hexagonal,) = relax_crystals([Crystal.from_ase(bulk("Zr"))], POTENTIAL).to_pylist()
    assert (row["dynamically_stable"], row["distortion"]) == (False, "soft mode")
    assert row["e_form"] == pytest.approx(hexagonal["e_form"], abs=0.01)
    assert row["energy_gain"] == pytest.approx(relaxed["e_form"][0].as_py() - row["e_form"])


def test_the_library_lists_each_decoration_once_and_prefers_known_chemistry():
    library, numbers = load_shipped_library(), [NUMBERS["Na"], NUMBERS["Cl"]]
    candidates = library.list_candidates(numbers)
    crystals = library.build_crystals(candidates)
    pairs = [row for row, crystal in enumerate(crystals) if len(crystal) == 2]
    groups = [crystals[row].to_pymatgen().get_space_group_info()[1] for row in pairs]
    assert (groups.count(225), groups.count(221)) == (1, 1)  # exchanging their sites changes nothing
    rock_salt = pairs[groups.index(225)]
    assert rock_salt in np.argsort(-library.compute_log_priors(candidates))[:5]
    assert crystals[rock_salt].volume_per_atom == pytest.approx(22.5, rel=0.3)


def test_the_search_finds_the_phases_of_a_system_that_the_hull_lacks(small_budgets):
    found = search.find_competitors(["Mg5O3", "MgXe"], Hull.from_formulas(["Mg", "O"], [0, 0]), POTENTIAL)
    lowest = found.sort_by("e_form").to_pylist()[0]
    assert (lowest["formula"].replace("OMg", "MgO"), lowest["space_group"]) == ("MgO", 225)
    assert lowest["e_form"] == pytest.approx(-3.054, abs=0.03)  # the Materials Project's


def test_verify_checks_the_best_compounds_and_says_so(run_command, small_budgets):
    line = "NaMgF3 KMgF3 KFeF3 MgKF3 --potential 7net-l3i5 --json"
    _, relaxed, *_ = run_command(f"relax {line}")
    missing, stable, hubbard, inverted = run_command(f"verify {line} --top 1")
    assert stable["checks"] == "end_members,competitors,distortions,phonons"
    assert (stable["dynamically_stable"], stable["distortion"], stable["energy_gain"]) == (True, None, 0)
    assert stable["e_form"] == pytest.approx(relaxed["e_form"], abs=1e-4)
    assert stable["e_above_hull"] < 0
    assert stable["e_above_hull"] >= relaxed["e_above_hull"] - 1e-4
    assert [(row["checks"], row["dynamically_stable"]) for row in (missing, hubbard, inverted)] == [
        (None, None),
        (None, None),
        ("end_members", None),
    ]
    assert [row["e_form"] for row in run_command("verify KFeF3 FrMgF3 --potential 7net-0 --json")] == [
        None
    ] * 2


def test_real_oxynitrides_come_near_the_hull_once_distorted(shared_data, small_budgets):
    options = {"reference": shared_data / "reference" / "mp_hull.parquet", "competitors": False}
    (ideal,) = hullscan.relax_structures("CaTaO2N", **options).itertuples()
    (verified,) = hullscan.relax_structures("CaTaO2N", verify=1, **options).itertuples()
    assert ideal.e_above_hull > 0.1 > 0.05 > verified.e_above_hull
    assert verified.distortion.startswith("cis a-a-c+")
    assert (verified.dynamically_stable, len(verified.structure)) == (False, 20)
