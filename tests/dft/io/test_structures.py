import gzip

import ase.io
import pytest
from pymatgen.core import Lattice, Structure

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.io.structures import read_crystals
from tests.dft.entries.samples import build_antifluorite


@pytest.mark.parametrize(("name", "kind"), [("a.CIF", "cif"), ("CONTCAR", "vasp"), ("a.xyz", "extxyz")])
def test_formats_are_read_with_crlf_bom_and_gzip(tmp_path, name, kind):
    ase.io.write(tmp_path / name, Crystal.from_pymatgen(build_antifluorite()).to_ase(), format=kind)
    windows = "\ufeff" + (tmp_path / name).read_text().replace("\n", "\r\n") + "\r\n"
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(windows.encode()))
    for path in tmp_path.iterdir():
        (crystal,) = read_crystals(path)
        assert crystal.to_pymatgen().matches(build_antifluorite(), scale=False, stol=1e-3, ltol=1e-3)


def test_a_cif_is_expanded_by_its_symmetry(tmp_path):
    salt = Structure.from_spacegroup("Fm-3m", Lattice.cubic(5.6), ["Na", "Cl"], [[0, 0, 0], [0.5, 0, 0]])
    salt.to(tmp_path / "salt.cif", symprec=0.01)
    assert read_crystals(tmp_path / "salt.cif")[0].composition == {"Na": 4, "Cl": 4}


def write_poscar(path, title, species, labels=("", "", "")):
    sites = zip(("0 0 0", ".5 .5 .5", ".5 0 5.0D-1"), labels, strict=True)
    coordinates = "".join(f"{position} {label}\n" for position, label in sites)
    path.write_text(f"{title}\n1\n4 0 0\n0 4 0\n0 0 4\n{species}\nDirect\n{coordinates}")
    return path


@pytest.mark.parametrize(
    ("title", "species", "labels"),
    [
        ("", "Ca F\nF\n1 1\n1 ! counts", ("", "", "")),
        ("Sr O", "Ca_sv/6a2f546d F\n1 2", ("", "", "")),
        ("Ca F", "1 2", ("", "", "")),
        ("Ca_sv F relaxed", "1 2", ("", "", "")),
        ("FCC CaF2, relaxed", "1 2", ("", "", "")),
        ("Ca4 F8", "1 2", ("", "", "")),
        ("fluorite", "1 2", ("Ca", "F", "F")),
    ],
)
def test_poscar_species_are_found(tmp_path, title, species, labels):
    (crystal,) = read_crystals(write_poscar(tmp_path / "POSCAR", title, species, labels))
    assert crystal.numbers.tolist() == [20, 9, 9]
    assert crystal.frac_coords[2] == pytest.approx([0.5, 0, 0.5])


@pytest.mark.parametrize("title", ["F2Ca", "Ca", "Ca F O", "CaF2 on SrF2"])
def test_a_title_that_does_not_fix_the_species_is_refused(tmp_path, title):
    with pytest.raises(InputError, match="the title does not name 2"):
        read_crystals(write_poscar(tmp_path / "POSCAR", title, "1 2"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.cif",
            Structure(Lattice.cubic(3), [{"Li": 0.5, "Na": 0.5}], [[0, 0, 0]]).to(fmt="cif"),
            "disordered",
        ),
        ("a.cif", Structure(Lattice.cubic(3), [{"Li": 0.9}], [[0, 0, 0]]).to(fmt="cif"), "disordered"),
        ("a.cif", "not a CIF", "not readable as CIF"),
        ("a.xyz", "1\na molecule\nH 0 0 0\n", "frame 1: not periodic"),
        ("a.xyz", "", "holds no structure"),
        ("POSCAR", "lithium\n1\n3 0 0\n0 3 0\n0 0 3\n1\nDirect\n0 0 0\n", "line 6 names no elements"),
        ("POSCAR", "\n1\n3 0 0\n3 0 0\n0 0 3\nLi\n1\nDirect\n0 0 0\n", "Singular"),
        ("POSCAR", "\n1\n3 0 0\n0 3 0\n0 0 3\nLi\n2\nDirect\n0 0 0\n", "not readable as POSCAR"),
    ],
    ids=range(8),
)
def test_invalid_files_raise_input_error(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_crystals(tmp_path / name)
