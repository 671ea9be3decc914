"""The package `hullscan`, used as a notebook would use it."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
from pymatgen.analysis.phase_diagram import PDEntry
from pymatgen.core import Composition, Structure

import hullscan
from screening.campaign.file import EXAMPLE, read_settings

REFERENCE = read_settings(EXAMPLE).reference
NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))


def test_the_import_loads_no_heavy_library():
    code = "import sys, json, hullscan; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"numpy", "pandas", "pydantic", "pymatgen", "pymongo", "rich", "torch"} & set(modules)


def test_the_command_prints_its_version(hullscan):
    assert hullscan("--version").stdout == f"hullscan {version('hullscan')}\n"


def test_screen_and_predict_agree_for_every_type_of_input(perovskite):
    table = hullscan.screen_space(
        "ABC2D", ["K", "Mg", "F", "H"], reference=str(REFERENCE), cutoff=float("inf")
    )
    assert len(table) == 24
    row = table.set_index("formula").loc["KMgF2H"]
    crystal = perovskite(c_over_a=row["c_over_a"])
    predicted = hullscan.predict_stability(
        ["KMgF2H", crystal.to_pymatgen(), crystal.to_ase()], reference=REFERENCE
    )
    assert predicted["e_above_hull"].tolist() == pytest.approx([row["e_above_hull"]] * 3, abs=1e-4)
    for single in ("KMgF2H", Composition("KMgF2H"), crystal.to_pymatgen(), crystal.to_ase()):
        assert hullscan.predict_stability(single)["formula"].tolist() == ["KMgF2H"]
    with pytest.raises(hullscan.InputError, match="exclude: unknown element 'Xx'"):
        hullscan.screen_space(exclude=["Xx"])


def test_hull_distances_of_every_type_of_entry(tmp_path):
    (reference := tmp_path / "phases.csv").write_text("formula,e_form,energy\nLi,0,-2\nO2,0,-5\nLi2O,-2,-5\n")
    (file := tmp_path / "rows.csv").write_text("formula,e_form\nLi3O,-1.3\n")
    forms = [
        file,
        str(file),
        pd.read_csv(file),
        {Composition("Li3O"): -1.3},
        [("Li3O", -1.3)],
        [PDEntry("Li6O2", -32.4)],
    ]
    for entries in forms:
        (distance,) = hullscan.compute_hull_distances(entries, reference=reference)["e_above_hull"]
        assert distance == pytest.approx(0.2)  # by the lever rule, the hull lies at −1.5
    with pytest.raises(hullscan.InputError, match="no total energy of pure Na"):
        hullscan.compute_hull_distances([PDEntry("Na2O", -12)], reference=reference)
    with pytest.raises(hullscan.InputError, match="on the scale oqmd"):
        hullscan.compute_hull_distances(pd.read_csv(file).assign(scale="oqmd"), reference=reference)


def test_relaxation_gives_structures_and_withholds_energies_that_are_known_to_be_false(perovskite):
    relaxed = hullscan.relax_structures(
        ["KMgF3", perovskite("K Mg F F", a=4.3).to_ase(), "FCNi2Sr"],
        reference=REFERENCE,
        potential="7net-l3i5",
    )
    # KMgF3 is stable, with a = 4.06 Å in PBE.
    assert relaxed["e_above_hull"][:2].tolist() == pytest.approx([0, 0], abs=0.01)
    assert relaxed["space_group"][:2].tolist() == [221, 221]
    assert relaxed["structure"][0].lattice.abc == pytest.approx([4.06] * 3, abs=0.03)
    assert pd.isna(relaxed["e_form"][2])
    assert "Hubbard" in relaxed["note"][2]


def test_tables_of_a_screen_and_of_a_relaxation_can_be_relaxed():
    options = {"reference": REFERENCE, "potential": "7net-l3i5", "competitors": False}
    space = {"prototype": "ABX3", "elements": ["K", "Mg"], "sites": {"X": ["F"]}, "cutoff": 9}
    combined = hullscan.screen_space(**space, relax=True, **options)
    separate = hullscan.relax_structures(hullscan.screen_space(**space, reference=REFERENCE), **options)
    repeated = hullscan.relax_structures(separate, **options)
    for table in (separate, repeated):
        assert table["formula"].tolist() == combined["formula"].tolist() == ["KMgF3", "MgKF3"]
        assert table["e_above_hull"].tolist() == pytest.approx(combined["e_above_hull"].tolist(), abs=1e-3)
    assert isinstance(combined["structure"][1], Structure)


def test_a_campaign_gives_tables_structures_and_its_phase_diagram(tmp_path):
    settings = {
        "space": {"elements": ["K", "Mg", "F", "H"]},
        "rounds": 1,
        "budget": 2,
        "actors": 0,
        "workers": 1,
        "verify": 0,
        "distortion_limit": 0,
    }
    results = hullscan.run_campaign(directory=str(tmp_path), **settings)
    with hullscan.open_campaign(str(tmp_path)) as campaign:
        table = campaign.query_results()
        assert table["formula"].tolist() == results["formula"].tolist() != []
        assert campaign.query_results(max_distance=-1)["structure"].empty
        assert campaign.get_status()["done"].tolist() == [2]
        worst, diagram = table.iloc[-1], campaign.get_phase_diagram("K-Mg-F-H")
        assert isinstance(worst["structure"], Structure)
        assert campaign.get_structure(worst) == worst["structure"]
        entry = PDEntry(worst["formula"], 5 * worst["e_form"])
        assert diagram.get_e_above_hull(entry) == pytest.approx(worst["e_above_hull"], abs=1e-6)
        with pytest.raises(hullscan.InputError, match="no phase of pure Zn"):
            campaign.get_phase_diagram(["K", "Zn"])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_example_notebooks_run(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path)
    assert "Mg" in notebook.cells[-1].outputs[-1]["data"]["text/plain"]
