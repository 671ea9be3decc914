"""The tutorial, and the guides to screening, relaxing, hull distances and Python."""

import json
from itertools import permutations
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from screening.campaign.file import EXAMPLE
from tests.docs.pages import get_blocks, get_commands, run_command, run_python_blocks

REFERENCE = EXAMPLE.with_name("example-reference.parquet")


@pytest.fixture(autouse=True)
def write_structure_file(perovskite, tmp_path):
    perovskite("Sr Ti O O").to_pymatgen().to(str(tmp_path / "SrTiO3.cif"))


def test_screening_guide():
    lines = get_commands("how-to/screen.md")
    assert len(lines) >= 3
    for line in lines:
        assert "e_above_hull" in run_command(line + " --cutoff inf" * line.startswith("hullscan screen"))


def test_relaxation_guide(monkeypatch):
    monkeypatch.setenv("HULLSCAN_REFERENCE", str(REFERENCE))
    for line in get_commands("how-to/relax.md"):
        is_relaxation = line.startswith(("hullscan relax", "hullscan verify")) or "--relax" in line
        assert "KMgF2H" in run_command(line + " --potential 7net-l3i5" * is_relaxation)
    assert Path("relaxed.extxyz").exists()


def test_hull_guide_shows_the_actual_output():
    for name, text in zip(("phases.csv", "candidates.csv"), get_blocks("how-to/hull.md", "csv"), strict=True):
        Path(name).write_text(text)
    command, *expected = get_blocks("how-to/hull.md", "console")[0].splitlines()
    assert [line.rstrip() for line in run_command(command.removeprefix("$ ")).splitlines()] == expected


def test_tutorial(default_store, monkeypatch):
    monkeypatch.setenv("HULLSCAN_REFERENCE", str(REFERENCE))
    Path("layered.cif").write_text(*get_blocks("tutorial.md", "cif"))
    (settings,) = get_blocks("tutorial.md", "yaml")
    settings = settings.replace("rounds: 2", "rounds: 1\nactors: 0").replace("budget: 16", "budget: 1")
    Path("layered.yaml").write_text(settings + "cutoff: 5\nverify: 0\npotential: {model: 7net-l3i5}\n")
    for line in get_commands("tutorial.md"):
        run_command(line.replace("--max-distance 0.05", "--max-distance 5"))
    assert len(list(Path("finds").glob("*.cif"))) == 1
    assert Path("layered.html").exists()
    assert len(run_python_blocks("tutorial.md")["results"]) == 1


def test_python_guide(default_store):
    pq.write_table(pq.read_table(REFERENCE, columns=["formula", "e_form"]), "phases.parquet")
    # A replay worker starts much faster than one that loads the potential.
    rows = [",".join(sites) + ",-2.3" for sites in permutations(["K", "Mg", "F", "H"])]
    Path("energies.csv").write_text("\n".join(["A,B,C,D,e_form", *rows]))
    settings = {
        "space": {"elements": ["K", "Mg", "F", "H"]},
        "reference": "phases.parquet",
        "calculator": "replay",
        "replay": {"table": "energies.csv", "sites": ["A", "B", "C C", "D"], "table_scale": "mp2020"},
        "potential": {"model": "7net-l3i5"},
    }
    Path("campaign.yaml").write_text(
        json.dumps(settings | {"budget": 2, "cutoff": 1, "actors": 0, "workers": 1})
    )
    variables = run_python_blocks("how-to/python.md")
    assert [len(variables[name]) for name in ("predictions", "relaxed", "distances")] == [3, 3, 2]
    assert variables["best_structure"].composition.chemical_system == "F-H-K-Mg"
    assert Path("report.html").exists()
