"""The guides to training networks and alloy models."""

import bz2
import json
from itertools import permutations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ase.calculators.emt import EMT
from pymatgen.entries.computed_entries import ComputedStructureEntry

from dft.core.errors import InputError
from screening.spaces.alloys import AlloySpace
from tests.docs.pages import get_commands, run_command, run_python_blocks
from training.sources import from_store


@pytest.fixture
def crystals(perovskite):
    return [perovskite(" ".join(sites), 1.1) for sites in permutations(["Na", "Mg", "Al", "K", "Ca"], 4)]


def compute_total_energy(crystal, e_form):
    """In eV for the cell. The import checks that an Alexandria entry's two energies fit PBE."""
    elemental = {"Na": -1.32, "Mg": -1.59, "Al": -3.74, "K": -1.11, "Ca": -2.0}
    return sum((elemental[symbol] + e_form) * count for symbol, count in crystal.composition.items())


def run_for_json(line):
    return json.loads(run_command(f"{line} --json"))


def test_training_on_a_table(crystals):
    rows = [
        crystal.to_row() | {"e_form": -index / 100, "band_gap": index / 50}
        for index, crystal in enumerate(crystals)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    lines = [line for line in get_commands("how-to/train.md") if " data.parquet" in line]
    assert len(lines) == 3
    for line in lines:
        assert run_for_json(line + " --set epochs=1" * line.startswith("hullscan train"))[0]["mae"] > 0


def test_retraining_on_alexandria(crystals, default_store, monkeypatch, tmp_path):
    entries = [
        ComputedStructureEntry(
            crystal.to_pymatgen(),
            compute_total_energy(crystal, -0.2) + index / 500,
            data={"mat_id": f"agm{index:09}", "e_form": -0.2},
        ).as_dict()
        for index, crystal in enumerate(crystals)
    ]
    Path("alexandria").mkdir()
    Path("alexandria/0.json.bz2").write_bytes(bz2.compress(json.dumps({"entries": entries}).encode()))
    Path("hull.csv").write_text("formula,e_form\nK,0\nNa,0\nMg,0\nAl,0\nCa,0\nKCa,-4\n")
    monkeypatch.setenv("HULLSCAN_CACHE", str(tmp_path / "cache"))
    import_line, train_line, screen_line = (
        line for line in get_commands("how-to/train.md") if "alexandria" in line
    )
    assert sum(row["accepted"] for row in run_for_json(import_line.replace("*", "0"))) == 120

    with pytest.raises(InputError, match="no reference hull"):  # the tests run with HULLSCAN_OFFLINE
        run_command(train_line)
    run_command(f"{train_line} --reference hull.csv --set epochs=1")
    assert len(run_for_json(f"{screen_line} --elements K,Na,Mg,Al --cutoff inf")) == 24
    dataset = from_store(Path(), ["e_above_hull"], reference=Path("hull.csv"))
    assert dataset.labels["e_above_hull"].max() == pytest.approx(1.4)  # the hull is at −1.6 with K and Ca


def test_alloy_guide():
    pytest.importorskip("dscribe")
    space = AlloySpace("AuCu", ["fcc"], 6)
    rows = space.to_rows()
    for row in rows:
        row["energy"] = EMT().get_potential_energy(space.crystal(row["index"]).to_ase()) / row["n_atoms"]
    pq.write_table(pa.Table.from_pylist(rows), "AuCu.parquet")
    space.crystal(2).to_ase().write("POSCAR")
    lines = {line.split()[2]: line for line in get_commands("how-to/alloys.md")}

    assert len(run_for_json(lines["enumerate"])) == 631
    assert run_for_json(lines["fit"])[0]["mae"] < 0.003
    expected = rows[2]["energy"] - (rows[0]["energy"] + rows[1]["energy"]) / 2
    assert run_for_json(lines["predict"])[0]["e_form"] == pytest.approx(expected, abs=0.005)
    assert run_python_blocks("how-to/alloys.md")["ranking"].table()["e_above_hull"][0].as_py() == 0
