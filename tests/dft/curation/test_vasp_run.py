import gzip
import json
import shutil

import numpy as np
import pytest
from pymatgen.io.vasp import Vasprun

from dft.core.errors import CalculationError
from dft.curation.vasp_run import parse_vasp_run, read_vasp_run
from dft.io.vasprun_xml import read_vasprun_xml


@pytest.fixture
def runs(shared_data):
    return shared_data / "vasp_runs"


@pytest.fixture
def edited(runs, tmp_path):
    def edit(old, new):
        text = gzip.decompress((runs / "si_double_relax" / "vasprun.xml.relax1.gz").read_bytes()).decode()
        assert old in text
        (tmp_path / "vasprun.xml").write_text(text.replace(old, new))
        return tmp_path

    return edit


@pytest.mark.parametrize(
    "case", ["si_double_relax", "lialsio4_double_relax", "fe2o3_gga_u", "feo_gga_u", "lih_r2scan"]
)
def test_a_genuine_run_reads_as_in_pymatgen(case, runs):
    expected = json.loads((runs / "expected.json").read_text())[case]
    entry, mismatch = parse_vasp_run(runs / case)
    atoms = expected["n_sites"]
    assert entry.energy * atoms == pytest.approx(expected["final_energy_ev"], abs=1e-8)
    if case == "lialsio4_double_relax":  # pymatgen does not compare the dates of POTCARs
        assert "Li_sv is dated 10Sep2004" in mismatch
        expected["mp2020_correction_ev"] = None
    assert entry.correction * atoms == pytest.approx(expected["mp2020_correction_ev"] or 0, abs=1e-6)
    assert (mismatch is None) == (expected["mp2020_correction_ev"] is not None) == (entry.scale == "mp2020")
    if "total_magnetization" in expected:
        assert entry.properties["magnetization"] == pytest.approx(
            abs(expected["total_magnetization"]), abs=0.01
        )

    oracle = Vasprun(runs / case / expected["file"], parse_potcar_file=False, parse_dos=False)
    run = read_vasprun_xml(runs / case / expected["file"])
    assert run.energy == pytest.approx(float(oracle.final_energy), abs=1e-8)
    assert np.allclose(run.forces, oracle.ionic_steps[-1]["forces"])
    assert run.ionic_steps == oracle.nionic_steps
    assert run.electronic_steps == len(oracle.ionic_steps[-1]["electronic_steps"])
    assert run.mesh == tuple(oracle.kpoints.kpts[0])
    assert [species.potcar for species in run.species] == oracle.potcar_symbols
    assert [species.hubbard_u for species in run.species] == [
        oracle.hubbards.get(species.symbol, 0) for species in run.species
    ]
    assert np.allclose(entry.crystal.lattice, oracle.final_structure.lattice.matrix)
    assert np.allclose(entry.crystal.frac_coords, oracle.final_structure.frac_coords)
    assert tuple(entry.crystal.numbers) == oracle.final_structure.atomic_numbers
    assert entry.properties["band_gap"] == pytest.approx(oracle.eigenvalue_band_properties[0], abs=1e-3)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("truncated_vasprun", "did not finish.*truncated_vasprun"),
        ("error_zbrent", "did not finish.*error_zbrent"),
        ("v2o5_unconverged_electronic", "not converged.*NELM"),
        ("ag_unconverged_ionic", "not converged.*NSW"),
        ("feo_gga_u", "Fe instead of Fe_pv"),
        ("lih_r2scan", "R2SCAN"),
    ],
)
def test_a_bad_run_is_refused_with_its_reason(case, reason, runs):
    with pytest.raises(CalculationError, match=reason):
        read_vasp_run(runs / case)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("520.00000000", "400.00000000", "ENCUT is 400"),
        ("-10.84681056", "-910.84681056", "absurd"),
        ("-10.84681056", "************", "damaged"),
        ("-10.84681056", "NaN", "absurd"),
        ('name="NELECT">      8.0', 'name="NELECT">      9.0', "charged"),
        ('name="GGA">--', 'name="GGA">PS', "functional: PS"),
    ],
)
def test_an_incompatible_or_damaged_run_is_refused(old, new, reason, edited):
    with pytest.raises(CalculationError, match=reason):
        read_vasp_run(edited(old, new))


def test_a_run_that_was_stopped_short_of_its_forces_is_refused(runs, tmp_path):
    text = gzip.decompress((runs / "lialsio4_double_relax" / "vasprun.xml.relax2.gz").read_bytes()).decode()
    (tmp_path / "vasprun.xml").write_text(text.replace("-0.05000000", "-0.00010000"))
    with pytest.raises(CalculationError, match=r"a force of .* remains"):
        read_vasp_run(tmp_path)


def test_half_of_a_double_relaxation_is_not_a_result(runs, tmp_path):
    shutil.copy(runs / "si_double_relax" / "vasprun.xml.relax1.gz", tmp_path)
    with pytest.raises(CalculationError, match="only the first of two"):
        read_vasp_run(tmp_path)


def test_empty_and_broken_files_give_a_reason(runs, tmp_path):
    (tmp_path / "vasprun.xml").touch()
    with pytest.raises(CalculationError, match="did not finish"):
        read_vasp_run(tmp_path)
    (tmp_path / "cut.xml.gz").write_bytes((runs / "fe2o3_gga_u" / "vasprun.xml.gz").read_bytes()[:9000])
    with pytest.raises(CalculationError, match="cannot be decompressed"):
        read_vasp_run(tmp_path / "cut.xml.gz")


def test_the_entry_does_not_grow_with_the_trajectory(edited, runs):
    short = read_vasp_run(runs / "si_double_relax" / "vasprun.xml.relax1.gz")
    directory = edited('name="NSW">    99', 'name="NSW">  9999')
    text = (directory / "vasprun.xml").read_text()
    step = text[text.index("<calculation>") : text.index("</calculation>") + len("</calculation>")]
    (directory / "vasprun.xml").write_text(text.replace(step, step * 4000))
    assert (directory / "vasprun.xml").stat().st_size > 16 << 20
    assert read_vasp_run(directory).to_document() | {"source": ""} == short.to_document() | {"source": ""}
