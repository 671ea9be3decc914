"""What a reader does with a DFT campaign's report, in a real browser."""

import shlex

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from benchmarks.synthetic_campaign import build_entry, fill_store
from dft.io.structures import read_crystals


@pytest.fixture
def results(store, monkeypatch):
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    return sorted(fill_store(store, 300, checks=True), key=lambda result: result["e_above_hull"])


@pytest.fixture
def finds(results):
    return [result for result in results if result["e_above_hull"] <= 0.1]


def list_formulas(results, condition=bool):
    return [result["formula"] for result in results if condition(result)]


def test_the_summary_and_the_charts_describe_the_results(store, results, finds, open_report):
    store.db.rounds.update_one({"round": 3}, {"$set": {"expected_finds_left": 7.2}})
    store.db.campaigns.update_one({}, {"$set": {"potential": {"model": "nequix-oam"}}})
    report = open_report()
    page, summary = report.page, report.read_summary()
    new_count = sum(find["known_id"] is None for find in finds)
    assert (
        f"{new_count} new to the reference, {len(finds) - new_count} with a known composition"
        in summary["Finds"]
    )
    assert "300 of 15,249,024 ABC2D compounds in 3 rounds" in summary["Searched"]
    assert "DFT (VASP)" in summary["Calculated by"]
    assert "nequix-oam" in summary["Calculated by"]
    assert "0.033 eV/atom in round 3, on 100 results" in summary["Model error"]
    assert "100 more calculations should bring about 7 finds" in summary["Another round"]
    assert page.locator("#finds tbody tr").first.bounding_box()["y"] < page.viewport_size["height"]

    on_hull = sum(find["e_above_hull"] <= 0 for find in finds)
    counts = ["15,249,024", "600", "300", "300", str(len(finds)), str(on_hull)]
    assert page.locator(".funnel b").all_inner_texts() == counts
    assert page.locator("#parity .point").count() == 300
    assert page.evaluate("distances.data[0].y.reduce((a, b) => a + b)") == len(finds)
    is_find = [result in finds for result in sorted(results, key=lambda result: result["index"])]
    assert page.evaluate("discovery.data[0].y") == np.cumsum([0, *is_find]).tolist()
    errors = dict(zip(*page.evaluate("[errors.data[0].x, errors.data[0].y]"), strict=True))
    oxides = [abs(r["predicted"] - r["e_above_hull"]) for r in results if "O" in r["elements"]]
    assert errors["O"] == pytest.approx(np.mean(oxides))


def test_filters_select_rows_and_are_kept_in_the_url(store, results, finds, open_report):
    store.db.results.update_one({"_id": finds[3]["_id"]}, {"$set": {"calculator": "espresso"}})
    report = open_report()
    page = report.page
    page.click("#next")
    assert report.read_column() == list_formulas(finds)[20:40]
    for _ in range(2):
        page.locator("#finds th button", has_text="Gap (eV)").click()
    assert report.read_column()[0] == max(finds, key=lambda find: find["band_gap"])["formula"]

    first, second, third, _ = finds[0]["elements"]
    for field, value, condition in [
        ("max", "0.01", lambda find: find["e_above_hull"] <= 0.01),
        ("min_gap", "2", lambda find: find["band_gap"] >= 2),
        ("max_gap", "0", lambda find: find["band_gap"] == 0),
        ("search", "s", lambda find: "S" in find["elements"]),
        ("search", second + first, lambda find: {first, second} <= set(find["elements"])),
        ("search", f"{first}{second}{third}".lower(), lambda find: find is finds[0]),
        ("novelty", "new", lambda find: not find["known_id"]),
        ("novelty", "known", lambda find: find["known_id"]),
        ("novelty", "polymorph", lambda find: find["known_structure"] is False),
        ("phonons", "unstable", lambda find: find["dynamically_stable"] is False),
        ("calculator", "espresso", lambda find: find is finds[3]),
    ]:
        page.click("#reset")
        is_menu = field in ("novelty", "phonons", "calculator")
        (page.select_option if is_menu else page.fill)(f"[name={field}]", value)
        assert report.read_column() == list_formulas(finds, condition)[:20] != []

    page.click("#reset")
    page.fill("[name=max]", "")
    page.click("#periodic [value=O]")
    oxides = list_formulas(results, lambda result: "O" in result["elements"])[:20]
    assert report.read_column() == oxides
    page.click("#periodic [value=O]")
    assert report.read_column() == list_formulas(results, lambda result: "O" not in result["elements"])[:20]
    page.select_option("#site", "B")
    page.click("#periodic [value=H]")
    page.click("#periodic [value=K]")
    expected = list_formulas(results, lambda r: r["sites"]["B"] in ("H", "K") and "O" not in r["elements"])
    assert page.url.endswith("#max=&without=O&site.B=H,K")
    page.reload()
    page.wait_for_selector("#finds tbody a")
    assert report.read_column() == expected
    for _ in range(3):
        page.go_back()
    assert report.read_column() == oxides
    page.go_back()
    page.go_back()
    assert (page.input_value("[name=max]"), report.read_column()) == ("0.1", list_formulas(finds)[:20])


def test_the_csv_and_the_print_have_all_filtered_rows(finds, open_report, tmp_path):
    report = open_report("#novelty=new")
    expected = [find for find in finds if not find["known_id"]]
    table = pd.read_csv(report.download_file("Download CSV", tmp_path))
    assert list(table["formula"]) == list_formulas(expected)
    assert list(table["B"]) == [find["sites"]["B"] for find in expected]
    assert list(table["e_above_hull"]) == pytest.approx([f["e_above_hull"] for f in expected], abs=1e-6)
    count_rows = "() => (window.printedRowCount = document.querySelectorAll('#finds tbody tr').length)"
    report.page.evaluate(f"addEventListener('beforeprint', {count_rows})")
    report.page.pdf()
    assert report.page.evaluate("printedRowCount") == len(expected) > 20
    assert len(report.read_column()) == 20


def test_the_panel_has_the_crystal_its_files_and_a_working_command(finds, open_report, hullscan, tmp_path):
    report, find = open_report(), finds[1]
    page, expected = report.page, build_entry(find).crystal.to_pymatgen()
    report.open_panel(1)
    values = f"{find['predicted']:.3f} ± 0.040", f"{find['potential_e_above_hull']:.3f}"
    values += (f"{find['e_above_hull']:.3f}",)
    assert page.locator("#values td").all_inner_texts() == [value.replace("-", "−") for value in values]
    links = {link.get_attribute("href") for link in page.locator("#decomposition a").all()}
    assert links == {
        f"https://materialsproject.org/materials/{id}" for id in find["decomposition_ids"].values()
    }
    point = page.evaluate("document.getElementById('hull-section').data.at(-1)")
    assert [*point["x"], *point["y"]] == pytest.approx([0.4, find["e_above_hull"]], abs=1e-6)
    assert (
        page.locator("#hull-section .legend").bounding_box()["y"]
        < page.locator("#competitors").bounding_box()["y"]
    )
    assert "P4/mmm (123)" in page.inner_text("#cell")

    crystal = page.locator("#crystal")
    images = [crystal.screenshot()]
    crystal.drag_to(crystal, source_position={"x": 100, "y": 100}, target_position={"x": 160, "y": 120})
    crystal.focus()
    images.append(crystal.screenshot())
    crystal.press("ArrowLeft")
    assert len({*images, crystal.screenshot()}) == 3

    page.click("#command")  # which selects it for copying
    hullscan(*shlex.split(page.evaluate("getSelection().toString()"))[1:])
    (poscar,) = tmp_path.glob("*-vasp/*/POSCAR")
    matcher = StructureMatcher(ltol=1e-3, stol=1e-3, scale=False)
    for path in (poscar, *(report.download_file(f"Download {name}", tmp_path) for name in ("CIF", "POSCAR"))):
        assert f"calculator=vasp campaign=synthetic calculation={find['calculation']}" in path.read_text()
        assert matcher.fit(Structure.from_file(path), expected)
        assert matcher.fit(read_crystals(path)[0].to_pymatgen(), expected)
    page.go_back()
    assert not page.is_visible("#panel")


def test_the_keyboard_reaches_the_elements_and_the_panel(finds, open_report):
    report = open_report()
    page = report.page
    page.focus("#site")
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.url.endswith("#elements=Be")
    page.locator("#finds tbody a").first.press("Enter")
    report.wait_for_panel()
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: url.endswith("#elements=Be"))
    assert page.evaluate("document.activeElement.textContent") == report.read_column()[0]


@pytest.mark.parametrize(("is_phone", "color_scheme"), [(False, "light"), (True, "dark")])
def test_the_page_is_accessible(results, open_report, is_phone, color_scheme):
    report = open_report("#max=&without=O", is_phone=is_phone, color_scheme=color_scheme)
    page, width = report.page, report.page.viewport_size["width"]
    distance = page.locator("#finds td:nth-child(2)").first.bounding_box()
    assert distance["x"] + distance["width"] < width == page.evaluate("document.documentElement.scrollWidth")
    assert page.evaluate("parity.layout.dragmode") == (False if is_phone else "zoom")
    background = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    assert (background == "rgb(14, 21, 28)") == (color_scheme == "dark")
    page.evaluate("filters.open = true")
    violations = Axe().run(page).response["violations"]
    report.open_panel()
    violations += Axe().run(page).response["violations"]
    assert not [violation for violation in violations if violation["impact"] in ("serious", "critical")]
