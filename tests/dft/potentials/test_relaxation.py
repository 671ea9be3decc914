"""The batched relaxation against ASE, stored labels and known crystals."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from dft.calculators.potential import NEQUIX, load_weights
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.potentials.batch import CellBatch
from dft.potentials.external import relax_with_ase
from dft.potentials.relaxation import relax_crystals
from dft.potentials.symmetry import parametrise_cell
from tests.dft.potentials.crystals import PYRITE, RUTILE, WURTZITE, load_sevennet_calculator, rattle_crystal


def relax(model, crystals, max_steps=200):
    return relax_crystals(load_weights(model), crystals, 0.02, max_steps)


@pytest.mark.parametrize(("crystal", "counts"), [(RUTILE, (2, 1)), (WURTZITE, (2, 2)), (PYRITE, (1, 1))])
def test_a_cell_has_the_free_parameters_of_the_international_tables(crystal, counts):
    cell = parametrise_cell(crystal)
    assert (len(cell.strains), len(cell.displacements)) == counts
    deformed = Crystal(
        crystal.lattice @ (np.eye(3) + 0.03 * cell.strains.sum(axis=0)),
        crystal.numbers,
        crystal.frac_coords + 0.03 * cell.displacements[0],
    )
    assert parametrise_cell(deformed).site_orders.tolist() == cell.site_orders.tolist()


def test_a_relaxation_ends_where_that_of_ase_does():
    calculator = load_sevennet_calculator("7net-0")
    starts = [RUTILE, WURTZITE, rattle_crystal(WURTZITE)]
    for start, result in zip(starts, relax("7net-0", starts), strict=True):
        assert result.energy == pytest.approx(relax_with_ase(calculator, start, 0.01, 100).energy, abs=3e-4)
        atoms = result.crystal.to_ase()
        atoms.calc = calculator
        assert np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.021
        assert np.abs(atoms.get_stress()).max() * result.crystal.volume_per_atom < 0.021


def test_relaxed_perovskites_match_the_labels(shared_data, perovskite):
    labels = pq.read_table(shared_data / "potential_labels" / "abc2d.parquet").to_pandas()
    rows = labels.sample(60, random_state=0)
    starts = [perovskite(f"{r.A} {r.B} {r.C} {r.D}", r.c / r.a * 1.04, 1.03 * r.a) for r in rows.itertuples()]
    results = relax(NEQUIX, starts)
    np.testing.assert_allclose([r.energy for r in results], rows.energy_raw, atol=1e-3)  # three decimals
    errors = np.abs([r.crystal.lattice.diagonal()[1:] for r in results] / rows[["a", "c"]].to_numpy() - 1)
    assert np.quantile(errors, 0.95) < 0.01  # a few cells are layers, with almost any spacing


def test_known_crystals_relax_to_their_volumes(shared_data):
    volumes = [result.crystal.volume_per_atom for result in relax(NEQUIX, [RUTILE, WURTZITE, PYRITE])]
    # The Materials Project's PBE volumes of TiO2, ZnO and FeS2, in Å³/atom.
    assert volumes == pytest.approx([10.7, 12.4, 13.15], rel=0.015)


def test_a_result_depends_neither_on_its_batch_nor_on_its_setting(perovskite):
    start = perovskite("K Ca F H", 1.1)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    change = np.array([[1, 0, 0], [3, 1, 0], [-2, 1, 1]])
    skewed = Crystal(
        change @ start.lattice @ rotation, start.numbers, start.frac_coords @ np.linalg.inv(change)
    )
    shifted = replace(start, frac_coords=start.frac_coords + 0.123 + np.arange(5)[:, None])
    doubled = Crystal.from_ase(start.to_ase().repeat((1, 1, 2)))
    (alone,) = relax("7net-l3i5", [start])
    results = relax("7net-l3i5", [start, skewed, shifted, doubled, RUTILE, rattle_crystal(RUTILE)])
    assert [result.energy for result in results[:4]] == pytest.approx([alone.energy] * 4, abs=1e-4)
    np.testing.assert_allclose(results[2].crystal.frac_coords, shifted.frac_coords, atol=1e-9)


def test_a_failed_cell_has_a_reason_and_does_not_stop_its_batch():
    flat = replace(RUTILE, lattice=RUTILE.lattice * [1, 1, 0])
    overlapping = replace(RUTILE, frac_coords=RUTILE.frac_coords[[0, 0, 2, 3, 4, 5]])
    compressed = replace(RUTILE, lattice=0.2 * RUTILE.lattice)
    *failed, intact = relax("7net-0", [flat, overlapping, compressed, RUTILE])
    assert ["collapsed" in result.failure for result in failed] == [True] * 3
    assert intact.failure is None
    assert "collapsed" in relax("7net-0", [overlapping])[0].failure
    assert "did not converge" in relax("7net-0", [RUTILE], max_steps=1)[0].failure
    assert "limit is 1,000" in relax("7net-0", [Crystal.from_ase(RUTILE.to_ase().repeat(6))])[0].failure
    assert relax("7net-0", []) == []


def test_a_batch_that_exceeds_the_memory_is_split(monkeypatch):
    starts = [replace(RUTILE, lattice=RUTILE.lattice * scale) for scale in np.linspace(0.97, 1.03, 5)]
    expected, evaluate = relax("7net-0", starts), CellBatch._evaluate_chunk

    def evaluate_two_at_most(batch, rows, *arguments):
        if len(rows) > 2:
            raise torch.OutOfMemoryError
        return evaluate(batch, rows, *arguments)

    monkeypatch.setattr(CellBatch, "_evaluate_chunk", evaluate_two_at_most)
    assert [r.energy for r in relax("7net-0", starts)] == pytest.approx(
        [r.energy for r in expected], abs=1e-5
    )


def test_an_isolated_atom_has_an_energy():
    (result,) = relax("7net-0", [Crystal(20 * np.eye(3), np.array([NUMBERS["Na"]]), np.zeros((1, 3)))])
    assert -1.3 < result.energy < 0.5  # above that of the metal
