"""`hullscan run` as a process: interrupted, watched, and on the real hull."""

import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from dft.store import open_store

# Keyed by the text that the driver prints as it enters a stage.
INTERRUPTIONS = {"chosen": signal.SIGKILL, "results": signal.SIGINT, "Round 2": signal.SIGKILL}


def restore_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit that it is ignored


@pytest.fixture
def start_driver(tmp_path):
    drivers = []

    def launch_driver(*arguments):
        with (tmp_path / "log").open("a") as log:
            command = [sys.executable, "-m", "screening", "run", *map(str, arguments)]
            environment = os.environ | {"STARTED_BY": str(tmp_path)}
            options = {"cwd": tmp_path, "env": environment, "process_group": 0, "preexec_fn": restore_sigint}
            drivers.append(psutil.Popen(command, stderr=log, **options))
        return drivers[-1]

    yield launch_driver
    for driver in drivers:
        with suppress(psutil.Error):
            driver.kill()


def list_descendants(tmp_path):
    """Every living process that descends from a driver, also if it has lost its parent."""
    all_processes = psutil.process_iter(["environ"])
    return [
        process
        for process in all_processes
        if (process.info["environ"] or {}).get("STARTED_BY") == str(tmp_path)
    ]


def test_interrupted_at_each_stage_it_finishes_and_computes_nothing_twice(
    start_driver, campaign_file, hullscan, tmp_path, wait_until
):
    file, finished = campaign_file(rounds=2, budget=80), {}
    for log_marker, signal_number in INTERRUPTIONS.items():
        driver = start_driver(file)
        wait_until(lambda log_marker=log_marker: log_marker in (tmp_path / "log").read_text())
        if log_marker == "chosen":
            with open_store(tmp_path / "campaign") as store:
                wait_until(lambda: store.db.entries.count_documents({}))
        send = os.killpg if signal_number == signal.SIGINT else os.kill  # Ctrl-C reaches the whole group
        send(driver.pid, signal_number)
        assert driver.wait(120) in (130, -signal.SIGKILL)
        wait_until(lambda: not list_descendants(tmp_path))
        with open_store(tmp_path / "campaign") as store:
            finished = {c["_id"]: c["run"] for c in store.db.calculations.find({"state": "done"})} | finished

    hullscan("run", file)
    assert "Traceback" not in (tmp_path / "log").read_text()
    with open_store(tmp_path / "campaign") as store:
        for collection in ("results", "entries", "calculations"):
            assert store.db[collection].count_documents({}) == 160
        assert finished.items() <= {c["_id"]: c["run"] for c in store.db.calculations.find()}.items()


def test_the_example_uses_only_loopback_and_leaves_no_process(start_driver, hullscan, tmp_path, wait_until):
    driver, addresses = start_driver(), set()
    while driver.poll() is None:
        for process in list_descendants(tmp_path):
            with suppress(psutil.Error):
                addresses |= {
                    end.ip
                    for connection in process.net_connections()
                    for end in (connection.laddr, connection.raddr)
                    if end
                }
        with suppress(psutil.TimeoutExpired):
            psutil.Process(driver.pid).wait(5)
    log = (tmp_path / "log").read_text()
    assert "Finished: the budget is spent" in log, log
    assert "Ray dashboard: http://127.0.0.1" in log
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    wait_until(lambda: not list_descendants(tmp_path))

    header, best, *_ = hullscan("run").stdout.splitlines()
    assert header.split()[:8] == ["formula", *"ABCD", "c_over_a", "e_above_hull", "calculator"]
    assert "end_members,competitors,distortions,phonons" in hullscan("query", "--json").stdout
    distance, _, _ = best.partition("potential (model-labelled)")
    assert float(distance.split()[-1]) < 0.1


def test_three_rounds_over_twenty_elements_on_the_materials_project_hull(run_trial, store, shared_data):
    space = {"elements": "H Li Na K Rb Cs Mg Ca Sr Ba Sc Y La Ti Zr Nb N O F S".split()}  # noqa: SIM905
    hull = shared_data / "reference" / "mp_hull.parquet"
    results = run_trial(calculator="potential", space=space, reference=hull, rounds=3, budget=16, cutoff=0.2)
    assert store.db.rounds.count_documents({"stage": "done", "screened": 116_280}) == 3
    assert len(results) == 48
    assert sum(result["e_above_hull"] <= 0.1 for result in results) > 24  # at random, under 1 in 100
