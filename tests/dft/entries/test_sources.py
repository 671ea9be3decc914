"""Imports into a campaign: the check against its reference, replacement, listing and removal."""

import json

import pytest

from dft.core.errors import InputError
from dft.entries.importing import import_entries
from dft.entries.sources import list_sources, remove_source
from dft.entries.stored import with_stored_entries
from dft.hull import load_reference
from tests.stored_entries import read_entries


@pytest.fixture
def reference_path(tmp_path):
    path = tmp_path / "reference.csv"
    path.write_text("formula,e_form\nLi,0\nNa,0\nK,0\nSr,0\nH,0\nLiH,-0.45\nNaH,-0.15\nKH,-0.04\nSrH2,-0.6")
    return path


@pytest.fixture
def campaign_store(store, reference_path):
    """A campaign with a find 0.01 eV/atom above the hull, and a result in another chemical system."""
    settings = {"reference": str(reference_path), "threshold": 0.02}
    store.db.campaigns.insert_one(
        {"_id": "c", "settings": settings, "identity": {"reference's scale": "mp2020"}}
    )
    fields = {"campaign": "c", "scale": "mp2020", "model_labelled": False}
    for formula, e_form in {"LiSrH3": -0.53, "KNaH2": 0.2}.items():
        store.db.results.insert_one({"_id": formula, "formula": formula, "e_form": e_form} | fields)
    return store


@pytest.fixture
def import_rows(tmp_path, store):
    def write_and_import(rows, name="rows.csv", **options):
        (tmp_path / name).write_text(f"formula,e_form\n{rows}")
        return import_entries([tmp_path / name], store, scale="mp2020", **options)

    return write_and_import


def list_energies(store):
    return sorted(entry.e_form for entry in read_entries(store))


@pytest.mark.parametrize("row", ["SrH2,-1.8", "H2Sr,-1.8", "LiH,-0.9", "NaH,-0.3", "LiSrH3,-2.6"])
def test_an_energy_per_formula_unit_is_rejected(campaign_store, import_rows, row):
    assert "per formula unit" in import_rows(row).examples["outlier"]
    assert not list_energies(campaign_store)


def test_the_references_own_phases_are_accepted(campaign_store, import_rows):
    assert import_rows("LiH,-0.45\nNaH,-0.15\nSrH2,-0.6").accepted == {"mp2020": 3}


def test_small_energies_in_a_file_with_the_wrong_unit_are_rejected_too(campaign_store, import_rows):
    assert import_rows("SrH2,-1.8\nLiH,-0.9\nKH,-0.08").rejected == {"outlier": 3}


def test_the_effect_on_results_is_reported(campaign_store, import_rows):
    for dry_run in (True, False):
        (change,) = import_rows("SrH2,-0.65", dry_run=dry_run).changes
        assert (change.changed_count, change.result_count) == (1, 2)
        assert (change.finds_before, change.finds_after) == (1, 0)
        assert change.max_change == pytest.approx(0.03)
        assert list_energies(campaign_store) == ([] if dry_run else [-0.65])
    assert import_rows("SrH2,-0.65").changes[0].changed_count == 0
    assert remove_source(campaign_store, "rows.csv").changes[0].finds_after == 1


def test_an_outlier_stored_before_the_campaign_needs_force(store, import_rows, reference_path, capsys):
    reference = load_reference(reference_path)
    assert import_rows("SrH2,-1.8").accepted == {"mp2020": 1}
    assert with_stored_entries(reference, store).hull.version == reference.hull.version
    assert "left out of the hull" in capsys.readouterr().err
    assert import_rows("SrH2,-1.8", reference=reference, force=True).accepted == {"mp2020": 1}
    assert with_stored_entries(reference, store).hull.energy([[38, 1]], [1, 2]) == pytest.approx([-1.8])


def test_an_unreadable_reference_gives_a_warning(campaign_store, import_rows, reference_path, capsys):
    reference_path.unlink()
    assert import_rows("SrH2,-0.65").accepted == {"mp2020": 1}
    assert "cannot compare with the reference of c" in capsys.readouterr().err


def test_a_corrected_file_replaces_its_rows(store, import_rows, capsys):
    import_rows("LiH,-0.5\nNaH,-0.2\nKH,-0.1")
    assert import_rows("NaH,-0.2\nLiH,-0.4", dry_run=True).removed_count == 2
    summary = import_rows("NaH,-0.2\nLiH,-0.4")
    assert (summary.accepted.total(), summary.rejected, summary.removed_count) == (1, {"duplicate": 1}, 2)
    assert list_energies(store) == [-0.4, -0.2]
    assert import_rows("LiH,-400").removed_count == 0
    assert "2 earlier entries stay" in capsys.readouterr().err


def test_an_entry_stays_while_another_source_holds_it(store, import_rows, tmp_path):
    import_rows("LiH,-0.5\nNaH,-0.2", "$a.csv")
    import_rows("LiH,-0.5", "b.csv")
    assert [row["entries"] for row in list_sources(store)] == [2, 1]
    assert remove_source(store, "$a.csv", dry_run=True).removed_count == 1
    assert remove_source(store, "$a.csv").removed_count == 1
    assert [row["source"] for row in list_sources(store)] == [str(tmp_path / "b.csv")]
    with pytest.raises(InputError, match="no imported entry is from there"):
        remove_source(store, "$a.csv")
    assert remove_source(store, tmp_path).removed_count == 1
    assert not list_energies(store)


def test_entries_of_0_2_0_are_listed_replaced_and_removed(store, import_rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import_rows("LiH,-0.5\nNaH,-0.2\nKH,-0.1\nSrH2,-0.6")
    sources = ["rows.csv: row 2", "rows.csv: row 3", "a: b.json: entry 7 (mp-1)", "runs/1/vasprun.xml.gz"]
    for entry, source in zip(list(store.db.entries.find()), sources, strict=True):
        store.db.entries.update_one(entry, {"$set": {"source": source}, "$unset": {"import_sources": ""}})
    counts = {row["source"]: row["entries"] for row in list_sources(store)}
    assert counts == {"rows.csv": 2, "a: b.json": 1, "runs/1/vasprun.xml.gz": 1}
    assert [remove_source(store, name).removed_count for name in ("a: b.json", "runs")] == [1, 1]
    assert import_rows("LiH,-0.5\nNaH,-0.25").removed_count == 1
    assert list_energies(store) == [-0.5, -0.25]
    assert [(row["source"], row["entries"]) for row in list_sources(store)] == [
        (str(tmp_path / "rows.csv"), 2)
    ]


def test_the_command_lists_and_removes(campaign_store, hullscan, tmp_path, monkeypatch):
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", campaign_store.uri)
    (tmp_path / "rows.csv").write_text("formula,e_form\nSrH2,-0.65\nLiH,-0.9\n")
    messages = hullscan("import", "rows.csv", "--scale", "mp2020").stderr
    assert "eV per formula unit" in messages
    assert "changes 1 of 2 results of c" in messages
    assert json.loads(hullscan("import", "--list", "--json").stdout) == [
        {"source": str(tmp_path / "rows.csv"), "scale": "mp2020", "entries": 1, "model_labelled": 0}
    ]
    assert "finds go from 0 to 1" in hullscan("import", "--remove", "rows.csv").stderr
    assert "exactly one of" in hullscan("import", "rows.csv", "--list", status=2).stderr
