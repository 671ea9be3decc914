"""The reports of the Parquet files of `screen`, `relax` and `verify`."""

import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from pymatgen.core import Structure

from dft.core.errors import InputError
from screening.results.report.from_file import read_result_file
from screening.results.report.page import write_file_report
from screening.results.report.summary import build_summary
from tests.docs.pages import run_command

SCREEN = "hullscan screen --site A=K --site B=Mg --site C=F,H --site D=F,H --cutoff inf --out all.parquet"
OPTIONS = "--potential 7net-l3i5 --no-competitors --reference phases.csv"
RELEASED = Path(__file__).parents[3] / "released" / "campaign-0.2.0.tar.xz"


@pytest.fixture(autouse=True)
def write_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"el-{symbol},{symbol},0" for symbol in ("K", "Mg", "F", "H", "Fr")]
    rows += ["mp-1,KF,-2.95", "mp-2,MgF2,-3.89", "mp-3,KH,-0.3", "mp-4,MgH2,-0.3", "mp-5,H2KFMg,0.5"]
    Path("phases.csv").write_text("\n".join(["id,formula,e_form", *rows]))


def test_a_screen_is_shown_as_a_prediction_with_unrelaxed_cells(open_page, tmp_path):
    run_command(SCREEN)
    run_command("hullscan report all.parquet")
    report = open_page(tmp_path / "all.html")
    summary = report.read_summary()
    assert "ranked 2 ABC2D compounds" in summary["Searched"]
    assert "Whether they are new is unchecked" in summary["Finds"]
    assert "the network alone" in summary["Calculated by"]
    assert report.read_column() == list(pd.read_parquet("all.parquet")["formula"])
    report.open_panel()
    assert "unrelaxed" in report.page.inner_text("#cell")
    assert report.page.locator("#values td").all_inner_texts()[1:] == ["–", "–"]
    poscar = report.download_file("Download POSCAR", tmp_path)
    assert "model_labelled=true" in poscar.read_text()
    subprocess.run([sys.executable, *shlex.split(report.page.text_content("#command"))[1:]], check=True)
    assert Structure.from_file(f"{poscar.stem}-vasp/POSCAR").matches(Structure.from_file(poscar))


def test_a_relaxed_screen_has_its_known_compounds_and_the_networks_error():
    run_command(f"{SCREEN} --relax {OPTIONS}")
    table, content = pd.read_parquet("all.parquet"), read_result_file(Path("all.parquet"))
    summary = build_summary(content)
    assert "1 new to the reference, 1 with a known composition" in summary["Finds"]
    assert "potential 7net-l3i5" in summary["Calculated by"]
    assert f"{(table['predicted'] - table['e_above_hull']).abs().mean():.3f}"[:4] in summary["Model error"]
    assert content.load_crystals(content.rows[1:])[0].to_row()["lattice"] == list(table["lattice"][1])


def test_a_relaxation_lists_all_its_compounds_and_its_failures(open_page, tmp_path):
    run_command(f"hullscan relax MgKF2H KMgH2F FrMgF2H {OPTIONS} --out relaxed.parquet")
    run_command("hullscan report relaxed.parquet --out page.html")
    report = open_page(tmp_path / "page.html")
    assert report.read_column() == ["KMgH2F", "MgKF2H"]
    assert report.read_column("New or known")[1] == "new"
    assert "FrMgF2H" in report.page.inner_text("#failures")


def test_a_screen_of_the_previous_release_is_read(tmp_path):
    with tarfile.open(RELEASED) as archive:
        archive.extract("./expected/exact.parquet", tmp_path, filter="data")
    path = tmp_path / "expected/exact.parquet"
    content, first = read_result_file(path), pd.read_parquet(path).iloc[0]
    assert "Whether they are new is unchecked" in build_summary(content)["Finds"]
    assert content.load_crystals(content.rows[:1])[0].formula == first["formula"]
    write_file_report(path, tmp_path / "old.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.parquet", "no such file"),
        (". --out page.html", "with --dir"),
        ("phases.csv", "not a readable Parquet file"),
        ("other.parquet", "is not a file that"),
        ("other.parquet --out other.parquet --force", "also the input"),
        ("other.parquet --campaign mine", "do not apply to a file"),
    ],
)
def test_other_input_is_refused(arguments, message):
    pd.read_csv("phases.csv").to_parquet("other.parquet")
    with pytest.raises(InputError, match=message):
        run_command(f"hullscan report {arguments}")
    assert not list(Path().glob("*.html"))
