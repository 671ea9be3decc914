import gzip
import json
import shlex
import subprocess

import numpy as np
import pytest
from pydantic import ValidationError
from pymatgen.io.vasp import Incar, Kpoints, Poscar

from dft.calculators.vasp import Vasp
from dft.core.crystal import Crystal
from dft.core.errors import CalculationError, InputError
from dft.curation.vasp_run import MARKER_FILE, read_vasp_run


@pytest.fixture
def runs(shared_data):
    return shared_data / "vasp_runs"


@pytest.fixture
def silicon(runs):
    return Crystal.from_pymatgen(Poscar.from_file(runs / "si_double_relax" / "POSCAR.relax1.gz").structure)


def test_inputs_have_the_papers_settings(perovskite, tmp_path):
    Vasp().write_inputs(perovskite("La Fe O N"), tmp_path)
    incar, kpoints = Incar.from_file(tmp_path / "INCAR"), Kpoints.from_file(tmp_path / "KPOINTS")
    assert (incar["ENCUT"], incar["EDIFFG"], incar["ISPIN"], incar["ISIF"]) == (520, -0.005, 2, 3)
    assert incar["LDAUU"] == [0, 5.3, 0, 0]
    assert (kpoints.style.name, list(kpoints.kpts[0])) == ("Gamma", [6, 6, 6])
    assert Poscar.from_file(tmp_path / "POSCAR").site_symbols == ["La", "Fe", "O", "N"]
    assert (tmp_path / "POTCAR.spec").read_text().split() == ["La", "Fe_pv", "O", "N"]


def test_u_is_only_for_oxides_and_fluorides(perovskite, tmp_path):
    Vasp().write_inputs(perovskite("La Fe N H"), tmp_path)
    assert not Incar.from_file(tmp_path / "INCAR").get("LDAU")


def test_an_element_on_two_sites_is_one_species(perovskite, fake_vasp, tmp_path):
    fake_vasp().write_inputs(perovskite("H Mg F H"), tmp_path)
    assert Poscar.from_file(tmp_path / "POSCAR").natoms == [2, 1, 2]
    titles = [line.split()[3] for line in (tmp_path / "POTCAR").read_text().splitlines() if "TITEL" in line]
    assert titles == ["H", "Mg_pv", "F"]


@pytest.mark.parametrize(
    "incar",
    [
        {"ENCUT": 400},
        {"encut": "400"},
        {"METAGGA": "R2SCAN"},
        {"GGA": "PS"},
        {"LDAUU": 3},
        {"ISPIN": 1},
        {"IVDW": 11},
        {"EDIFFG": 0.1},
        {"NCOER": 4},
        {"ALGO": "Fast; ENCUT = 300"},
        {"ALGO": "Fast\nENCUT = 300"},
    ],
)
def test_an_override_that_breaks_compatibility_is_refused(incar):
    with pytest.raises(ValidationError, match=next(iter(incar)).upper()):
        Vasp(incar=incar)


def test_only_overrides_that_change_the_result_change_the_identity():
    assert Vasp(command="srun vasp_std", incar={"ncore": 4}).identity() == Vasp().identity()
    assert Vasp(incar={"ENCUT": "600"}).identity() == Vasp(incar={"encut": 600.0}).identity()
    assert Vasp(incar={"ENCUT": 600}).identity() != Vasp().identity() != Vasp(relaxation=False).identity()


def test_check_names_what_is_missing(fake_vasp):
    fake_vasp().check(["K", "F"])
    with pytest.raises(InputError, match=r"vasp\.command.*'vasp_missing'"):
        fake_vasp(command="env -i vasp_missing").check(["K"])
    with pytest.raises(InputError, match="Ba_sv"):
        fake_vasp().check(["K", "Ba"])
    (fake_vasp.potcars / "F" / "POTCAR").write_text(" PAW_GGA F 01Jan2000\n")
    with pytest.raises(InputError, match="is not the potential PAW_PBE F"):
        fake_vasp().check(["F"])


def test_another_potcar_release_is_refused_before_any_input_is_written(fake_vasp, perovskite, tmp_path):
    potcar = fake_vasp.potcars / "Mg_pv" / "POTCAR"
    potcar.write_text(potcar.read_text().replace("06Sep2000", "13Apr2007"))
    for vasp in (fake_vasp(), fake_vasp(external=True)):
        vasp.check(["K", "F"])
        with pytest.raises(InputError, match=r"Mg_pv is dated 13Apr2007.*06Sep2000"):
            vasp.check(["K", "Mg"])
        with pytest.raises(InputError, match="13Apr2007"):
            vasp.calculate(perovskite(), tmp_path / "run")
    assert not fake_vasp.calls
    assert not (tmp_path / "run").exists()


def test_each_step_has_its_own_settings_and_the_static_one_gives_the_energy(
    fake_vasp, runs, silicon, tmp_path
):
    genuine = runs / "si_double_relax"
    actions = [{"play": genuine, "suffix": f".relax{step}"} for step in (1, 2)] + [{"energy": -5.4}]
    vasp = fake_vasp(*actions, incar={"NCORE": 4}, first_incar={"EDIFFG": -0.1, "NELMIN": 6})
    entry = vasp.calculate(silicon, tmp_path / "a run")

    first, second, static = (call["incar"] for call in fake_vasp.calls)
    assert (first["ISMEAR"], first["EDIFFG"], first["NELMIN"], first["NCORE"]) == ("0", "-0.1", "6", "4")
    assert (second["ISMEAR"], second["EDIFFG"], second["NCORE"]) == ("0", "-0.005", "4")
    assert (static["ISMEAR"], static["NSW"], static["NCORE"]) == ("-5", "0", "4")
    assert "NELMIN" not in second
    assert first["MAGMOM"] == "2*0.6" != second["MAGMOM"]
    relaxed = Poscar.from_file(genuine / "CONTCAR.relax1.gz").structure.lattice.matrix
    assert np.allclose(Poscar.from_str(fake_vasp.calls[1]["poscar"]).structure.lattice.matrix, relaxed)
    assert entry.energy == pytest.approx(-5.4)


def test_an_exported_job_runs_the_steps_of_a_queued_one(fake_vasp, runs, silicon, tmp_path):
    actions = [{"play": runs / "si_double_relax", "suffix": f".relax{step}"} for step in (1, 2)] + [{}]
    vasp = fake_vasp(*actions, *actions[:1], {"log": "wall time"}, *actions[1:], first_incar={"EDIFFG": -0.1})
    queued = vasp.calculate(silicon, tmp_path / "queued")
    vasp.write_inputs(silicon, directory := tmp_path / "exported")
    marker = {"calculation": "its id", "relaxation": True, "composition": silicon.composition}
    (directory / MARKER_FILE).write_text(json.dumps(marker))
    command = ["sh", "run.sh", *shlex.split(vasp.command)]
    assert [subprocess.run(command, cwd=directory, capture_output=True).returncode > 0 for _ in "12"] == [
        1,
        0,
    ]

    calls = fake_vasp.calls
    for expected, actual in zip(calls[:3], [calls[3], *calls[5:]], strict=True):
        assert Incar.from_str(format_incar(actual)) == Incar.from_str(format_incar(expected))
        assert Poscar.from_str(actual["poscar"]).structure == Poscar.from_str(expected["poscar"]).structure
    imported = read_vasp_run(directory)
    assert (imported.id, imported.energy) == ("its id", queued.energy)


def format_incar(call):
    return "\n".join(f"{tag} = {value}" for tag, value in call["incar"].items())


def test_a_static_run_does_not_hide_an_unconverged_relaxation(fake_vasp, runs, perovskite, tmp_path):
    fake_vasp().calculate(perovskite(), tmp_path / "run")
    unconverged = (runs / "ag_unconverged_ionic" / "vasprun.xml.gz").read_bytes()
    (tmp_path / "run" / "vasprun.xml.relax2.gz").write_bytes(unconverged)
    with pytest.raises(CalculationError, match="not converged"):
        read_vasp_run(tmp_path / "run")


@pytest.mark.parametrize(("given", "expected"), [(-5, ["0", "0", "-5"]), (1, ["1", "1", "1"])])
def test_no_relaxation_uses_tetrahedra(given, expected, fake_vasp, perovskite, tmp_path):
    fake_vasp(incar={"ISMEAR": given}).calculate(perovskite(), tmp_path / "run")
    assert [call["incar"]["ISMEAR"] for call in fake_vasp.calls] == expected


@pytest.mark.parametrize(
    ("case", "error"),
    [("zbrent", "zbrent"), ("edddav", "edddav"), ("brmix", "brmix"), ("tetrahedron", "tet")],
)
def test_custodian_corrects_genuine_errors_and_the_entry_says_so(
    case, error, fake_vasp, runs, perovskite, tmp_path
):
    vasp = fake_vasp({}, {}, {"play": runs / f"error_{case}", "status": 1}, {})
    (correction,) = vasp.calculate(perovskite(), tmp_path / "run").properties["corrections"]
    assert (correction["step"], correction["errors"]) == (3, [error])
    assert fake_vasp.calls[3]["incar"] != fake_vasp.calls[2]["incar"]


def test_a_persistent_error_is_named(fake_vasp, perovskite, tmp_path):
    vasp = fake_vasp({"log": "Error EDDDAV: Call to ZHEGV failed", "status": 1})
    with pytest.raises(CalculationError, match="custodian could not correct edddav"):
        vasp.calculate(perovskite(), tmp_path / "run")


def test_an_unconverged_run_is_continued(fake_vasp, runs, perovskite, tmp_path):
    vasp = fake_vasp({"play": runs / "ag_unconverged_ionic"}, {})
    (correction,) = vasp.calculate(perovskite(), tmp_path / "run").properties["corrections"]
    assert correction["errors"] == ["Unconverged"]


def test_a_truncated_run_did_not_finish(fake_vasp, runs, perovskite, tmp_path):
    with pytest.raises(CalculationError, match=f"the run did not finish: {tmp_path / 'run'}"):
        fake_vasp({"play": runs / "truncated_vasprun"}).calculate(perovskite(), tmp_path / "run")


def test_a_second_step_that_exits_immediately_is_not_read_from_the_first(fake_vasp, perovskite, tmp_path):
    with pytest.raises(CalculationError, match=r"did not finish.*out of memory"):
        fake_vasp({}, {"log": "out of memory"}).calculate(perovskite(), tmp_path / "run")


def test_a_static_run_is_one_call(fake_vasp, perovskite, tmp_path):
    entry = fake_vasp(relaxation=False).calculate(perovskite(), tmp_path / "run")
    assert [call["incar"]["NSW"] for call in fake_vasp.calls] == ["0"]
    assert (entry.energy, entry.properties["band_gap"]) == (-3.0, 2.5)


def test_a_half_written_contcar_is_no_geometry(runs, tmp_path):
    contcar = gzip.decompress((runs / "si_double_relax" / "CONTCAR.relax1.gz").read_bytes())
    for length in range(0, contcar.index(b"Direct") + 100, 7):
        (tmp_path / "CONTCAR").write_bytes(contcar[:length])
        assert Vasp().read_last_geometry(tmp_path) is None
    (tmp_path / "CONTCAR").write_bytes(contcar)
    assert Vasp().read_last_geometry(tmp_path).formula == "Si"
