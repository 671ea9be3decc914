"""The evaluator against the makers' calculators."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk

from dft.calculators.potential import NEQUIX, SEVENNET_MODELS, load_weights
from dft.core.crystal import Crystal
from dft.potentials import convolution, gates, network
from dft.potentials.grouping import split_batches
from dft.potentials.nequix import FILE_NAME
from tests.dft.potentials.crystals import (
    PYRITE,
    QUARTZ,
    RUTILE,
    WURTZITE,
    load_sevennet_calculator,
    rattle_crystal,
)

CRYSTALS = [
    *(RUTILE, WURTZITE, PYRITE, QUARTZ, rattle_crystal(RUTILE), Crystal.from_ase(bulk("Cu"))),
    replace(RUTILE, lattice=0.8 * RUTILE.lattice, numbers=np.array([92, 92, 1, 1, 1, 1])),
]


def evaluate_crystals(model, crystals):
    """For each crystal its energy, its gradient by strain, and its gradient by position."""
    results = {}
    for indices, batch in split_batches(load_weights(model), crystals, "cpu"):
        arrays = batch.evaluate_cells(
            np.arange(len(indices)), batch.lattices, batch.frac_coords[batch.templates]
        )
        results |= dict(zip(indices, zip(*arrays, strict=True), strict=True))
    return [results[index] for index in range(len(crystals))]


def compare_with_calculator(model, calculator, crystals):
    results = evaluate_crystals(model, crystals)
    for crystal, (energy, virial, gradients) in zip(crystals, results, strict=True):
        atoms = crystal.to_ase()
        atoms.calc = calculator
        assert energy == pytest.approx(atoms.get_potential_energy() / len(atoms), abs=1e-4)
        stress = atoms.get_stress(voigt=False) * crystal.volume_per_atom
        assert np.trace(virial) == pytest.approx(np.trace(stress), abs=3e-3, rel=2e-3)
        if crystal is CRYSTALS[4]:  # without symmetry, every component has a meaning
            np.testing.assert_allclose(virial, stress, atol=2e-3)
            np.testing.assert_allclose(-len(atoms) * gradients[: len(atoms)], atoms.get_forces(), atol=2e-3)


@pytest.mark.parametrize("model", SEVENNET_MODELS)
def test_sevennet_equals_the_makers_calculator(model):
    compare_with_calculator(model, load_sevennet_calculator(model), CRYSTALS)


def test_nequix_equals_the_makers_calculator(shared_data):
    calculator = pytest.importorskip("nequix.calculator", reason="needs the extra `peers`").NequixCalculator
    oracle = calculator(model_path=shared_data / "potentials" / FILE_NAME, use_kernel=False)
    compare_with_calculator(NEQUIX, oracle, [RUTILE, CRYSTALS[4]])  # JAX compiles anew for each size


@pytest.mark.parametrize("model", [NEQUIX, "7net-l3i5"])
def test_the_operations_for_gpus_equal_the_fused_ones(model, monkeypatch, request):
    if model == NEQUIX:
        request.getfixturevalue("shared_data")
    fused = evaluate_crystals(model, CRYSTALS)
    monkeypatch.setattr(network, "convolve", convolution.convolve_in_torch)
    monkeypatch.setattr(network, "apply_gates", gates.apply_gates_in_torch)
    for actual, expected in zip(evaluate_crystals(model, CRYSTALS), fused, strict=True):
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-4)
