from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from pydantic import ValidationError

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.errors import CalculationError, InputError

POTENTIAL = Potential(model="7net-l3i5")
EMT = "ase.calculators.emt:EMT"


@pytest.mark.parametrize("model", ["nequix-oam", "7net-l3i5"])
def test_a_formation_energy_is_that_of_the_materials_project(model, perovskite, request):
    if model == "nequix-oam":
        request.getfixturevalue("shared_data")
    potential = Potential(model=model)
    (entry,) = potential.relax([perovskite("Sr Ti O O", 1, 4.2)])
    assert np.ptp(entry.crystal.lattice.diagonal()) < 1e-9
    assert entry.model_labelled
    assert entry.compute_formation_energy(potential.elemental) == pytest.approx(-3.552, abs=0.03)


def test_the_space_group_is_that_of_the_relaxed_cell(perovskite):
    start = perovskite("K Mg F F", 1.1)
    displaced = replace(start, frac_coords=start.frac_coords + np.outer([1, 0, 0, 0, 0], [0, 0, 0.03]))
    entries = POTENTIAL.relax([start, displaced, perovskite("K Mg F H", 1.1)])
    assert [entry.properties["space_group"] for entry in entries] == [221, 221, 123]
    assert entries[1].energy == pytest.approx(entries[0].energy, abs=1e-3)


def test_a_group_gives_its_lowest_entry_or_its_first_error(perovskite):
    inverted, collapsed = perovskite("Mg K F F", a=4.6), perovskite(a=1)
    lowest, failure = POTENTIAL.relax_lowest([[collapsed, inverted, perovskite("K Mg F F")], [collapsed]])
    assert lowest.formula == "KMgF3"
    assert "collapsed" in str(failure)


def test_failures_have_reasons(perovskite, tmp_path):
    with pytest.raises(CalculationError, match="did not converge"):
        Potential(model="7net-l3i5", max_steps=1).calculate(perovskite(a=5), tmp_path)
    with pytest.raises(CalculationError, match="implausible"):
        POTENTIAL.calculate(perovskite(a=12), tmp_path)
    with pytest.raises(InputError, match="does not cover Po"):
        POTENTIAL.relax([perovskite("K Po F H")])


def test_only_sevennet_is_unreliable_with_a_hubbard_correction():
    assert "Hubbard" in POTENTIAL.describe_known_error({"La": 1, "Fe": 1, "O": 3})
    assert POTENTIAL.describe_known_error({"La": 1, "Fe": 1, "N": 3}) is None
    assert Potential().describe_known_error({"La": 1, "Fe": 1, "O": 3}) is None


def test_an_ase_calculator_relaxes_on_its_own_scale(perovskite):
    potential = Potential(model=EMT, energy_scale="emt", arguments={"asap_cutoff": True})
    copper, unknown = potential.relax([Crystal.from_ase(bulk("Cu", a=3.8)), perovskite()])
    assert (4 * copper.crystal.volume_per_atom) ** (1 / 3) == pytest.approx(3.59, abs=0.01)
    assert (copper.scale, copper.correction, copper.properties["space_group"]) == ("emt", 0, 225)
    assert "No EMT-potential for" in str(unknown)


@pytest.mark.parametrize(("scale", "correction"), [("mp-raw", -0.687 / 2), ("mp2020", 0)])
def test_corrections_are_added_to_raw_energies_only(scale, correction):
    oxide = Crystal.from_ase(bulk("CuO", "rocksalt", a=4.2))
    (entry,) = Potential(model=EMT, energy_scale=scale, relaxation=False).relax([oxide])
    assert (entry.scale, entry.correction) == ("mp2020", pytest.approx(correction))
    assert entry.crystal.volume_per_atom == pytest.approx(oxide.volume_per_atom)


def test_bad_settings_are_named():
    for settings, message in [
        ({"model": "mace"}, "none of nequix-oam"),
        ({"model": EMT}, "needs an energy_scale"),
        ({"energy_scale": "mp2020"}, "are for an ASE calculator"),
    ]:
        with pytest.raises(ValidationError, match=message):
            Potential(**settings)
    for model, message in [("missing.module:create", "ModuleNotFoundError"), ("builtins:dict", "the stress")]:
        with pytest.raises(InputError, match=message):
            Potential(model=model, energy_scale="mp-raw").check(["Cu"])
