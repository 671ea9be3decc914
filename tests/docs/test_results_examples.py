"""The guide to results, on a synthetic campaign."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.synthetic_campaign import fill_store
from tests.docs.pages import get_blocks, get_commands, run_command, run_python_blocks

PAGE = "how-to/results.md"


@pytest.fixture
def results(default_store):
    return fill_store(default_store, 300)


def find_best_formula(results):
    return min(results, key=lambda result: result["e_above_hull"])["formula"]


def test_commands(results):
    for line in get_commands(PAGE):
        run_command(line)
    assert {path.name for path in Path().iterdir()} == {"finds.csv", "structures"}


def test_report_commands(results):
    for line in get_commands("how-to/report.md"):
        run_command(line)
    assert {path.name for path in Path().glob("*.html")} == {"report.html", "all.html"}


def test_pymongo_query(results, capsys):
    run_python_blocks(PAGE)
    expected = find_best_formula(result for result in results if result["sites"]["B"] == "H")
    assert capsys.readouterr().out.split()[0] == expected


@pytest.mark.skipif(not shutil.which("mongosh"), reason="needs mongosh on the PATH")
def test_mongosh_queries(results, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    offline = "mongosh: {forceDisableTelemetry: true, updateURL: '', snippetIndexSourceURLs: ''}"
    Path("mongosh.conf").write_text(offline)
    monkeypatch.setenv("MONGOSH_GLOBAL_CONFIG_FILE_FOR_TESTING", str(tmp_path / "mongosh.conf"))
    Path("example.js").write_text(*get_blocks(PAGE, "js"))
    output = subprocess.check_output(["mongosh", "--nodb", "--quiet", tmp_path / "example.js"], text=True)
    expected = find_best_formula(result for result in results if 1 <= result["band_gap"] <= 3)
    assert re.search(r"formula: '(\w+)'", output)[1] == expected
    find_counts = [
        sum(result["round"] == number and result["e_above_hull"] <= 0.1 for result in results)
        for number in (1, 2, 3)
    ]
    assert list(map(int, re.findall(r"finds: (\d+)", output))) == find_counts
