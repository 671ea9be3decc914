"""A short, seeded run of the soak benchmark."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_a_campaign_finishes_despite_killed_processes():
    options = ["--rounds", "3", "--budget", "100", "--kills", "5", "--json"]
    done = subprocess.run([sys.executable, ROOT / "benchmarks" / "soak.py", *options], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    figures = json.loads(done.stdout)
    assert (figures["driver_status"], figures["second_driver_status"]) == (0, 2)
    assert figures["kills"] >= 4
    assert [figures[key] for key in ("results", "distinct_results", "entries", "calculations")] == [300] * 4
    assert figures["hull_equals_fresh"] and figures["largest_distance_error"] < 1e-9
