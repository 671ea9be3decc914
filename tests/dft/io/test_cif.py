import numpy as np
import pytest
import spglib

from dft.core.errors import InputError
from dft.io.structures import read_crystals

CUBE = (5.6, 5.6, 5.6, 90, 90, 90)
HEXAGONAL = (3.1, 3.1, 5.0, 90, 90, 120)
SALT = "K1 0 0 0\nF1 0.5 0.5 0.5"
SPINEL = (8.44, 8.44, 8.44, 90, 90, 90), "Zn1 .125 .125 .125\nFe1 .5 .5 .5\nO1 .26 .26 .26"
HEMATITE = (5.43, 5.43, 5.43, 55.3, 55.3, 55.3), "Fe1 .355 .355 .355\nO1 .556 .944 .25"


def format_block(symmetry, cell=CUBE, sites=SALT, extra_columns=()):
    """`symmetry` is a Hermann-Mauguin symbol, or else the block's own lines."""
    if symmetry and not symmetry.startswith(("_", "loop_")):
        symmetry = f"_symmetry_space_group_name_H-M '{symmetry}'"
    names = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    lines = [f"_cell_{name} {value}" for name, value in zip(names, cell, strict=True)]
    columns = [f"_atom_site_{name}" for name in ("label", "fract_x", "fract_y", "fract_z", *extra_columns)]
    return "\n".join(["data_test", symmetry, *lines, "loop_", *columns, sites, ""])


@pytest.fixture
def read_cif(tmp_path):
    def read(text, name="a.cif"):
        (tmp_path / name).write_text(text)
        (crystal,) = read_crystals(tmp_path / name)
        return crystal

    return read


def find_space_group(crystal):
    return spglib.get_symmetry_dataset((crystal.lattice, crystal.frac_coords, crystal.numbers)).number


@pytest.mark.parametrize(
    "symmetry",
    [
        *("Fm3m", "F m 3 m", "F 4/m -3 2/m", "F 4/m 3 2/m", "Fm-3m (225)", "FM-3M"),
        "_space_group_name_Hall '-F 4 2 3'",
        "_space_group_IT_number 225",
        "_space_group_name_H-M_alt F m -3 m",
        "_space_group.name_H-M_alt 'F m -3 m'",
        "_space_group_IT_number 225\n_chemical_formula_sum 'F K'\n_cell_formula_units_Z 4\nloop_\n"
        "_symmetry_equiv_pos_as_xyz\nx,y,z\nx, y+1/2, z+1/2\n'X+.5,Y,Z+.5'\n1/2+x,1/2+y,z",
    ],
)
def test_spellings_of_a_space_group(read_cif, symmetry):
    assert read_cif(format_block(symmetry)).composition == {"K": 4, "F": 4}


def test_every_full_symbol_gives_its_space_group(read_cif):
    cells = {2: (9, 10, 11, 80, 85, 100), 15: (9, 10, 11, 90, 100, 90), 74: (9, 10, 11, 90, 90, 90)}
    cells |= {142: (19, 19, 21, 90, 90, 90), 194: (19, 19, 21, 90, 90, 120), 230: (29, 29, 29, 90, 90, 90)}
    types = {each.number: each for each in map(spglib.get_spacegroup_type, range(530, 0, -1))}
    for number, each in types.items():
        symbol = each.international_full + (":1" if each.choice == "1" else "")
        cell = next(cell for last, cell in cells.items() if number <= last)
        crystal = read_cif(format_block(symbol, cell, "K1 .03 .17 .39\nF1 .29 .08 .16\nO1 .41 .33 .07"))
        assert find_space_group(crystal) == number, symbol


@pytest.mark.parametrize(
    ("symmetry", "cell", "sites", "composition", "number"),
    [
        ("F d -3 m :2", *SPINEL, {"Zn": 8, "Fe": 16, "O": 32}, 227),
        ("F d -3 m Z", *SPINEL, {"Zn": 8, "Fe": 16, "O": 32}, 227),
        ("Fd-3m (origin choice 2)", *SPINEL, {"Zn": 8, "Fe": 16, "O": 32}, 227),
        ("Fd-3m", *SPINEL, {"Zn": 8, "Fe": 16, "O": 32}, 227),
        (
            "_space_group_IT_number 227\n_chemical_formula_sum 'Fe2 O4 Zn'",
            *SPINEL,
            {"Zn": 8, "Fe": 16, "O": 32},
            227,
        ),
        ("Fd-3m", CUBE, "Ge 0 0 0", {"Ge": 8}, 227),
        ("R -3 c :R", *HEMATITE, {"Fe": 4, "O": 6}, 167),
        ("R -3 c", *HEMATITE, {"Fe": 4, "O": 6}, 167),
        (
            "R -3 m :H",
            (3, 3, 16, 90, 90, 120),
            "Na 0 0 0\nCr 0 0 .5\nO 0 0 .26",
            {"Na": 3, "Cr": 3, "O": 6},
            166,
        ),
        ("P6(3)mc", HEXAGONAL, "Al 0.333 0.667 0\nN 0.33 0.67 0.38(1)", {"Al": 2, "N": 2}, 186),
        ("P6_3mc", HEXAGONAL, "Al 1/3 2/3 0\nAl 2/3 1/3 .5\nN 1/3 2/3 .38", {"Al": 2, "N": 2}, 186),
        (
            "P-3m1",
            HEXAGONAL,
            "Ca 0 0 0\nOH1 .3333 .6667 .23\nD .3333 .6667 .43",
            {"Ca": 1, "H": 2, "O": 2},
            164,
        ),
        ("Pm-3m", CUBE, "CS1 . . .\nBR1 .5 .5 .5", {"Cs": 1, "Br": 1}, 221),
    ],
)
def test_settings_labels_and_rounded_coordinates(read_cif, symmetry, cell, sites, composition, number):
    crystal = read_cif(format_block(symmetry, cell, sites))
    assert list(crystal.composition.items()) == list(composition.items())
    assert find_space_group(crystal) == number


def test_blocks_without_atoms_and_syntax_errors_in_unused_items_are_skipped(read_cif):
    preamble = (
        "data_global\n_journal_name_full 'Müller's\nloop_\n_a\n_b\n1 2 3\n_note\n;\n_cell_length_a 1\n;\n"
    )
    assert len(read_cif(preamble + format_block("Fm-3m"))) == 8


def test_magnetic_operations_are_combined_with_their_centring(read_cif):
    symmetry = (
        "loop_\n_space_group_symop_magn_operation.xyz\nx,y,z,+1\n-x,-y,-z,-1\n"
        "loop_\n_space_group_symop_magn_centering.xyz\nx,y,z,+1\nx+1/2,y+1/2,z+1/2,-1\n"
        "loop_\n_parent_propagation_vector.id\n_parent_propagation_vector.kxkykz\nk1 [0 0 1]"
    )
    crystal = read_cif(format_block(symmetry, sites="Ni 0 0 0\nF .3 .3 0"), "a.mcif")
    assert crystal.composition == {"Ni": 2, "F": 4}


def test_the_formula_and_z_can_prove_that_all_atoms_are_listed(read_cif):
    crystal = read_cif(format_block("_chemical_formula_sum 'F K'\n_cell_formula_units_Z 1"))
    assert crystal.frac_coords == pytest.approx(np.array([[0, 0, 0], [0.5, 0.5, 0.5]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_block("Q m -3 m"), "unknown space group 'Q m -3 m'"),
        (format_block(""), "no space group or symmetry operations"),
        (format_block("_chemical_formula_sum 'F K'\n_cell_formula_units_Z 4"), "no space group"),
        (format_block("Fm-3m", HEXAGONAL), "does not fit the cell"),
        (format_block("_space_group_name_H-M_alt Fm-3m\n_space_group_IT_number 221"), "number 225, not 221"),
        (format_block("_space_group_IT_number 225\n_chemical_formula_sum 'F2 K'"), "give KF .* is F2 K1"),
        (format_block("_space_group_IT_number 225\nloop_\n_symmetry_equiv_pos_as_xyz\nx,y,z"), "ambiguous"),
        (format_block("Fd-3m", (7, 7, 7, 90, 90, 90), "Mg 0 0 0\nCu .625 .625 .625"), "ambiguous.*:1 or :2"),
        (format_block("loop_\n_symmetry_equiv_pos_as_xyz\nx,y"), "invalid symmetry operation 'x,y'"),
        (format_block("P1", sites="K 0 0 0\nM1 .5 .5 .5"), "'M1' names no known element"),
        (format_block("P1", sites="Mg 0 0 0\nCO1 .5 .5 .5"), "'CO1' may be Co or C"),
        (format_block("P1", sites="K 0 0 0\nOH .5 .5 .5"), "OH is a group with hydrogen"),
        (format_block("P1", sites="K 0 0 0\nF .5 ? .5"), "no coordinate of site F"),
        (format_block("P1", sites="K 0 0 0\nNa 1 0 0"), "disordered: the sites K and Na"),
        (format_block("P1", sites="K 0 0 0 .9", extra_columns=["occupancy"]), "occupancy 0.9"),
        (format_block("P1", sites="K 0 0 0\nF .5 .5"), r"not readable as CIF: line \d+"),
    ],
    ids=range(16),
)
def test_invalid_or_ambiguous_blocks_are_refused(read_cif, text, message):
    with pytest.raises(InputError, match=f"a.cif: .*{message}"):
        read_cif(text)
