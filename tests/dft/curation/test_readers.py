import bz2
import gzip
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dft.core.errors import InputError
from dft.curation.readers import read_records
from dft.entries.importing import import_entries
from dft.io import json_stream
from tests.dft.entries.samples import build_antifluorite, build_entry, build_lithium_oxides, write_json
from tests.stored_entries import read_entries

LAYOUTS = {
    "list": json.dumps,
    "alexandria": lambda entries: json.dumps({"entries": entries}, indent=1),
    "by name": lambda entries: json.dumps(dict(enumerate(entries))),
    "lines": lambda entries: "\r\n".join(map(json.dumps, entries)) + "\n\n",
    "pandas columns": lambda entries: json.dumps({"id": {"0": "mp-1"}, "entry": dict(enumerate(entries))}),
    "pandas records": lambda entries: json.dumps([{"material_id": "mp-1", "entry": e} for e in entries]),
    "thermo documents": lambda entries: json.dumps(
        {"data": [{"formation_energy_per_atom": -1, "entries": {"GGA": e}} for e in entries], "meta": {}}
    ),
}


@pytest.mark.parametrize("window", [3000, json_stream.WINDOW_SIZE])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_records(tmp_path, monkeypatch, layout, window):
    monkeypatch.setattr(json_stream, "WINDOW_SIZE", window)
    entries = [entry | {"uncertainty": float("nan")} for entry in build_lithium_oxides()] * 5
    text = ("\ufeff" + LAYOUTS[layout](entries)).encode()
    for name, compress in {"a.json": bytes, "a.json.gz": gzip.compress, "a.JSON.bz2": bz2.compress}.items():
        (tmp_path / name).write_bytes(compress(text))
        records = list(read_records(tmp_path / name))
        assert [record.energy for record in records] == pytest.approx([-2, -5, -5, -14 / 3] * 5)
        assert records[2].crystal.to_pymatgen() == build_antifluorite()


@settings(max_examples=40)
@given(st.floats(0.001, 0.9999))
def test_a_file_that_is_truncated_is_refused(tmp_path_factory, share):
    text = LAYOUTS["alexandria"](build_lithium_oxides() * 3)
    path = tmp_path_factory.getbasetemp() / "cut.json"
    path.write_text(text[: int(share * len(text))])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"line \d+: not valid JSON"):
        patch.setattr(json_stream, "WINDOW_SIZE", 3000)
        list(read_records(path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b"[]", "holds no entries"),
        ("a.json", b'[\n{"energy": 1},\n{"energy" 2}]', "line 3: not valid JSON"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        (
            "a.json",
            b'[{"energy": 1, "sites": [' + (b'"site",' + b" " * 999) * 5000 + b"0]}]",
            "entry is longer than",
        ),
        ("a.json", "[{}]".encode("utf-16"), "not UTF-8"),
        ("a.json.gz", gzip.compress(b'[{"energy": 1}]' * 99)[:-12], "cannot be read"),
        ("a.json.bz2", b"[]", "cannot be read"),
        ("a.xyz", b'2\nLattice="3 0 0 0 3 0 0 0 3"\nLi 0 0 0\n', "frame 1: the file ends too early"),
        ("a.csv", b"formula,gap\nLiF,9", "no column e_form"),
        ("a.csv", b"formula,energy,scale\nLiF,-5,mp2020", "call the column energy_raw or energy_corrected"),
        ("a.docx", b"PK", "the name must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_a_message(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        list(read_records(tmp_path / name))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "WINDOW_SIZE", 20_000)
    peaks, entry = [], build_entry("Li", -2)
    for count in (1, 2000, 5000):  # the first run pays for imports
        path = write_json(tmp_path / "a.json", [entry | {"energy": -2 + i / 1000} for i in range(count)])
        tracemalloc.start()
        assert import_entries([path], None).accepted.total() == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def write_alexandria_file(path, offsets, **data):
    """Li2O entries whose elemental energies are `offsets` eV/atom from those of PBE."""
    entries = []
    for index, offset in enumerate(offsets):
        entry_data = {"mat_id": f"agm{index}", "e_form": -2.06 + index / 100} | data
        entry = build_entry(build_antifluorite(), -14.24 + 3 * (offset + index / 100), data=entry_data)
        entries.append(entry | {"parameters": {}, "correction": -0.687})
    return write_json(path, {"entries": entries})


@pytest.mark.parametrize(
    ("name", "offsets", "accepted_count"),
    [
        ("alexandria_ps_001.json", [0, 0.03, -0.1], 3),
        ("alexandria_001.json", [-0.4, -0.12, -0.02], 0),
        ("alexandria_001.json", [0, 0.01, -3], 2),
    ],
)
def test_alexandria_energies_decide_the_functional(tmp_path, name, offsets, accepted_count):
    path = write_alexandria_file(tmp_path / name, offsets)
    summary = import_entries([path], None)
    assert (summary.accepted["mp2020"], summary.rejected["functional"]) == (
        accepted_count,
        3 - accepted_count,
    )
    assert import_entries([path], None, scale="mp2020").accepted == summary.accepted
    assert import_entries([path], None, scale="pbesol").accepted == {"pbesol": 3}


def test_an_alexandria_file_without_formation_energies_is_identified_by_its_name(tmp_path, store):
    path = write_alexandria_file(tmp_path / "alexandria_scan_001.json", [0], e_form=None)
    assert import_entries([path], store).rejected == {"functional": 1}
    import_entries([write_alexandria_file(tmp_path / "alexandria_001.json", [0])], store)
    assert next(read_entries(store)).properties["published_e_form"] == -2.06


@pytest.mark.parametrize("window", [1500, json_stream.WINDOW_SIZE])
@pytest.mark.parametrize(
    ("envelope", "expected"),
    [
        ({"links": {"next": "page2.json"}}, "page2.json"),
        ({"links": {"next": {"href": "page2.json"}}}, "page2.json"),
        ({"links": {"next": None}, "meta": {"data_returned": 90}}, "40 of 90"),
        ({"meta": {"more_data_available": True}}, "one page of several"),
        ({"links": {"next": None}, "meta": {"data_returned": 40, "data_available": 900}}, None),
    ],
)
def test_a_page_of_a_longer_response_gives_a_warning(tmp_path, monkeypatch, window, envelope, expected):
    monkeypatch.setattr(json_stream, "WINDOW_SIZE", window)
    structure = {"id": "a", "attributes": {"chemical_formula_reduced": "FLi", "_oqmd_delta_e": -3}}
    path, warnings = write_json(tmp_path / "page.json", {"data": [structure] * 40} | envelope), []
    assert len(list(read_records(path, warn=warnings.append))) == 40
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [("REF_energy=-6", -3), ("energy=-5 ref_energy=-6", -3), ("free_energy=-6", -3), ("U0=-6", None)],
)
def test_extxyz_energy_keys(tmp_path, keys, expected):
    (tmp_path / "a.xyz").write_text(f'2\nLattice="3 0 0 0 3 0 0 0 3" {keys}\nLi 0 0 0\nH 1.5 1.5 1.5\n')
    (record,) = read_records(tmp_path / "a.xyz")
    assert record.energy == expected
    assert expected or "its keys are U0; expected e_form or REF_energy" in record.problem


def test_optimade_energies_keep_their_providers_scale(tmp_path):
    structure = build_antifluorite()
    attributes = {
        "lattice_vectors": structure.lattice.matrix.tolist(),
        "cartesian_site_positions": structure.cart_coords.tolist(),
        "species_at_sites": ["Li1", "Li1", "O"],
        "species": [{"name": "Li1", "chemical_symbols": ["Li"], "concentration": [1.0]}],
    }
    energies = [
        {"_oqmd_delta_e": -2.0},
        {"_aflow_enthalpy_formation_atom": -1.9},
        {"_alexandria_formation_energy_per_atom": -2.1, "_alexandria_xc_functional": "PBEsol"},
        {"_mp_stability": {"gga_gga+u": {"formation_energy_per_atom": -2.06}}},
        {"_oqmd_delta_e": None},
    ]
    page = {
        "data": [
            {"id": i, "type": "structures", "attributes": attributes | e} for i, e in enumerate(energies)
        ],
        "included": [{"id": "a", "type": "references", "attributes": {}}],
    }
    path = write_json(tmp_path / "page.json", page)
    records = list(read_records(path))
    assert [(record.scale, record.e_form) for record in records] == [
        ("oqmd", -2.0), ("aflow", -1.9), ("alexandria-pbesol", -2.1), ("mp2020", -2.06), (None, None),
    ]  # fmt: skip
    assert np.allclose(records[0].crystal.frac_coords, structure.frac_coords)
    assert import_entries([path], None, scale="mp2020").rejected == {"scale": 3, "no energy": 1}


def test_materials_project_documents(tmp_path):
    summary = {"material_id": "mp-1", "formula_pretty": "Li2O", "formation_energy_per_atom": -2.06}
    documents = [
        summary | {"structure": build_antifluorite().as_dict()},
        summary | {"thermo_type": "GGA_GGA+U"},
        summary | {"thermo_type": "R2SCAN"},
        summary | {"deprecated": True},
    ]
    found = import_entries([write_json(tmp_path / "mp.json", documents)], None)
    assert found.accepted == {"unstated:mp.json": 1, "mp2020": 1, "mp-r2scan": 1}
    assert found.rejected == {"not usable": 1}


def test_raw_and_corrected_energies_in_extxyz_and_tables_are_one_entry(tmp_path, store):
    frame = '3\nLattice="0 2.3 2.3 2.3 0 2.3 2.3 2.3 0" energy=-15\n'
    frame += "Li 1.15 1.15 1.15\nLi 3.45 3.45 3.45\nO 0 0 0\n"
    (tmp_path / "a.extxyz").write_text(frame + "\n1\nenergy=-0.3\nLi 0 0 0\n")
    cell = '"[0,2.3,2.3,2.3,0,2.3,2.3,2.3,0]",3 3 8,.25 .25 .25 .75 .75 .75 0 0 0'
    for column, energy in {"energy_raw": -5, "energy_corrected": -5.229}.items():
        (tmp_path / f"{column}.csv").write_text(
            f"formula,{column},lattice,numbers,frac_coords\nLi2O,{energy},{cell}"
        )
    summary = import_entries([tmp_path], store, scale="mp2020")
    assert (summary.accepted, summary.rejected) == ({"mp2020": 1}, {"duplicate": 2, "not usable": 1})
    (entry,) = read_entries(store)
    assert (entry.energy, entry.correction) == pytest.approx((-5, -0.229))


def test_published_examples(shared_data):
    summary = import_entries([shared_data / "perovskites" / "format_examples"], None)
    assert (summary.accepted, summary.rejected) == ({}, {"functional": 10, "no energy": 1, "not usable": 1})
