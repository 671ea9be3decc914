"""`--out` replaces only what the same command wrote."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from dft.core.errors import InputError
from screening.engine.ranking import is_screen_output
from screening.results.export import export_results
from screening.results.ownership import is_export_output
from screening.results.report.page import write_report


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.extxyz", "out.json"])
def test_export_replaces_only_an_export(store, results, tmp_path, name):
    path, table = tmp_path / name, pd.DataFrame({"formula": ["LiH"], "e_form": [-0.4]})
    {
        "out.csv": lambda: table.to_csv(path, index=False, quoting=1),
        "out.parquet": lambda: table.to_parquet(path),
        "out.extxyz": lambda: path.write_text('1\nLattice="3 0 0 0 3 0 0 0 3" energy=-2\nLi 0 0 0\n'),
        "out.json": lambda: path.write_text(json.dumps([{"energy": -2}], indent=0)),
    }[name]()
    content = path.read_bytes()
    with pytest.raises(InputError, match=r"not an output of `hullscan export`.*--force"):
        export_results(store, path)
    assert path.read_bytes() == content
    assert export_results(store, path, force=True, limit=2) == 2
    assert export_results(store, path, max_distance=-9) == 0
    assert export_results(store, path, limit=1) == 1


def test_an_export_with_an_added_column_is_kept(store, results, tmp_path):
    export_results(store, tmp_path / "out.csv", limit=2)
    pd.read_csv(tmp_path / "out.csv").assign(mine=1).to_csv(tmp_path / "out.csv", index=False, quoting=1)
    assert not is_export_output(tmp_path / "out.csv")


def test_report_replaces_only_a_report(store, results, tmp_path):
    (path := tmp_path / "campaign.yaml").write_text("name: mine")
    with pytest.raises(InputError, match="--force"):
        write_report(store, path)
    assert path.read_text() == "name: mine"
    write_report(store, path, force=True)
    write_report(store, path)


def test_screen_replaces_only_a_ranking(hullscan, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released" / "campaign-0.2.0.tar.xz") as archive:
        archive.extract("./expected/exact.parquet", tmp_path)
    assert is_screen_output(tmp_path / "expected/exact.parquet")
    assert not is_export_output(tmp_path / "expected/exact.parquet")

    phases = pd.DataFrame({"formula": ["K", "Mg", "F", "H"], "e_form": 0.0})
    for name in ("phases.parquet", "out.parquet"):
        phases.to_parquet(tmp_path / name)
    arguments = (
        "screen",
        "--elements=K,Mg,F,H",
        "--actors=0",
        "--reference=phases.parquet",
        "--out=out.parquet",
    )
    assert "--force" in hullscan(*arguments, status=2).stderr
    assert pd.read_parquet(tmp_path / "out.parquet").equals(phases)
    hullscan(*arguments, "--force")
    assert is_screen_output(tmp_path / "out.parquet")
