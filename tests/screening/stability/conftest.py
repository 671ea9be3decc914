import json
import shlex

import pytest
from typer.testing import CliRunner

from screening.cli.main import app


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a command line in this process with a reference of the K-Mg-Fe-F-H elements and few compounds."""
    monkeypatch.chdir(tmp_path)
    rows = [f"el-{symbol},{symbol},0" for symbol in ("K", "Mg", "Fe", "F", "H", "Fr")]
    rows += ["id-1,KF,-2.95", "id-2,MgF2,-3.89", "id-3,KH,-0.3", "id-4,MgH2,-0.3", "id-5,H2KFMg,0.5"]
    (tmp_path / "phases.csv").write_text("\n".join(["id,formula,e_form", *rows]))
    monkeypatch.setenv("HULLSCAN_REFERENCE", "phases.csv")

    def run(line):
        output = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout
        return json.loads(output) if "--json" in line else output

    return run
