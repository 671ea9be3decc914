import signal

import pytest

from dft.calculators.potential import Potential
from dft.workflows import Job, batch_attempt, state
from dft.workflows.attempt import WorkerContext
from dft.workflows.state import JobStates
from dft.workflows.worker import run_worker

POTENTIAL = Potential(model="7net-l3i5")
REMOTE_PROCESS = {"machine": "node17:1000:1", "pid": 1, "started": 0.0}


@pytest.fixture
def jobs(perovskite):
    return [Job([perovskite(f"{symbol} Mg F H")]) for symbol in ("Li", "Na", "K", "Rb")]


def test_a_job_is_a_batch_of_calculations_with_their_own_ids(queue, store, jobs, run_jobs):
    identifiers = queue.submit(jobs[:3], POTENTIAL)
    assert queue.submit(jobs[1:], POTENTIAL)[:2] == identifiers[1:]
    assert run_jobs() == store.db.fireworks.count_documents({"state": "COMPLETED"}) == 2
    assert (queue.count_states()["done"], store.db.calculations.distinct("attempts")) == (4, [1])
    entries = store.entries.get_entries(identifiers)
    for identifier, job in zip(identifiers, jobs, strict=False):
        (expected,) = POTENTIAL.relax(job.starts)
        assert entries[identifier].energy == pytest.approx(expected.energy, abs=1e-4)
        assert entries[identifier].properties["in_prototype"]


def test_a_failed_cell_does_not_stop_its_batch_and_is_retried_alone(
    queue, store, jobs, perovskite, run_jobs, monkeypatch
):
    relax_lowest = Potential.relax_lowest

    def crash_on_sodium(potential, groups):
        if any("Na" in starts[0].composition for starts in groups):
            raise RuntimeError("no sodium")
        return relax_lowest(potential, groups)

    queue.submit([*jobs, Job([perovskite(a=40)])], POTENTIAL)
    with monkeypatch.context() as patch:
        patch.setattr(Potential, "relax_lowest", crash_on_sodium)
        assert run_jobs() == 1
    reasons = {found["formula"]: found["reason"] for found in store.db.calculations.find({"state": "failed"})}
    assert reasons.keys() == {"NaMgF2H", "KMgF2H"} and reasons["NaMgF2H"] == "RuntimeError: no sodium"
    assert (queue.retry_failed(), run_jobs(), queue.count_states()["done"]) == (2, 1, 4)
    assert store.db.calculations.count_documents({"attempts": 1}) == 3


def test_an_interrupted_batch_keeps_its_finished_chunks(queue, store, directory, jobs, run_jobs, monkeypatch):
    record_outcomes = JobStates.record_outcomes

    def record_and_stop(*arguments):
        record_outcomes(*arguments)
        signal.raise_signal(signal.SIGTERM)

    queue.submit(jobs, POTENTIAL)
    with monkeypatch.context() as patch:
        patch.setattr(JobStates, "record_outcomes", record_and_stop)
        patch.setattr(batch_attempt, "CHUNK_SECONDS", 0)
        run_worker(store, WorkerContext(directory, chunk_size=3))
    assert [queue.count_states()[name] for name in ("done", "waiting")] == [3, 1]
    assert run_jobs() == 1
    assert (queue.count_states()["done"], store.db.calculations.distinct("faults")) == (4, [0])


def test_a_lost_batch_runs_again(queue, store, jobs, run_jobs, monkeypatch):
    queue.submit(jobs, POTENTIAL)
    batch = store.launchpad.reserve_firework({})["_id"]
    assert len(JobStates(store).claim_batch(batch, REMOTE_PROCESS)) == 4
    assert queue.recover_runs(grace_seconds=0) == run_jobs() == 0
    monkeypatch.setattr(state, "SILENT_SECONDS", 0)
    assert [queue.recover_runs(), queue.recover_runs(), run_jobs()] == [0, 1, 1]
    assert (queue.count_states()["done"], store.db.calculations.distinct("faults")) == (4, [1])


@pytest.mark.parametrize("change", [{"state": "RESERVED"}, {"state": "COMPLETED"}, None])
def test_recovery_restores_the_firework_of_a_batch(queue, store, jobs, run_jobs, change):
    queue.submit(jobs, POTENTIAL)
    if change:
        store.db.fireworks.update_one({}, {"$set": change})
    else:
        store.db.fireworks.delete_one({})
    queue.recover_runs(grace_seconds=0)
    assert (run_jobs(), queue.count_states()["done"]) == (1, 4)
