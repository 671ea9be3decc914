import gzip
import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from pymatgen.analysis.phase_diagram import PDEntry

from dft.core.errors import InputError
from dft.hull import download, load_reference
from dft.hull.table import compute_table_distances
from tests.dft.entries.samples import build_entry, build_lithium_oxides, write_json


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HULLSCAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HULLSCAN_OFFLINE", "1")
    return tmp_path / "cache" / "references"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback with a small file in the layout of the Materials Project download."""
    entries = dict(enumerate(build_lithium_oxides()))
    table = {"material_id": {i: f"mp-{i}" for i in entries}, "entry": entries}
    file = tmp_path / "served"
    file.write_bytes(gzip.compress(json.dumps(table).encode()))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HULLSCAN_REFERENCE_URL", f"http://127.0.0.1:{server.server_port}/served")
    monkeypatch.delenv("HULLSCAN_OFFLINE")
    monkeypatch.setattr(download, "MD5", hashlib.md5(file.read_bytes()).hexdigest())
    yield file
    server.shutdown()
    server.server_close()


def test_the_download_becomes_a_cached_reference(mirror):
    load_reference()
    mirror.unlink()
    reference = load_reference()
    assert reference.hull.scale == "mp2020"
    assert reference.elemental == pytest.approx({"Li": -2, "O": -5})
    assert reference.hull.energy([[3, 8]], [2, 1]) == pytest.approx([(-15 - 0.687 + 9) / 3])
    assert [crystal.formula for crystal in reference.read_crystals(["Li", "O"])] == ["Li", "O", "Li2O"]
    assert [crystal.formula for crystal in reference.read_crystals(["Li"])] == ["Li"]


@pytest.mark.parametrize(("content", "cause"), [(b"tampered", "checksum"), (None, "404")])
def test_a_bad_download_is_not_kept(mirror, cache, content, cause):
    mirror.write_bytes(content) if content else mirror.unlink()
    with pytest.raises(InputError, match=f"{cause}.*--reference FILE"):
        load_reference()
    assert [file for file in cache.iterdir() if file.suffix != ".lock"] == []


def test_offline_mode_names_the_remedy(mirror, monkeypatch):
    monkeypatch.setenv("HULLSCAN_OFFLINE", "1")
    with pytest.raises(InputError, match="Pass --reference FILE or set HULLSCAN_REFERENCE"):
        load_reference()


def test_a_table_from_the_environment(tmp_path, monkeypatch):
    table = tmp_path / "phases.csv"
    table.write_text(
        "formula,e_form,energy,scale,model_labelled\nLi,0,-2,qe,no\nO2,0,-5,qe,\nLi2O,-2,-5,qe,yes"
    )
    monkeypatch.setenv("HULLSCAN_REFERENCE", str(table))
    reference = load_reference()
    assert (reference.hull.scale, reference.elemental) == ("qe", {"Li": -2, "O": -5})
    assert reference.model_labelled
    with pytest.raises(InputError, match="no structure for Li"):
        reference.read_crystals(["Li", "O"])


def test_an_isolated_outlier_gets_a_warning(tmp_path, capsys):
    (path := tmp_path / "phases.csv").write_text("formula,e_form\n" + "Li2O,-2\n" * 200 + "LiO,35\n")
    assert len(load_reference(path).hull) == 203
    assert "row 202: e_form is 35" in capsys.readouterr().err


def test_r2scan_among_gga_entries_does_not_move_the_hull(tmp_path, capsys):
    gga = [build_entry("Na2", -2.62), build_entry("O2", -9.9), build_entry("Na2O", -11.3)]
    clean = load_reference(write_json(tmp_path / "gga.json", gga))
    mixed = load_reference(write_json(tmp_path / "mixed.json", [build_entry("Na2", -7.1284, "R2SCAN"), *gga]))
    assert mixed.hull.version == clean.hull.version
    assert "left out of the hull: 1 (functional)" in capsys.readouterr().err


def test_bare_entries_make_a_hull_on_a_scale_of_their_own(tmp_path):
    entries = [PDEntry(*entry).as_dict() for entry in [("Li", -2), ("O2", -10), ("Li2O", -15)]]
    hull = load_reference(write_json(tmp_path / "bare.json", entries)).hull
    assert hull.scale == "unstated"
    assert hull.e_above_hull(["Li2O"], [-2.1]) == pytest.approx([-0.1])


@pytest.mark.parametrize(
    ("rows", "reference", "message"),
    [
        ("Li2O,-2,", "Li2O,-2,mp2020\nLiO,-1,oqmd", "reference.csv: row 3: its scale is oqmd"),
        ("Li2O,-2,oqmd", "Li2O,-2,MP2020", "scale oqmd, but the reference is on mp2020"),
        ("Li2O,-2,\n\nLi2Q,-1,", "Li2O,-2,", "rows.csv: row 4: unknown element 'Q'"),
        ("Li2O,-2,", "Li2O),-2,", r"reference.csv: row 2: 'Li2O\)' is not a chemical formula"),
        ("Li2O,-2100,", "Li2O,-2,", "rows.csv: row 2: e_form is -2100, .* -6 to 10 eV/atom.*meV"),
        ("Li2O,-2,", "Li,0,\nLi3O,45,", "reference.csv: row 3: e_form is 45"),
        ("Li2O,-2,", "", "the reference has no phases"),
    ],
)
def test_errors_name_the_file_and_row(tmp_path, rows, reference, message):
    (tmp_path / "rows.csv").write_text("formula,e_form,scale\n" + rows)
    (tmp_path / "reference.csv").write_text("formula,e_form,scale\n" + reference)
    with pytest.raises(InputError, match=message):
        compute_table_distances(tmp_path / "rows.csv", tmp_path / "reference.csv")
