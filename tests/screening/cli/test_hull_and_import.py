"""The commands `hull` and `import`."""

import json

import pytest

from tests.dft.entries.samples import build_entry, build_lithium_oxides, write_json


def test_rows_compete_only_with_the_together_option(hullscan, tmp_path):
    (tmp_path / "phases.csv").write_text("formula,e_form\nNa,0\nN2,0")
    (tmp_path / "rows.csv").write_text("Results\nFORMULA;Mine\nNaN;-0,5\nNa3N;-0,1\n")
    arguments = ("hull", "rows.csv", "--reference", "phases.csv", "--column", "mine", "--json")
    for extra_arguments, expected in [((), -0.1), (("--together",), 0.15)]:
        nitride, other = json.loads(hullscan(*arguments, *extra_arguments).stdout)
        assert (nitride["formula"], other["e_above_hull"]) == ("NaN", pytest.approx(expected))


def test_import_lists_every_entry_and_is_idempotent(hullscan, tmp_path, store, monkeypatch):
    write_json(tmp_path / "entries.json", [*build_lithium_oxides(), build_entry("Fe2O3", -38)])
    dry = hullscan("import", "entries.json", "--dry-run", "--json")
    assert [row["accepted"] for row in json.loads(dry.stdout)] == [True] * 4 + [False]
    assert "5 entries: 4 accepted, 1 rejected" in dry.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["entries.json"]

    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    listed = hullscan("import", "entries.json", "--rejected").stdout
    assert listed == "entries.json: entry 5  Fe2O3  U values: U = 0 eV on Fe instead of 5.3 eV\n"
    stored = list(store.db.entries.find())
    assert hullscan("import", "entries.json", "--rejected").stdout.count("duplicate") == 4
    assert list(store.db.entries.find()) == stored


@pytest.mark.parametrize("command", ["hull", "import"])
def test_invalid_input_gives_a_one_line_error_and_writes_nothing(hullscan, tmp_path, command):
    (tmp_path / "rows.csv").write_text("formula,e_form\nNaN,1\nNaCl,NaN\n")
    done = hullscan(command, "rows.csv", "--json", status=2)
    assert (done.stdout, done.stderr) == (
        "",
        "hullscan: rows.csv: row 3: e_form is 'NaN', not a finite number\n",
    )
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_hull_reads_vasp_runs_and_gives_reasons_for_unusable_ones(hullscan, tmp_path, shared_data):
    (tmp_path / "phases.csv").write_text("id,formula,e_form,energy\nmp-149,Si,0,-5.5\n")
    names = ("si_double_relax", "ag_unconverged_ionic", "truncated_vasprun", "fe2o3_gga_u")
    runs = [shared_data / "vasp_runs" / name for name in names]
    silicon, *others = json.loads(hullscan("hull", *runs, "--reference", "phases.csv", "--json").stdout)
    assert silicon["e_above_hull"] == pytest.approx(5.5 - 10.84687704 / 2)
    assert silicon["decomposition_ids"] == {"Si": "mp-149"}
    assert [(row["e_form"], bool(row["note"])) for row in others] == [(None, True)] * 3


def test_hull_corrects_total_energies_only_on_a_stated_scale(hullscan, tmp_path, perovskite):
    (tmp_path / "phases.csv").write_text("id,formula,e_form,energy\na,K,0,-1\nb,Mg,0,-2\nc,F2,0,-2\n")
    atoms = perovskite("K Mg F F").to_ase()
    atoms.info["dft_energy"] = -24.0
    atoms.write(tmp_path / "cells.extxyz")
    arguments = ("hull", "cells.extxyz", "--reference", "phases.csv")
    assert "give --scale mp2020" in hullscan(*arguments).stdout
    (row,) = json.loads(hullscan(*arguments, "--scale", "mp2020", "--json").stdout)
    assert row["e_above_hull"] == pytest.approx((-24 + 9 - 3 * 0.462) / 5)  # with fluoride's correction
