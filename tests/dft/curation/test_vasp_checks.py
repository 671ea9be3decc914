"""Checks of VASP runs, on a minimal vasprun.xml that pymatgen can also read."""

import gzip

import numpy as np
import pytest
from pymatgen.io.vasp import Vasprun

from dft.calculators.vasp import Vasp
from dft.core.errors import CalculationError
from dft.corrections.potcars import load_potcar_dates
from dft.corrections.scheme import load_input_set
from dft.curation.vasp_run import parse_vasp_run, read_vasp_run
from dft.entries.importing import import_entries
from dft.io.vasprun_xml import read_vasprun_xml

TITLES = {"La": "La 06Sep2000", "Fe": "Fe_pv 06Sep2000", "O": "O 08Apr2002"}
TAGS = {"ENCUT": 520.0, "ISPIN": 2, "NELM": 60, "NSW": 0, "LASPH": "T", "LDAU": "T", "GGA": "--"}


def format_array(name, rows):
    vectors = "".join(f"<v>{' '.join(map(str, row))}</v>" for row in rows)
    return f'<varray name="{name}">{vectors}</varray>'


def format_tag(name, value):
    if isinstance(value, list):
        return f'<v name="{name}">{" ".join(map(str, value))}</v>'
    kind = "int" if isinstance(value, int) else "logical" if value in ("T", "F") else "string"
    return f'<i name="{name}"' + ("" if isinstance(value, float) else f' type="{kind}"') + f">{value}</i>"


def format_energy(free_energy):
    values = {"e_fr_energy": free_energy, "e_wo_entrp": free_energy + 0.02, "e_0_energy": free_energy + 0.01}
    return f"<energy>{''.join(format_tag(name, value) for name, value in values.items())}</energy>"


@pytest.fixture
def write_run(tmp_path):
    """Write a run of one atom for each species in a cubic cell. As in VASP 5, <parameters> has one U."""

    def write(symbols=("La", "Fe", "O"), u=(0, 5.3, 0), mesh=(6, 6, 6), a=4.0, force=0.0, term=0.0, **tags):
        count = len(symbols)
        incar = TAGS | {"LDAUL": [2] * count, "LDAUU": list(u), "LDAUJ": [0] * count} | tags
        parameters = {name: value[:1] if isinstance(value, list) else value for name, value in incar.items()}
        positions = format_array("positions", [[index / count] * 3 for index in range(count)])
        structure = f"<crystal>{format_array('basis', a * np.eye(3))}</crystal>{positions}"
        atoms = "".join(f"<rc><c>{symbol}</c><c>1</c></rc>" for symbol in symbols)
        types = "".join(
            f"<rc><c>1</c><c>{s}</c><c>1</c><c>1</c><c>PAW_PBE {TITLES[s]}</c></rc>" for s in symbols
        )
        divisions = f'<v type="int" name="divisions">{" ".join(map(str, mesh))}</v>'
        (tmp_path / "vasprun.xml").write_text(
            f"<modeling><generator>{format_tag('version', '5.4.4')}</generator>"
            f"<incar>{''.join(format_tag(*tag) for tag in incar.items())}</incar>"
            f'<kpoints><generation param="Gamma">{divisions}</generation>'
            f"{format_array('kpointlist', [[0, 0, 0]])}{format_array('weights', [[1]])}</kpoints>"
            f"<parameters>{''.join(format_tag(*tag) for tag in parameters.items())}</parameters>"
            f'<atominfo><array name="atoms"><set>{atoms}</set></array>'
            f'<array name="atomtypes"><set>{types}</set></array></atominfo>'
            f'<structure name="initialpos">{structure}</structure>'
            f"<calculation><scstep>{format_energy(-19.0)}</scstep><scstep>{format_energy(-20.0)}</scstep>"
            f"<structure>{structure}</structure>{format_array('forces', [[force, 0, 0]] * count)}"
            f"{format_energy(-20.0 + term)}</calculation>"
            f'<structure name="finalpos">{structure}</structure></modeling>\n'
        )
        return tmp_path

    return write


def test_the_parser_agrees_with_pymatgen(write_run):
    path = write_run(force=0.25, mesh=(6, 7, 8)) / "vasprun.xml"
    actual, expected = read_vasprun_xml(path), Vasprun(path, parse_potcar_file=False, parse_dos=False)
    assert actual.energy == pytest.approx(float(expected.final_energy))
    assert actual.crystal.to_pymatgen() == expected.final_structure
    assert np.array_equal(actual.forces, expected.ionic_steps[-1]["forces"])
    assert actual.electronic_steps == len(expected.ionic_steps[-1]["electronic_steps"])
    assert actual.mesh == tuple(expected.kpoints.kpts[0])
    assert [species.potcar for species in actual.species] == expected.potcar_symbols
    assert {species.symbol: species.hubbard_u for species in actual.species} == expected.hubbards


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"symbols": ("O", "Fe"), "u": (0, 5.3)},
        {"symbols": ("Fe", "O", "Fe"), "u": (5.3, 0, 5.3)},
        {"symbols": ("La", "O") * 100, "u": (0,) * 200, "mesh": (1, 1, 1), "a": 15.0},
        {"IVDW": 0, "ML_LMLFF": "F"},
    ],
)
def test_a_compatible_run_is_accepted(write_run, options):
    entry = read_vasp_run(write_run(**options))
    assert entry.scale == "mp2020"
    assert "warnings" not in entry.properties


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"u": (0, 4, 0)}, "U = 4 eV on Fe"),
        ({"symbols": ("Fe", "O"), "u": (5.3, 6)}, "U = 6 eV on O"),
        ({"symbols": ("Fe", "Fe", "O"), "u": (0, 5.3, 0)}, "U = 0 eV on Fe"),
        ({"LDAUL": [2, 1, 2]}, "LDAUL = 1"),
        ({"LDAUTYPE": 1}, "LDAUTYPE = 1"),
        ({"IVDW": 12}, "van der Waals"),
        ({"term": -0.3}, "van der Waals"),
        ({"term": 0.3, "PSTRESS": 10.0}, "PSTRESS"),
        ({"ML_LMLFF": "T"}, "ML_LMLFF"),
        ({"force": float("nan")}, "NaN or infinity in the forces"),
        ({"force": float("nan"), "NSW": 9, "IBRION": 2, "EDIFFG": -0.02}, "NaN or infinity in the forces"),
        ({"mesh": (1, 1, 1)}, "1×1×1 is too coarse: 3 k-points"),
        ({"mesh": (2, 2, 2)}, "too coarse"),
        ({"mesh": (20, 20, 1)}, "too coarse"),
    ],
)
def test_an_incompatible_run_is_rejected(write_run, options, reason):
    with pytest.raises(CalculationError, match=reason):
        read_vasp_run(write_run(**options))


@pytest.mark.parametrize(
    ("name", "text", "is_rejected"),
    [
        ("INCAR", "ENCUT = 520; ivdw=11 # D3\n", True),
        ("OUTCAR.gz", "   IVDW    =  12\n", True),
        ("INCAR", "# IVDW = 11\nNCORE = 4 ! ; IVDW = 11\n", False),
        ("INCAR.orig", "IVDW = 11\n", False),
    ],
)
def test_dispersion_is_read_from_adjacent_files(write_run, name, text, is_rejected):
    directory = write_run()
    (directory / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert ("van der Waals" in (parse_vasp_run(directory)[1] or "")) == is_rejected


def test_another_potcar_release_is_rejected_with_both_dates(write_run, monkeypatch):
    monkeypatch.setitem(TITLES, "Fe", "Fe_pv 02Aug2007")
    with pytest.raises(CalculationError, match=r"02Aug2007.*06Sep2000"):
        read_vasp_run(write_run())
    assert load_potcar_dates().keys() >= set(load_input_set()["POTCAR"].values())


def test_a_force_field_run_is_model_labelled_on_any_scale(write_run):
    assert parse_vasp_run(write_run(ML_LMLFF="T"))[0].model_labelled


def test_lasph_off_is_accepted_with_a_warning(write_run, capsys):
    verdicts = []
    assert import_entries([write_run(LASPH="F")], None, report=verdicts.append).accepted == {"mp2020": 1}
    assert "LASPH" in verdicts[0]["warnings"][0]
    assert "LASPH" in capsys.readouterr().err


@pytest.mark.parametrize(("a", "c_over_a"), [(2.8, 1), (2.4, 4), (7, 0.4), (9, 1)])
def test_the_meshes_that_hullscan_writes_are_accepted(write_run, perovskite, tmp_path, a, c_over_a):
    Vasp().write_inputs(perovskite("La Fe O O", c_over_a, a), tmp_path)
    mesh = (tmp_path / "KPOINTS").read_text().splitlines()[3].split()
    path = write_run(("La", "Fe", "O", "O", "O"), (0, 5.3, 0, 0, 0), mesh, float(a)) / "vasprun.xml"
    path.write_text(path.read_text().replace(f"0.0 0.0 {float(a)}", f"0.0 0.0 {a * c_over_a}"))
    assert parse_vasp_run(path)[1] is None
