from collections import Counter

import numpy as np
import pytest
from pymatgen.core import Element

from dft.core.errors import InputError
from screening.spaces.alloy_enumeration import enumerate_superstructures
from screening.spaces.alloys import TEN_ALLOYS, AlloySpace
from training.alloys.lattices import LATTICES


def test_structure_counts_equal_the_papers():
    space = AlloySpace("CuPt")
    assert Counter(space.lattice_names) == {"fcc": 631, "bcc": 631, "hcp": 333}
    assert np.bincount(space.n_atoms)[1:].tolist() == [4, 7, 12, 48, 56, 210, 208, 1050]
    assert sum(AlloySpace(alloy).size for alloy in TEN_ALLOYS) == 15_950


def test_fcc_has_the_known_10850_structures_up_to_twelve_atoms():
    assert sum(len(labels) for _, labels in enumerate_superstructures(LATTICES["fcc"], 12)) == 10_850


@pytest.mark.parametrize("lattice", LATTICES)
def test_no_two_structures_match_and_each_cell_is_primitive(lattice):
    from pymatgen.analysis.structure_matcher import StructureMatcher

    space = AlloySpace("CuPt", [lattice], 4)
    structures = [space.crystal(index).to_pymatgen() for index in range(space.size)]
    assert (
        len(StructureMatcher(ltol=0.01, stol=0.01, angle_tol=0.5).group_structures(structures)) == space.size
    )
    assert all(len(structure.get_primitive_structure()) == len(structure) for structure in structures)


def test_the_lattice_constant_is_linear_in_composition():
    space = AlloySpace("Pt-Cu", ["FCC"], 4, {"Cu": 3.6**3 / 4, "Pt": 4.0**3 / 4})
    for index in range(space.size):
        crystal = space.crystal(index)
        assert crystal.formula == space.formula(index)
        assert np.cbrt(4 * crystal.volume_per_atom) == pytest.approx(
            3.6 + 0.4 * np.mean(crystal.numbers == 78)
        )


def test_elements_have_their_measured_volumes_on_every_lattice():
    space = AlloySpace("AlFe", max_atoms=2)
    pure = [space.crystal(index) for index in range(space.size) if space.formula(index) == "Al"]
    assert [crystal.volume_per_atom for crystal in pure] == pytest.approx([4.05**3 / 4] * 3, rel=0.01)
    assert space.volumes["Fe"] * 0.6022141 == pytest.approx(Element.Fe.molar_volume)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CuCu"], "not a binary alloy"),
        (["CuPtAu"], "not a binary alloy"),
        (["CuXx"], "unknown element 'Xx'"),
        (["CuFr"], "--volume Fr"),
        (["CuPt", ["sc"]], "unknown lattice 'sc'"),
        (["CuPt", []], "at least one lattice"),
        (["CuPt", ["hcp"], 1], "from 2 to 16"),
        (["CuPt", ["fcc"], 40], "from 1 to 16"),
        (["CuPt", ["fcc"], 4, {"Cu": float("nan")}], "--volume Cu"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        AlloySpace(*arguments)
