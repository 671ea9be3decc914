import numpy as np
import pytest
from ase.data import covalent_radii

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from screening.engine import relax
from screening.engine.relax import relax_candidates, relax_crystals
from screening.spaces import SpaceSettings, build_space
from screening.spaces.catalogue import BUILT_IN

POTENTIAL = Potential(model="7net-l3i5")


@pytest.fixture(scope="module")
def space():
    return build_space(SpaceSettings(sites={"A": ["K", "Fr"], "B": ["Mg", "Fe"], "C": ["F"], "D": ["H"]}))


@pytest.mark.parametrize("prototype", BUILT_IN, ids=lambda prototype: prototype.name)
def test_start_structures_keep_the_values_that_calculation_ids_hash(prototype):
    numbers = np.random.default_rng(0).integers(1, 119, (200, len(prototype.sites)))
    ratios = (0.9, 1.1) if prototype.name == "ABC2D" else prototype.variants
    for row, starts in zip(numbers, prototype.build_start_structures(numbers), strict=True):
        radii = covalent_radii[row]
        scale = 0.95 * np.max((radii[:, None] + radii) / prototype._contacts)
        for start, ratio in zip(starts, ratios, strict=True):
            assert np.array_equal(start.lattice, prototype.cell(ratio).lattice * scale)
            assert start.to_row() == prototype.decorate(row, ratio).to_row()


def test_each_index_gets_an_energy_or_a_reason_and_shards_are_resumed(space, tmp_path, monkeypatch):
    monkeypatch.setattr(relax, "_MIN_DECORATIONS", 2)
    indices = space.index([[87, 12, 9, 1], [19, 12, 9, 1], [19, 26, 9, 1]])
    table = relax_candidates(space, indices, POTENTIAL, directory=tmp_path)
    francium, magnesium, iron = table.to_pylist()
    assert table["index"].to_pylist() == indices.tolist()

    (expected,) = POTENTIAL.relax_lowest([space.build_start_structures(indices[1])])
    assert magnesium["e_form"] == pytest.approx(
        expected.compute_formation_energy(POTENTIAL.elemental), abs=1e-4
    )
    assert Crystal.from_row(magnesium).lattice == pytest.approx(expected.crystal.lattice, abs=1e-3)
    assert (magnesium["converged"], magnesium["note"], magnesium["space_group"]) == (True, None, 123)
    assert (francium["e_form"], francium["converged"], francium["lattice"]) == (None, False, None)
    assert "does not cover Fr" in francium["note"]
    assert (iron["e_form"], iron["converged"]) == (None, True)
    assert "Hubbard" in iron["note"]

    monkeypatch.setattr(Potential, "relax_lowest", None)
    assert relax_candidates(space, indices, POTENTIAL, directory=tmp_path).equals(table)
    assert relax_candidates(space, [], POTENTIAL).schema == table.schema


def test_an_unconverged_cell_has_no_energy(space):
    starts = space.build_start_structures(space.index([19, 12, 9, 1])[0])
    (row,) = relax_crystals(starts[:1], Potential(model="7net-l3i5", max_steps=1)).to_pylist()
    assert (row["e_form"], row["converged"]) == (None, False)
    assert row["note"]
