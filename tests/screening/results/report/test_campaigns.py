"""The reports of unusual campaigns."""

import csv
import shlex

import pytest
from pymatgen.core import Element

from benchmarks.synthetic_campaign import fill_store
from dft.core.errors import InputError
from screening.results.report import charts, page
from screening.results.report.elements import classify_perovskite, get_table_position
from screening.results.report.from_campaign import read_campaign
from screening.results.report.summary import build_summary


def test_text_stays_text_and_the_password_is_omitted(store, open_report, tmp_path):
    markup = "=1</script></title><img src=x onerror=\"document.title='x'\"><!--{{ 7 * 7 }}"
    fill_store(store, 30, markup)
    fields = {"notes": [markup], "stop_reason": markup, "sites": [markup], "prototype": markup}
    store.db.campaigns.update_one({}, {"$set": fields | {"settings.mongodb": store.uri}})
    fields = {"sites": {markup: "K"}, "model_labelled": True, "note": markup, "known_id": markup}
    store.db.results.update_many({}, {"$set": fields | {"decomposition": {markup: 1.0}}})
    store.db.calculations.update_one({}, {"$set": {"state": "failed", "reason": markup}})
    report = open_report()
    for selector in ("h1", ".notes li", ".reason"):
        assert report.page.inner_text(selector) == markup
    assert report.read_column("Note")[0] == markup
    assert report.read_column(markup)[0] == "K"
    assert "model-labelled" in report.read_summary()["Calculated by"]
    with report.download_file("Download CSV", tmp_path).open(encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    assert (row["note"], row[f"'{markup}"]) == (f"'{markup}", "K")
    report.open_panel()
    assert f"--campaign={markup}" in shlex.split(report.page.text_content("#command"))
    assert markup[:25] in report.page.text_content("#hull-section")
    assert report.page.locator("img").count() == 0
    assert store.uri.split(":")[2].split("@")[0] not in report.page.content()


def test_a_binary_alloy_gets_its_hull(store, open_report):
    store.campaigns.upsert_documents(
        [{"_id": "CuPt", "sites": [], "state": "finished", "settings": {"threshold": 0.005}}]
    )
    # By the lever rule the hull is at -0.08 for Cu3Pt.
    alloys = [("Cu", 0, 0), ("CuPt", -0.16, -0.1), ("CuPt", -0.1, 0.06), ("Cu3Pt", -0.05, 0.03)]
    store.results.upsert_documents(
        {"_id": n, "campaign": "CuPt", "round": 1, "calculation": str(n), "sites": {}, "formula": formula}
        | {"elements": ["Cu", "Pt"][: 1 + ("Pt" in formula)], "e_form": e_form, "e_above_hull": distance}
        for n, (formula, e_form, distance) in enumerate(alloys)
    )
    report = open_report()
    _, hull, ground = report.page.evaluate("binary.data")
    assert (hull["x"], hull["y"]) == ([0, 0.25, 0.5, 1], pytest.approx([0, -0.08, -0.16, 0]))
    assert sorted(ground["text"]) == ["Cu", "CuPt"]
    assert report.read_column("To hull") == ["−0.1000", "0.0000"]
    assert report.page.locator("#parity").count() == 0
    report.page.goto(report.page.url + "#find=CuPt~2")
    report.wait_for_panel()
    assert report.page.locator("#values td").all_inner_texts() == ["–", "–", "0.0600"]
    assert "does not contain the structure" in report.page.inner_text("#cell")


def test_a_large_campaign_draws_a_density_and_keeps_to_the_size_limit(
    store, open_report, monkeypatch, tmp_path
):
    results = fill_store(store, charts.MAX_POINTS + 1)
    store.db.results.update_one({"_id": results[0]["_id"]}, {"$set": {"e_above_hull": 80.0}})
    monkeypatch.setattr(page, "MAX_PAGE_BYTES", 10**9)
    page.write_report(store, tmp_path / "whole.html", directory=tmp_path)
    max_bytes = (tmp_path / "whole.html").stat().st_size + 100_000  # less than is reserved for the markup
    monkeypatch.setattr(page, "MAX_PAGE_BYTES", max_bytes)
    report = open_report()
    assert (tmp_path / "report.html").stat().st_size < (tmp_path / "whole.html").stat().st_size
    assert (
        report.page.evaluate("parity.data[0].customdata.flat().reduce((a, b) => a + b)") == charts.MAX_POINTS
    )
    assert report.page.evaluate("parity.layout.xaxis.range[1]") < 2
    assert len(report.read_column()) == 20
    summary = report.read_summary()  # these results have the fields of 0.2.0
    assert "Whether they are new is unchecked" in summary["Finds"]
    assert "Dynamic stability is unchecked" in summary["Phonons"]
    assert not report.page.is_visible("[name=novelty]")


def test_a_running_campaign_with_failures_and_no_finds_lists_its_nearest_results(store, open_report):
    results = fill_store(store, 30)
    store.db.results.update_many({}, {"$inc": {"e_above_hull": 1}})
    store.db.campaigns.update_one({}, {"$set": {"state": "queued"}})
    for result, state in zip(results, ["failed", "failed", "waiting"], strict=False):
        store.db.calculations.update_one(
            {"_id": result["calculation"]}, {"$set": {"state": state, "reason": "ZBRENT"}}
        )
    report = open_report()
    summary, nearest = (
        report.read_summary(),
        min(results, key=lambda result: result["e_above_hull"])["formula"],
    )
    assert f"No result lies within 0.1 eV/atom of the hull. The nearest is {nearest}" in summary["Finds"]
    assert "queued in round 3, with 1 calculation in the queue" in summary["Searched"]
    assert "2 calculations failed" in summary["Searched"]
    assert report.page.inner_text(".reason") == "ZBRENT"
    assert report.read_column()[0] == nearest


def test_a_compound_counts_once_by_its_lowest_cell(store):
    first, second, _ = fill_store(store, 3)
    store.db.results.update_many({}, {"$set": {"e_above_hull": 0.3}})
    store.db.results.update_one({"_id": first["_id"]}, {"$set": {"e_above_hull": 0.05}})
    for result in (first, second):
        tilted = {"_id": f"{result['_id']}:a-a-c+", "distortion": "a-a-c+", "e_above_hull": -0.01}
        store.results.insert_missing([result | tilted])
    content = read_campaign(store, None, None)
    assert len(content.finds) == content.status["finds"]
    assert [find["predicted"] for find in content.finds] == [None, None]
    assert build_summary(content)["Finds"].startswith("2 finds within 0.1 eV/atom of the hull, 2 of them on")


def test_a_sigma_that_is_too_small_is_reported(store):
    fill_store(store, 60)
    assert "σ" not in build_summary(read_campaign(store, None, None))["Model error"]
    store.db.results.update_many({}, {"$set": {"sigma": 1e-9}})
    assert "covers 0% of all" in build_summary(read_campaign(store, None, None))["Model error"]


def test_the_command_reports_a_campaign_that_has_no_results_yet(
    store, results, hullscan, open_page, tmp_path
):
    store.db.results.delete_many({})
    hullscan("report", "--out", "early.html")
    assert "There are no results" in open_page(tmp_path / "early.html").read_summary()["Finds"]
    fill_store(store, 3, "second")
    with pytest.raises(InputError, match="--campaign"):
        page.write_report(store, tmp_path / "which.html")


def test_periodic_table_positions_equal_pymatgens():
    for element in map(Element.from_Z, [*range(1, 58), *range(72, 90)]):
        assert get_table_position(element.Z) == (element.row, element.group)
    assert len({get_table_position(number) for number in range(1, 119)}) == 118


@pytest.mark.parametrize(
    ("sites", "kind"),
    [("Sr Ti O N", "normal"), ("Ba Li H Na", "normal"), ("Mg C Ni Co", "inverted"), ("K Al Ni O", "neither")],
)
def test_normal_and_inverted_perovskites(sites, kind):
    assert classify_perovskite("ABC2D", dict(zip("ABCD", sites.split(), strict=True))) == kind
