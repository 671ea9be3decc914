import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import psutil
import pytest

from dft.calculators.replay import Replay
from dft.core.errors import InputError
from dft.store import Store
from dft.store.server import run_local_server
from dft.workflows import Job, Queue, local_workers, state, worker
from dft.workflows.attempt import WorkerContext
from dft.workflows.state import JobStates
from tests.stored_entries import read_entries

HANG = {"hang": True, "stretch": 1.01}
REMOTE_PROCESS = {"machine": "node17:1000:1", "pid": 1, "started": 0.0}
DRIVER_SCRIPT = """
import sys, pathlib
from dft.store import Store
from dft.workflows import local_workers
with local_workers(Store(input()), pathlib.Path(sys.argv[1]), 1):
    input()
"""


@contextmanager
def start_process(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_killed_worker_is_replaced_its_vasp_ends_and_the_job_continues(
    queue, store, directory, fake_vasp, perovskite, calculation, wait_until, have_exited
):
    queue.submit([Job([perovskite()])], fake_vasp(HANG, {}))
    with local_workers(store, directory, 1) as workers:
        wait_until(lambda: workers.check() or fake_vasp.calls)
        workers.processes[0].kill()
        wait_until(lambda: have_exited(*fake_vasp.calls[0]["pids"]))
        wait_until(queue.recover_runs)
        assert calculation()["reason"].startswith("lost")
        wait_until(lambda: workers.check() or calculation()["state"] == "done")
    assert fake_vasp.cell_length(1) == pytest.approx(4.04)
    assert (calculation()["attempts"], store.db.entries.count_documents({})) == (2, 1)
    assert [launch["state"] for launch in store.db.launches.find()] == ["FIZZLED", "COMPLETED"]


def test_a_killed_campaign_leaves_no_process_and_counts_no_fault(
    queue, store, directory, fake_vasp, perovskite, calculation, wait_until, have_exited
):
    queue.submit([Job([perovskite()])], fake_vasp(HANG))
    with start_process(sys.executable, "-c", DRIVER_SCRIPT, directory, stdin=subprocess.PIPE) as driver:
        print(store.uri, file=driver.stdin, flush=True)
        wait_until(lambda: fake_vasp.calls)
        descendant_pids = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
    wait_until(lambda: have_exited(*descendant_pids))
    with local_workers(store, directory, 0):
        assert (calculation()["state"], calculation()["faults"]) == ("waiting", 0)


def test_a_silent_run_is_lost_and_rerun_a_bounded_number_of_times(
    queue, store, replay, perovskite, calculation, monkeypatch
):
    (calculation_id,) = queue.submit([Job([perovskite()])], replay)
    run = JobStates(store).claim_calculation(calculation_id, REMOTE_PROCESS)
    assert queue.recover_runs() == queue.recover_runs() == 0
    monkeypatch.setattr(state, "SILENT_SECONDS", 0)
    assert queue.recover_runs() == 0
    JobStates(store).report_progress(run)  # the silence was a database outage
    for attempt in range(1, state.MAX_FAULTS + 1):
        assert [queue.recover_runs(), queue.recover_runs()] == [0, 1]
        assert calculation()["reason"].startswith("lost: its worker on node17")
        if attempt < state.MAX_FAULTS:
            assert store.db.fireworks.find_one()["state"] == "READY"
            JobStates(store).claim_calculation(calculation_id, REMOTE_PROCESS)
    assert (calculation()["state"], store.db.fireworks.find_one()["state"]) == ("failed", "FIZZLED")


def test_a_stale_run_cannot_overwrite_the_result(queue, store, replay, perovskite, run_jobs, calculation):
    (calculation_id,) = queue.submit([Job([perovskite()])], replay)
    stale = JobStates(store).claim_calculation(calculation_id, REMOTE_PROCESS)
    JobStates(store).release_run(stale, "lost", fault=True)
    run_jobs()
    (entry,) = read_entries(store)
    JobStates(store).end_run(stale, "failed", "too late")
    JobStates(store).ingest_entry(calculation_id, replace(entry, e_form=5.0))
    assert (calculation()["state"], [entry.e_form for entry in read_entries(store)]) == ("done", [-2.0])


@pytest.mark.parametrize("state", ["RESERVED", "RUNNING", "COMPLETED"])
def test_recovery_resets_a_firework_left_inconsistent_by_a_crash(
    state, queue, store, replay, perovskite, run_jobs
):
    queue.submit([Job([perovskite()])], replay)
    store.db.fireworks.update_one({}, {"$set": {"state": state}})
    store.db.workflows.update_one({}, {"$set": {"locked": True}})
    queue.recover_runs(grace_seconds=0)
    assert "locked" not in store.db.workflows.find_one()
    assert run_jobs() == 1


def test_at_the_wall_time_another_machine_continues_from_the_last_geometry(
    queue, store, directory, fake_vasp, perovskite, calculation, wait_until, have_exited, run_jobs, tmp_path
):
    queue.submit([Job([perovskite()])], fake_vasp(HANG, {}))
    node = tmp_path / "scratch of a node"
    command = (sys.executable, "-m", "screening", "worker", "--dir", node)
    with start_process(*command, env=os.environ | {"HULLSCAN_MONGODB_URI": store.uri}) as batch_job:
        wait_until(lambda: fake_vasp.calls)
        batch_job.send_signal(signal.SIGTERM)
        assert batch_job.wait(120) == 0
    wait_until(lambda: have_exited(*fake_vasp.calls[0]["pids"]))
    assert (calculation()["state"], calculation()["faults"]) == ("waiting", 0)
    shutil.rmtree(node)
    run_jobs()
    assert (calculation()["state"], fake_vasp.cell_length(1)) == ("done", pytest.approx(4.04))


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ({"energy": -80}, "absurd -80.00 eV/atom"),
        ({"stretch": 0.6}, "absurd 0.6 Å³/atom"),
        ({"log": "Segmentation fault", "status": 139}, "did not finish"),
    ],
)
def test_an_invalid_result_is_not_stored(
    act, reason, queue, store, fake_vasp, perovskite, run_jobs, calculation
):
    queue.submit([Job([perovskite()])], fake_vasp(act))
    run_jobs()
    assert (calculation()["state"], store.db.entries.count_documents({})) == ("failed", 0)
    assert reason in calculation()["reason"]


def test_a_machine_without_the_program_stops_and_fails_no_job(
    queue, fake_vasp, perovskite, run_jobs, calculation
):
    queue.submit([Job([perovskite()])], fake_vasp(command="vasp_of_another_cluster"))
    with pytest.raises(InputError, match=r"cannot run KMgF2H.*vasp_of_another_cluster"):
        run_jobs()
    assert (calculation()["state"], calculation()["faults"]) == ("waiting", 0)


def test_a_failed_job_runs_again_when_its_command_changes(queue, fake_vasp, perovskite, run_jobs):
    jobs = [Job([perovskite()])]
    for command, expected_count in (("false", 1), ("false", 0), (fake_vasp().command, 1)):
        queue.submit(jobs, fake_vasp(command=command))
        assert run_jobs() == expected_count
    assert queue.count_states()["done"] == 1


def test_a_worker_stops_after_consecutive_failures(queue, fake_vasp, perovskite, run_jobs, monkeypatch):
    monkeypatch.setattr(worker, "MAX_CONSECUTIVE_FAILURES", 2)
    broken = {"log": "libmpi.so: cannot open", "status": 127}
    queue.submit([Job([perovskite(a=a)]) for a in (4.0, 4.1, 4.2)], fake_vasp(broken))
    with pytest.raises(InputError, match="2 DFT runs in a row failed"):
        run_jobs()
    assert (queue.count_states()["waiting"], queue.retry_failed()) == (1, 2)
    monkeypatch.setenv("HULLSCAN_VASP_COMMAND", fake_vasp().command)
    assert run_jobs() == queue.count_states()["done"] == 3


def test_a_worker_survives_a_database_outage(directory, fake_vasp, perovskite, wait_until, tmp_path):
    seconds = float(os.environ.get("OUTAGE_SECONDS", 2))
    resume_file = tmp_path / "go on"

    def simulate_outage():
        wait_until(lambda: fake_vasp.calls)
        server.close()
        resume_file.touch()
        wait_until(lambda: list(directory.rglob("vasprun.xml.relax2.gz")))
        time.sleep(seconds)
        server.enter_context(run_local_server(directory / "mongodb"))

    with ExitStack() as server, Store(server.enter_context(run_local_server(directory / "mongodb"))) as store:
        queue = Queue(store, directory)
        queue.submit([Job([perovskite(a=a)]) for a in (4.0, 4.1)], fake_vasp({"after": resume_file}))
        thread = threading.Thread(target=simulate_outage)
        thread.start()
        worker.run_worker(store, WorkerContext(directory))
        thread.join()
        assert (queue.count_states()["done"], store.db.calculations.distinct("attempts")) == (2, [1])


def test_a_full_disk_pauses_the_worker_and_fails_no_job(
    queue, store, fake_vasp, perovskite, calculation, wait_until, tmp_path
):
    disk = tmp_path / "small disk"
    disk.mkdir()
    on_small_disk = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=6m none "$0" && exec "$@"', disk)
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("cannot mount a small file system here")
    queue.submit([Job([perovskite()])], fake_vasp({"fill": True}, {}))
    command = (sys.executable, "-m", "screening", "worker", "--dir", disk)
    with start_process(
        *on_small_disk, *command, env=os.environ | {"HULLSCAN_MONGODB_URI": store.uri}
    ) as process:
        wait_until(lambda: calculation()["reason"])
        assert (calculation()["state"], calculation()["faults"]) == ("waiting", 0)
        assert calculation()["reason"].endswith("is full")
        shutil.rmtree(f"/proc/{process.pid}/root{calculation()['folder']}")
        assert process.wait(120) == 0
    assert (calculation()["state"], calculation()["attempts"]) == ("done", 2)


def test_large_properties_of_a_result_over_16_mb_go_to_a_file(queue, store, directory, replay, perovskite):
    class LargeResultReplay(Replay):
        def calculate(self, crystal, directory):
            properties = {"band_gap": 1.0, "trajectory": [[0.5] * 3000] * 500}
            return replace(super().calculate(crystal, directory), properties=properties)

    queue.submit([Job([perovskite()])], replay)
    worker.run_worker(store, WorkerContext(directory, calculator=LargeResultReplay(**replay.model_dump())))
    (entry,) = read_entries(store)
    (file,) = directory.rglob("trajectory.json")
    assert entry.properties == {"band_gap": 1.0, "trajectory": {"file": str(file)}, "in_prototype": True}
