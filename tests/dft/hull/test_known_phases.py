import pyarrow as pa
import pyarrow.parquet as pq
from pymatgen.core import Composition

from dft.core.crystal import Crystal
from dft.hull import load_reference
from tests.dft.entries.samples import build_entry, build_lithium_oxides, write_json


def test_a_composition_gets_the_id_of_its_matching_or_lowest_phase(tmp_path, perovskite):
    cubic, swapped = perovskite("K Mg F F"), perovskite("Mg K F F")
    phases = [
        {"id": "unstable", "formula": "KMgF3", "e_form": 0.5} | swapped.to_row(),
        {"id": "lowest", "formula": "F3KMg", "e_form": -3.0} | cubic.to_row(),
        {"id": "no-cell", "formula": "KMgF2H", "e_form": 1.0},
        {"id": None, "formula": "KF", "e_form": -2.0},
        {"id": "computed", "formula": "KH", "e_form": -0.2, "model_labelled": True},
    ]
    phases[0]["model_labelled"] = False
    pq.write_table(pa.Table.from_pylist(phases), tmp_path / "phases.parquet")
    reference = load_reference(tmp_path / "phases.parquet")
    formulas = ["K2Mg2F6", Composition("HF2KMg"), "K0.5F0.5", "KH", "KMgF4", "K"]
    assert reference.find_known_phases(formulas) == (
        ["lowest", "no-cell", "KF", None, None, None],
        [None] * 6,
    )
    assert reference.find_known_phases([]) == ([], [])

    supercell = Crystal.from_ase(perovskite("K Mg F F", a=4.3).to_ase() * (2, 1, 1))
    crystals = [supercell, swapped, perovskite("K Mg F F", c_over_a=2), None, perovskite()]
    known = reference.find_known_phases(["KMgF3"] * 4 + ["KMgF2H"], crystals.__getitem__)
    assert known.ids == ["lowest", "unstable", "lowest", "lowest", "no-cell"]
    assert known.structure_matches == [True, True, False, None, None]


def test_converted_entries_keep_their_ids_and_their_unstable_phases(tmp_path, monkeypatch):
    monkeypatch.setenv("HULLSCAN_CACHE", str(tmp_path / "cache"))
    entries = [*build_lithium_oxides(), build_entry("Li3O", -10)]
    for number, entry in enumerate(entries):
        entry["entry_id"] = f"id-{number}"
    write_json(tmp_path / "entries.json", entries)
    reference = load_reference(tmp_path / "entries.json")
    assert reference.find_known_phases(["Li3O"]).ids == [entries[-1]["entry_id"]]
    (row,) = reference.hull.distances(["Li5O"], [0], with_ids=True)
    assert row["decomposition_ids"] == {"Li": "id-0", "Li2O": "id-2"}
