import json

import pytest

from dft.core.entry import Entry
from dft.core.errors import InputError
from screening.query import Filters, build_mongo_filter, query
from screening.results.imported import query_imported

CASES = [
    ({"elements": ["O"]}, lambda r: "O" in r["elements"]),
    ({"without": ["O", "F"]}, lambda r: not {"O", "F"} & set(r["elements"])),
    ({"sites": {"A": ["K", "Rb", "Cs"]}}, lambda r: r["sites"]["A"] in ("K", "Rb", "Cs")),
    ({"sites": {"B": "Mg"}}, lambda r: r["sites"]["B"] == "Mg"),
    ({"max_distance": 0.0}, lambda r: r["e_above_hull"] <= 0),
    ({"min_gap": 1, "max_gap": 3}, lambda r: 1 <= r["band_gap"] <= 3),
    ({"max_gap": 0}, lambda r: r["band_gap"] == 0),
    ({"magnetic": True}, lambda r: abs(r["magnetization"]) > 0.1),
    ({"magnetic": False}, lambda r: abs(r["magnetization"]) <= 0.1),
    ({"round": 2, "calculator": "vasp", "campaign": "synthetic"}, lambda r: r["round"] == 2),
]


def test_filters_agree_with_plain_python_and_use_an_index(store, results):
    nearest_first = sorted(results, key=lambda result: result["e_above_hull"])
    for filters, predicate in CASES:
        expected = [result["index"] for result in nearest_first if predicate(result)]
        assert 0 < len(expected) < len(results)
        assert [row["index"] for row in query(store, **filters)] == expected, filters
        plan = store.db.results.find(build_mongo_filter(Filters(**filters))).sort("e_above_hull").explain()
        assert "COLLSCAN" not in str(plan["queryPlanner"]["winningPlan"])


def test_a_formula_matches_by_composition(store, results):
    a, b, c, d = results[7]["elements"]
    expected = {r["index"] for r in results if r["elements"][2] == c and {*r["elements"]} == {a, b, c, d}}
    for formula in (f"{a}{b}{c}2{d}", f"{d}{c}₂{b}{a}", f"{c}4({d}{a}{b})2", f"{c}{a}0.5{b}0.5{d}0.5"):
        assert {row["index"] for row in query(store, formula=formula)} == expected
    assert query(store, formula=f"{a}{b}{c}{d}") == []


def test_an_unknown_moment_is_neither_magnetic_nor_not(store, results):
    store.db.results.update_many({}, {"$set": {"magnetization": None}})
    assert query(store, magnetic=True) == query(store, magnetic=False) == []


def test_invalid_filters_are_refused(store, results):
    for filters, cause in [
        ({"elements": ["fe"]}, "unknown element 'fe'"),
        ({"sites": {"$where": ["K"]}}, "the sites are"),
        ({"calculator": "VASP"}, "they are from"),
        ({"campaign": "other"}, "no campaign is named"),
        ({"formula": "kmgf3"}, "not a chemical formula"),
        ({"limit": 0}, "count from 1"),
        ({"max_distance": float("nan")}, "must be a number"),
    ]:
        with pytest.raises(InputError, match=cause):
            query(store, **filters)


def test_json_has_the_keys_of_screen_and_traces_each_result(store, results, hullscan):
    expected = results[7]
    store.db.results.update_one({"_id": expected["_id"]}, {"$set": {"sigma": float("nan")}})
    a, b, c, d = expected["elements"]
    options = ["--site", f"A={a},Xe", "--site", f"B={b}", "--elements", f"{c}, {d}", "--json"]
    (row,) = json.loads(hullscan("query", *options).stdout)
    assert list(row)[:8] == ["formula", "A", "B", "C", "D", "c_over_a", "e_above_hull", "sigma"]
    assert row["sigma"] is None
    assert all(row[key] == expected[key] for key in ("model", "hull", "calculation", "folder"))


def test_a_truncated_table_is_reported(results, hullscan):
    shown = hullscan("query")
    assert len(shown.stdout.splitlines()) == 51
    assert "first 50" in shown.stderr
    assert len(json.loads(hullscan("query", "--json").stdout)) == 300
    assert "A=K,Rb" in hullscan("query", "--site", "K", status=2).stderr


def test_imported_entries_get_their_hull_distances(store, hullscan, tmp_path, monkeypatch):
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    (reference := tmp_path / "phases.csv").write_text(
        "id,formula,e_form\nid-1,Li,0\nid-2,O,0\nid-3,Li2O,-2\n"
    )
    phases = [
        ({"Li": 3, "O": 1}, -1.3, "mp2020"),
        ({"Li": 4, "O": 2}, -2.1, "mp2020"),
        ({"Li": 1, "O": 1}, -1, "oqmd"),
    ]
    entries = [
        Entry(id=f"import-{index}", composition=composition, e_form=e_form, scale=scale, source="runs.csv")
        for index, (composition, e_form, scale) in enumerate(phases)
    ]
    store.entries.add_imported_entries(entries, "runs.csv")
    lower, above, other_scale = json.loads(
        hullscan("query", "--imported", "--reference", reference, "--json").stdout
    )
    assert (lower["known_id"], lower["e_above_hull"]) == ("id-3", pytest.approx(-0.1))
    assert above["e_above_hull"] == pytest.approx(-1.3 + 0.75 * 2.1)  # the lever rule
    assert other_scale["e_above_hull"] is None and "oqmd" in other_scale["note"]
    assert query_imported(store, reference, known=False, max_distance=0.3) == [above]
    assert query_imported(store, reference, formula="OLi2") == [lower]
    assert "Li3O" in hullscan("query", "--imported", "--reference", reference, "--new").stdout
    assert query(store) == []
