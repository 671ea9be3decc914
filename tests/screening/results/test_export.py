import csv
import json

import ase.io
import numpy as np
import pandas as pd
import pytest
from monty.serialization import loadfn
from pymatgen.core import Composition, Structure
from pymatgen.io.vasp import Incar

from benchmarks.synthetic_campaign import build_entry, fill_store
from dft.calculators.vasp import Vasp
from dft.core.errors import InputError
from dft.entries.importing import import_entries
from dft.hull import load_reference
from dft.workflows import Job, Queue
from screening.query import query
from screening.results.export import export_results
from tests.stored_entries import read_entries


@pytest.fixture
def best(results):
    return min(results, key=lambda result: result["e_above_hull"])


def same_structure(structure, result):
    def sites(each):
        return sorted((site.specie.symbol, *site.coords.round(5)) for site in each)

    return sites(structure) == sites(build_entry(result).crystal.to_pymatgen())


@pytest.mark.parametrize(("name", "read"), [("out.CSV", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_tables_hold_what_query_gives(store, results, tmp_path, monkeypatch, name, read):
    monkeypatch.setattr("screening.results.export.BATCH_SIZE", 7)
    rows = query(store, max_distance=0.1)
    assert export_results(store, tmp_path / name, max_distance=0.1) == len(rows)
    table = read(tmp_path / name)
    assert list(table.columns) == list(rows[0])
    assert list(table.formula) == [row["formula"] for row in rows]
    assert list(table.e_above_hull) == pytest.approx([row["e_above_hull"] for row in rows], abs=1e-12)
    assert json.loads(table.decomposition[0]) == rows[0]["decomposition"]

    assert export_results(store, tmp_path / name, max_distance=-9) == 0
    assert list(read(tmp_path / name).columns) == list(rows[0])


def test_sodium_nitride_and_a_leading_equals_sign_stay_text(store, tmp_path):
    name = '=1+1,"x"\n\\'
    fill_store(store, 3, name)
    store.db.results.update_many({}, {"$set": {"formula": "NaN", "sites.A": "F", "e_form": -1.5}})
    for file in ("out.csv", "out.parquet", "out.extxyz"):
        export_results(store, tmp_path / file)

    assert Composition(pd.read_csv(tmp_path / "out.csv").formula[0]) == Composition({"Na": 1, "N": 1})
    with (tmp_path / "out.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["campaign"], row["e_form"]) == (f"'{name}", "-1.5")
    for row in (
        pd.read_parquet(tmp_path / "out.parquet").iloc[0],
        ase.io.read(tmp_path / "out.extxyz").info["result"],
    ):
        assert (row["formula"], row["A"], row["campaign"]) == ("NaN", "F", name)


@pytest.mark.parametrize(
    ("format", "pattern"), [("cif", "*.cif"), ("poscar", "*.vasp"), ("vasp", "*/POSCAR")]
)
def test_directories_hold_the_relaxed_structures(store, best, tmp_path, format, pattern):
    assert export_results(store, tmp_path / "out", format, limit=3) == 3
    files = list((tmp_path / "out").glob(pattern))
    (file,) = (file for file in files if best["calculation"][:12] in str(file))
    assert len(files) == len(pd.read_csv(tmp_path / "out/results.csv")) == 3
    assert same_structure(Structure.from_file(file), best)
    if format == "vasp":
        assert Incar.from_file(file.with_name("INCAR"))["EDIFFG"] == -0.005
        assert file.with_name("KPOINTS").exists()


def test_extxyz_from_the_command_line(best, hullscan, tmp_path):
    assert "Wrote 5 results" in hullscan("export", "--out", "best.extxyz", "--limit", 5).stderr
    first, *others = ase.io.read(tmp_path / "best.extxyz", ":")
    assert len(others) == 4
    assert same_structure(Structure.from_ase_atoms(first), best)
    assert first.info["e_above_hull"] == best["e_above_hull"]


def test_pymatgen_entries_carry_their_correction_once(store, best, tmp_path):
    export_results(store, tmp_path / "entries.json", limit=2)
    entry, _ = loadfn(tmp_path / "entries.json")
    assert entry.uncorrected_energy_per_atom == pytest.approx(best["e_form"] - 4)
    assert entry.energy_per_atom == pytest.approx(best["e_form"] - 4.25)
    assert same_structure(entry.structure, best)
    assert entry.data["hull"] == best["hull"]


def test_a_refused_export_writes_and_loses_nothing(store, results, tmp_path):
    (tmp_path / "kept.extxyz").write_text("mine")
    store.db.entries.delete_one({"_id": results[5]["calculation"]})
    for out, format, cause in [
        ("kept.extxyz", None, "has no structure"),
        ("new", "poscar", "has no structure"),
        (".", "cif", "exists already"),
        ("out.xlsx", None, "choose a format"),
        ("kept.extxyz/out.csv", None, "kept.extxyz"),
    ]:
        with pytest.raises(InputError, match=cause):
            export_results(store, tmp_path / out, format, force=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.extxyz", "mine")]


@pytest.mark.parametrize("model_labelled", [True, False])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.extxyz", "out.json"])
def test_provenance_survives_export_and_import(store, results, tmp_path, name, model_labelled):
    calculator = "potential" if model_labelled else "vasp"
    fields = {"model_labelled": model_labelled, "calculator": calculator, "scale": "mp2020", "lattice": "fcc"}
    store.db.results.update_many({}, {"$set": fields})
    export_results(store, tmp_path / name, limit=3)
    for scale in (None, "mp2020"):
        store.db.entries.drop()
        assert import_entries([tmp_path / name], store, scale=scale).accepted == {"mp2020": 3}
        assert {(e.model_labelled, e.properties["origin"]["calculator"]) for e in read_entries(store)} == {
            (model_labelled, calculator)
        }
    if name == "out.json" and model_labelled:
        with pytest.raises(InputError, match="from a potential"):
            load_reference(tmp_path / name)


def test_an_extxyz_export_of_0_2_0_stays_model_labelled(store, tmp_path):
    row = r"{\"formula\": \"Li\", \"model_labelled\": true, \"scale\": \"mp2020\", \"calculation\": \"c\"}"
    path = tmp_path / "old.extxyz"
    path.write_text(f'1\nLattice="3 0 0 0 3 0 0 0 3" e_form=0.1 result="_JSON {row}"\nLi 0 0 0\n')
    import_entries([path], store)
    assert [(entry.model_labelled, entry.scale) for entry in read_entries(store)] == [(True, "mp2020")]
    assert export_results(store, path) == 0


@pytest.mark.parametrize(
    ("format", "pattern"), [("cif", "*.cif"), ("poscar", "*.vasp"), ("vasp", "*/POSCAR")]
)
def test_structure_files_have_provenance_and_a_right_handed_cell(store, best, tmp_path, format, pattern):
    store.db.results.update_many({}, {"$set": {"model_labelled": True, "campaign": "two\nlines é"}})
    crystal = build_entry(best).crystal.to_row()
    crystal["lattice"][:3] = [-value for value in crystal["lattice"][:3]]
    store.db.entries.update_one({"_id": best["calculation"]}, {"$set": {"crystal": crystal}})
    export_results(store, tmp_path / "out", format, limit=1)
    (file,) = (tmp_path / "out").glob(pattern)
    header = file.read_text().splitlines()[0]
    assert "model_labelled=true" in header[:40]
    assert header.endswith(f"hull={best['hull']}")
    atoms = ase.io.read(file, format="cif" if format == "cif" else "vasp")
    assert np.linalg.det(atoms.cell) > 0
    assert sorted(atoms.numbers) == sorted(crystal["numbers"])


def test_waiting_vasp_jobs_become_input_directories(store, best, hullscan, tmp_path):
    job = Job([build_entry(best).crystal], pre_relax=False)
    Queue(store, tmp_path).submit([job], Vasp(external=True))
    assert "no filter" in hullscan("export", "--waiting", "--out", "jobs", "--limit", 1, status=2).stderr
    hullscan("export", "--waiting", "--out", "jobs")
    (file,) = (tmp_path / "jobs").glob("*/POSCAR")
    assert same_structure(Structure.from_file(file), best)
