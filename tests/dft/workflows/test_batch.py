"""The schedulers here are two shell scripts: one runs the job at once, and one lists the user's others."""

import getpass
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dft.core.errors import InputError
from dft.store import open_store
from dft.workflows import Job, batch

SCHEDULERS = {"SLURM": ("sbatch", "squeue"), "PBS": ("qsub", "qstat")}


@pytest.fixture
def install_scheduler(tmp_path, monkeypatch):
    def install_scripts(kind="SLURM", job='bash "$1" > job.log 2>&1', listing="", extra=""):
        programs = tmp_path / "bin"
        programs.mkdir()
        scripts = (f"{job}\necho Submitted batch job 7", f"printf '{listing}'")
        for name, script in zip(SCHEDULERS[kind], scripts, strict=True):
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        adapter = tmp_path / "my_qadapter.yaml"
        adapter.write_text(
            f"_fw_name: CommonAdapter\n_fw_q_type: {kind}\nqueue: short\nwalltime: '4:00:00'\n{extra}"
        )
        return adapter

    monkeypatch.setattr(batch, "POLL_SECONDS", 0)
    return install_scripts


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_batch_jobs_are_workers(kind, install_scheduler, queue, store, directory, replay, perovskite):
    queue.submit([Job([perovskite()])], replay)
    assert batch.fill_batch_queue(store, directory, batch.read_adapter(install_scheduler(kind)), 10) == 1
    assert queue.count_states()["done"] == 1
    (script,) = directory.rglob("submit.sh")
    assert "4:00:00" in script.read_text()
    assert "mongodb://" not in script.read_text()
    assert script.with_name("job.log").read_text() == "Ran 1 jobs\n"


def test_submission_respects_the_queue_length(
    install_scheduler, queue, store, directory, replay, perovskite, monkeypatch
):
    def send_sigint(_seconds):
        os.kill(os.getpid(), 2)

    queue.submit([Job([perovskite(a=4 + step / 100)]) for step in range(20)], replay)
    adapter = batch.read_adapter(install_scheduler(job="", listing=f"{getpass.getuser()}\\n" * 3))
    monkeypatch.setattr(batch, "time", type("Clock", (), {"sleep": staticmethod(send_sigint)}))
    assert batch.fill_batch_queue(store, directory, adapter, 5) == 2


def test_submission_stops_when_batch_jobs_start_no_calculation(
    install_scheduler, queue, store, directory, replay, perovskite
):
    queue.submit([Job([perovskite()])], replay)
    with pytest.raises(InputError, match="ended without taking a calculation"):
        batch.fill_batch_queue(store, directory, batch.read_adapter(install_scheduler(job="")), 1)


def test_a_misspelt_key_is_rejected(install_scheduler):
    with pytest.raises(InputError, match="acount has no place"):
        batch.read_adapter(install_scheduler(extra="acount: ours"))


def test_a_database_on_loopback_is_rejected_for_batch_jobs(install_scheduler, directory):
    with open_store(directory) as store, pytest.raises(InputError, match="listens on this machine only"):
        batch.fill_batch_queue(store, directory, batch.read_adapter(install_scheduler()), 1)


def test_the_stock_qlaunch_runs_a_reserved_job(
    install_scheduler, queue, directory, replay, perovskite, tmp_path
):
    programs, launchpad = Path(sys.executable).parent, directory / "my_launchpad.yaml"
    adapter = install_scheduler(
        job="", extra=f"rocket_launch: {programs}/rlaunch -l '{launchpad}' singleshot"
    )
    queue.submit([Job([perovskite()])], replay)
    qlaunch = [programs / "qlaunch", "-l", launchpad, "-q", adapter, "-r", "singleshot"]
    subprocess.run(qlaunch, cwd=tmp_path, check=True)
    queue.recover_runs(grace_seconds=0)
    assert queue.store.db.fireworks.find_one()["state"] == "RESERVED"
    subprocess.run(["bash", "FW_submit.script"], cwd=tmp_path, check=True)
    assert queue.count_states()["done"] == 1
