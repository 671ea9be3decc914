"""Files that hullscan 0.2.0 (commit b4e189a) wrote. Never regenerate the archive with a later version.

It holds a campaign directory with its MongoDB files, in which
- the campaign `hydrides` (campaign.yaml) has 40 results, an adopted fine-tuned checkpoint, and one waiting
  job in its second round;
- the alloy search `CuPt` (fcc, up to 6 atoms, `ce`) has finished one round of 30 calculations;
the shards of an exact and a filtered screen that were killed; and in `expected/`, 0.2.0's own `query --json`
and the tables of both screens run to their end.
"""

import shlex
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from screening.cli.main import app


@pytest.fixture
def released_directory(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("campaign-0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command():
    """Run a `hullscan …` line in this process, and return its standard output."""

    def run(line):
        result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
