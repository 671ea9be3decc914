import shlex
import sys

import ase.io
import numpy as np
import pytest

from dft.calculators.espresso import Espresso
from dft.core.crystal import Crystal
from dft.core.errors import CalculationError, InputError
from dft.workflows import Queue
from dft.workflows.attempt import WorkerContext
from dft.workflows.job import create_competitor_job
from dft.workflows.worker import run_worker
from tests.stored_entries import read_entries


def create_fake_espresso(output):
    return Espresso(command=shlex.join([sys.executable, "-S", "-c", f"print({output!r})"]))


def test_a_real_relaxation_goes_through_the_queue_once(store, tmp_path):
    sites = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    rock_salt = Crystal(4.06 * np.eye(3), np.repeat([3, 1], 4), np.concatenate([sites, sites + 0.5]))
    espresso = Espresso(cutoff=40, density_cutoff=320, kpoint_spacing=0.5)
    directory = tmp_path / "a campaign"
    queue = Queue(store, directory)
    ids = queue.submit([create_competitor_job(rock_salt)], espresso)
    assert run_worker(store, WorkerContext(directory)) == 1
    assert Queue(store, tmp_path / "another").submit([create_competitor_job(rock_salt)], espresso) == ids
    assert run_worker(store, WorkerContext(directory)) == 0

    (entry,) = read_entries(store)
    assert (entry.scale, entry.correction, len(entry.crystal)) == (espresso.scale, 0, 2)
    # PBE gives LiH a lattice constant of 4.01 Å and a gap of 3.0 eV.
    assert (8 * entry.crystal.volume_per_atom) ** (1 / 3) == pytest.approx(4.01, abs=0.02)
    assert entry.properties["band_gap"] == pytest.approx(3.0, abs=0.1)
    (output,) = directory.rglob("pw.out")
    expected = ase.io.read(output, format="espresso-out")
    assert entry.energy == pytest.approx(expected.get_potential_energy() / 2, abs=1e-4)
    assert np.allclose(espresso.read_last_geometry(output.parent).lattice, entry.crystal.lattice, atol=1e-5)


def test_ase_reads_the_input_as_the_same_crystal(perovskite, tmp_path):
    crystal = perovskite("La Ni O H", 1.1)
    Espresso().write_inputs(crystal, tmp_path)
    atoms = ase.io.read(tmp_path / "pw.in", format="espresso-in")
    assert np.allclose(atoms.positions, crystal.to_ase().positions)
    assert atoms.get_initial_magnetic_moments().all()
    assert "6 6 5 0 0 0" in (tmp_path / "pw.in").read_text()


def test_settings_that_shift_energies_are_another_scale():
    assert Espresso(command="srun pw.x").identity() == Espresso().identity()
    assert len({Espresso().scale, Espresso(cutoff=70).scale, Espresso(kpoint_spacing=0.2).scale}) == 3


def test_check_reports_the_cutoffs_that_an_element_needs():
    with pytest.raises(InputError, match="Fe needs cutoff: 90 and density_cutoff: 1080"):
        Espresso().check(["O", "Fe"])
    with pytest.raises(InputError, match="no pseudopotential for 'U'"):
        Espresso().check(["U"])


def test_an_unconverged_run_is_retried_with_lower_mixing_and_then_fails(perovskite, tmp_path):
    with pytest.raises(CalculationError, match="not converged after 3 runs: the electronic loop"):
        create_fake_espresso("convergence NOT achieved\nJOB DONE").calculate(perovskite(), tmp_path)
    assert "mixing_beta = 0.07" in (tmp_path / "pw.in").read_text()


def test_a_crash_is_reported_with_the_programs_message(perovskite, tmp_path):
    with pytest.raises(CalculationError, match=r"did not finish.*S matrix not positive"):
        create_fake_espresso(f"{'%' * 70}\n S matrix not positive definite\n{'%' * 70}").calculate(
            perovskite(), tmp_path
        )
