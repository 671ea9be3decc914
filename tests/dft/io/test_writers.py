"""Written structures are read back by hullscan, pymatgen and ASE."""

from io import StringIO

import ase.io
import numpy as np
import pytest
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Lattice, Structure

from dft.core.crystal import Crystal
from dft.core.symmetry import analyse_symmetry
from dft.io.cif import parse_cif
from dft.io.poscar import parse_poscar
from dft.io.writers import format_cif, format_poscar

MATCHER = StructureMatcher(ltol=1e-3, stol=1e-3, angle_tol=0.05, scale=False)
LATTICES = {
    (1, 2): Lattice.from_parameters(6, 7, 8, 80, 95, 103),
    (12, 14, 15): Lattice.monoclinic(8, 9, 10, 105),
    (59, 62, 63): Lattice.orthorhombic(9, 10, 11),
    (76, 78, 129): Lattice.tetragonal(8, 11),
    (150, 152, 154, 166, 186): Lattice.hexagonal(9, 14),
}


def build_crystal(number, lattice):
    positions = [[0.11, 0.27, 0.34], [0.42, 0.13, 0.08]]
    return Crystal.from_pymatgen(Structure.from_spacegroup(number, lattice, ["Zn", "O"], positions))


@pytest.mark.parametrize(
    ("number", "lattice"), [(number, lattice) for numbers, lattice in LATTICES.items() for number in numbers]
)
def test_a_cif_has_the_space_group_and_the_structure(number, lattice):
    crystal = build_crystal(number, lattice)
    left_handed = Crystal(crystal.lattice[::-1], crystal.numbers, crystal.frac_coords[:, ::-1] + 0.123)
    text = format_cif(left_handed, "Zn O", "first\nsecond")
    assert text.startswith("# first second\ndata_Zn_O\n")
    assert f"_symmetry_Int_Tables_number {number}\n" in text
    assert text.partition("_atom_site_occupancy\n")[2].count("\n") == 2
    (own,) = parse_cif(text)
    assert analyse_symmetry(own, 1e-3).number == number  # an enantiomorph has another number
    assert MATCHER.fit(own.to_pymatgen(), crystal.to_pymatgen())
    assert MATCHER.fit(Structure.from_str(text, "cif"), crystal.to_pymatgen())


def test_a_primitive_cell_becomes_the_conventional_one():
    diamond = Crystal(2.7 * (1 - np.eye(3)), np.array([14, 14]), np.array([[0.0] * 3, [0.25] * 3]))
    text = format_cif(diamond, "Si", "")
    assert "'F d -3 m'" in text
    by_ase = Crystal.from_ase(ase.io.read(StringIO(text), format="cif"))
    for crystal in (*parse_cif(text), by_ase):
        assert len(crystal) == 8
        assert MATCHER.fit(crystal.to_pymatgen(), diamond.to_pymatgen())


def test_a_poscar_keeps_the_order_and_the_positions(perovskite):
    given = perovskite("K F Mg F", c_over_a=-1.1)
    text = format_poscar(given, "the title")
    for crystal in (*parse_poscar(text), Crystal.from_pymatgen(Structure.from_str(text, "poscar"))):
        assert np.linalg.det(crystal.lattice) > 0
        assert crystal.numbers.tolist() == given.numbers.tolist()
        assert MATCHER.fit(crystal.to_pymatgen(), given.to_pymatgen())
