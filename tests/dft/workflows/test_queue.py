import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fireworks import Firework, LaunchPad
from pymatgen.core import Lattice, Structure

from dft.calculators.vasp import Vasp
from dft.core.crystal import Crystal
from dft.workflows import Job, Queue, local_workers
from dft.workflows.job import create_competitor_job
from dft.workflows.task import Calculate
from tests.stored_entries import read_entries


def test_the_same_structure_and_settings_are_one_workflow(queue, store, perovskite):
    starts = [perovskite(c_over_a=0.9), perovskite(c_over_a=1.1)]
    (first,) = queue.submit([Job(starts)], Vasp())
    assert queue.submit([Job(starts[::-1]), Job(starts)], Vasp(command="srun vasp_std")) == [first, first]
    assert queue.submit([Job(starts)], Vasp(incar={"ENCUT": 600})) != [first]
    assert store.db.workflows.count_documents({}) == store.db.fireworks.count_documents({}) == 2
    assert store.db.calculations.find_one(first)["settings"]["command"] == "srun vasp_std"


def test_a_competing_phase_is_the_same_crystal_in_a_compact_cell(queue, calculation):
    skewed_lattice = Lattice.rhombohedral(7.67, 23.2)
    lithium = Structure(skewed_lattice, ["Li"] * 3, [[0, 0, 0], [0.223] * 3, [0.777] * 3])
    queue.submit([create_competitor_job(Crystal.from_pymatgen(lithium * (2, 1, 1)))], Vasp())
    cell = Crystal.from_row(calculation()["starts"][0]).to_pymatgen()
    assert sorted(cell.lattice.abc) == pytest.approx([3.08, 3.08, 7.67], abs=0.01)
    assert cell.matches(lithium, ltol=1e-3, stol=1e-3)
    assert np.linalg.det(cell.lattice.matrix) == pytest.approx(lithium.volume)


def test_concurrent_submissions_share_their_calculations(store, tmp_path, perovskite):
    jobs = [Job([perovskite(a=4 + step / 1000)]) for step in range(300)]
    with ThreadPoolExecutor() as pool:
        ids = list(pool.map(lambda name: Queue(store, tmp_path / name).submit(jobs, Vasp()), "abc"))
    assert ids[0] == ids[1] == ids[2]
    firework_ids = {calculation["_id"]: calculation["fw_id"] for calculation in store.db.calculations.find()}
    assert len(firework_ids) == 300
    assert {firework["_id"]: firework["fw_id"] for firework in store.db.fireworks.find()} == firework_ids
    assert {workflow["_id"]: workflow["nodes"][0] for workflow in store.db.workflows.find()} == firework_ids


@pytest.mark.parametrize("lost", [["fireworks"], ["fireworks", "workflows"]])
def test_an_interrupted_submission_is_completed(lost, queue, store, replay, perovskite, run_jobs):
    jobs = [Job([perovskite()])]
    queue.submit(jobs, replay)
    for collection in lost:
        store.db[collection].delete_many({})
    queue.submit(jobs, replay)
    assert run_jobs() == 1
    assert store.db.workflows.find_one()["state"] == "COMPLETED"


def test_no_document_grows_with_the_campaign(queue, store, perovskite):
    ids = queue.submit((Job([perovskite(a=4 + step / 1e4)]) for step in range(10_000)), Vasp())
    assert queue.count_states(ids)["waiting"] == queue.count_states()["waiting"] == 10_000
    largest = [{"$group": {"_id": None, "size": {"$max": {"$bsonSize": "$$ROOT"}}}}]
    for collection in ("calculations", "workflows", "fireworks"):
        assert next(store.db[collection].aggregate(largest))["size"] < 2000
    best = store.db.fireworks.find({"state": "READY", "spec._category": "vasp"}).sort("spec._priority", -1)
    assert best.limit(1).explain()["executionStats"]["totalDocsExamined"] == 1


def test_jobs_run_in_priority_order(queue, store, replay, perovskite, run_jobs):
    priorities = {"Na": 0.1, "K": -0.3, "Li": 0.2}
    queue.submit([Job([perovskite(f"{a} Mg F H")], priority) for a, priority in priorities.items()], replay)
    queue.submit([Job([perovskite("K Mg F H")], priority=1)], replay)  # another campaign raises its priority
    run_jobs(max_jobs=2)
    assert {entry.formula: entry.e_form for entry in read_entries(store)} == {"KMgF2H": -2.0, "LiMgF2H": -1.8}


def test_local_workers_run_each_job_once_and_only_their_own(
    queue, store, directory, replay, perovskite, wait_until, have_exited
):
    queue.submit([Job([perovskite()], priority=1)], Vasp())
    jobs = [Job([perovskite(a=4 + step / 100)]) for step in range(30)] + [Job([perovskite("Cs Mg F H")])]
    ids = queue.submit(jobs, replay)
    with local_workers(store, directory, 2, replay) as workers:
        wait_until(
            lambda: (
                workers.check() or queue.count_states(ids)["done"] + queue.count_states(ids)["failed"] == 31
            )
        )
    assert have_exited(*(process.pid for process in workers.processes))
    assert queue.count_states() == {"waiting": 1, "running": 0, "done": 30, "failed": 1, "dropped": 0}
    assert store.db.calculations.distinct("attempts", {"calculator": "replay"}) == [1]
    assert store.db.fireworks.find_one({"state": "FIZZLED"})["name"] == "CsMgF2H"


def test_documents_match_those_of_the_stock_launchpad(queue, store, directory, replay, perovskite, run_jobs):
    queue.submit([Job([perovskite()])], replay)
    launchpad = LaunchPad.from_file(str(directory / "my_launchpad.yaml"))
    with launchpad.connection:
        launchpad.add_wf(Firework(Calculate()))
        for collection in ("fireworks", "workflows"):
            actual, expected = store.db[collection].find().sort("created_on")
            assert {key: type(actual[key]) for key in actual if key != "_id"} == {
                key: type(expected[key]) for key in expected if key != "_id"
            }
        assert run_jobs() == 1  # and leaves the foreign workflow alone
        workflow = launchpad.get_wf_by_fw_id(1)
        assert (workflow.state, workflow.fws[0].launches[0].state) == ("COMPLETED", "COMPLETED")
        launchpad.tuneup()


def test_the_stock_commands_work_on_the_same_database(
    queue, store, directory, replay, perovskite, calculation
):
    def run_fireworks_command(program, *arguments):
        command = [Path(sys.executable).with_name(program), "-l", "my_launchpad.yaml", *arguments]
        return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout

    queue.submit([Job([perovskite()])], replay)
    run_fireworks_command("rlaunch", "singleshot")
    assert calculation()["state"] == "done"
    assert '"name": "KMgF2H"' in run_fireworks_command("lpad", "get_fws", "-s", "COMPLETED")
    run_fireworks_command("lpad", "rerun_fws", "-i", "1")
    run_fireworks_command("rlaunch", "singleshot")
    assert (calculation()["attempts"], store.db.entries.count_documents({})) == (1, 1)
