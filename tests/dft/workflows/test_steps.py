import shutil
from dataclasses import replace

import numpy as np
import pytest

from dft.calculators.potential import Potential
from dft.curation.vasp_run import read_vasp_run
from dft.workflows import Job
from dft.workflows.exported import complete_waiting
from dft.workflows.steps import keeps_prototype
from tests.stored_entries import read_entries


def test_dft_starts_from_the_pre_relaxed_cell_unless_it_exceeds_drop_above(
    queue, store, fake_vasp, perovskite, run_jobs, calculation
):
    vasp = fake_vasp(pre_relax=True)
    starts = [perovskite(c_over_a=0.9, a=4.4), perovskite(c_over_a=1.1, a=4.4)]
    queue.submit([Job(starts, drop_above=-3.5)], vasp)
    run_jobs()
    assert (calculation()["state"], fake_vasp.calls) == ("dropped", [])
    assert f"the potential gives {calculation()['pre_relaxed_e_form']:.3f}" in calculation()["reason"]

    queue.submit([Job(starts, drop_above=-1.0)], vasp)  # a campaign with a higher limit
    run_jobs()
    relaxed = min(Potential(model="7net-l3i5").relax(starts), key=lambda entry: entry.energy).crystal
    assert fake_vasp.cell_length(0) == pytest.approx(relaxed.lattice[0, 0], abs=1e-3)
    (entry,) = read_entries(store)
    assert (entry.id, entry.source, entry.model_labelled) == (calculation()["_id"], "vasp", False)
    assert entry.properties == {"band_gap": 2.5, "magnetization": 0, "corrections": [], "in_prototype": True}


def test_a_job_that_was_pre_relaxed_at_submission_needs_no_potential_on_the_worker(
    queue, fake_vasp, perovskite, run_jobs, calculation, monkeypatch
):
    potential, vasp, start = Potential(model="7net-0"), fake_vasp(pre_relax=True), perovskite(a=4.4)
    identifiers = queue.submit([Job([start])], vasp, potential)
    (relaxed,) = potential.relax([start])
    monkeypatch.delattr(Potential, "relax_lowest")
    assert queue.submit([Job([start])], vasp, potential) == queue.submit([Job([start])], vasp) == identifiers
    run_jobs()
    assert calculation()["state"] == "done"
    assert fake_vasp.cell_length(0) == pytest.approx(relaxed.crystal.lattice[0, 0], abs=1e-4)


def test_an_energy_with_a_known_error_drops_no_job(queue, fake_vasp, perovskite, run_jobs, calculation):
    queue.submit([Job([perovskite("K Fe F O")], drop_above=-9)], fake_vasp(pre_relax=True))
    run_jobs()
    assert fake_vasp.calls and calculation()["pre_relaxed_e_form"] is None


def test_a_structure_that_left_its_prototype_is_kept_and_marked(
    queue, store, fake_vasp, perovskite, run_jobs
):
    queue.submit([Job([perovskite()])], fake_vasp({"shift": 0.1}))
    run_jobs()
    assert [entry.properties["in_prototype"] for entry in read_entries(store)] == [False]


def test_keeps_prototype_tolerates_scaling_reordering_and_translation(perovskite):
    start = perovskite()
    assert keeps_prototype(perovskite(c_over_a=1.2, a=5), start)
    assert keeps_prototype(
        replace(start, numbers=start.numbers[::-1], frac_coords=start.frac_coords[::-1]), start
    )
    assert keeps_prototype(replace(start, frac_coords=start.frac_coords - 1.1), start)
    assert not keeps_prototype(perovskite(c_over_a=2), start)
    assert not keeps_prototype(replace(start, lattice=start.lattice + np.eye(3, k=1)), start)


def test_an_exported_job_is_completed_by_its_import(
    queue, store, fake_vasp, perovskite, run_jobs, calculation, tmp_path, hullscan, monkeypatch
):
    queue.submit([Job([perovskite()])], fake_vasp(external=True, command="absent"))
    queue.recover_runs(grace_seconds=0)
    assert run_jobs() == 0
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    hullscan("export", "--waiting", "--out", "inputs")
    (exported,) = (tmp_path / "inputs").iterdir()
    assert {"INCAR", "KPOINTS", "POSCAR", "POTCAR"} < {file.name for file in exported.iterdir()}

    other = shutil.copytree(exported, tmp_path / "reused for another compound")
    fake_vasp().calculate(perovskite("Na Mg F H"), other)
    assert complete_waiting(store, [read_vasp_run(other)]) == 0

    fake_vasp().calculate(perovskite(), exported)
    hullscan("import", "inputs")
    assert complete_waiting(store, [read_vasp_run(exported)]) == 0
    assert (calculation()["state"], calculation()["folder"]) == ("done", str(exported))
    assert [entry.id for entry in read_entries(store)] == [calculation()["_id"]]
    assert store.db.fireworks.find_one()["state"] == "COMPLETED"
