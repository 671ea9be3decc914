"""VASP with the Materials Project's settings, run by custodian."""

import shutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from monty.io import zopen
from monty.os.path import zpath
from monty.shutil import gzip_dir
from pydantic import Field, ValidationInfo, field_validator

from dft.calculators import vasp_incar
from dft.calculators.dft_code import DftCode
from dft.core.crystal import Crystal
from dft.core.entry import MP2020, Entry
from dft.core.errors import InputError
from dft.corrections.potcars import check_potcar_release
from dft.corrections.scheme import load_input_set
from dft.curation.vasp_run import read_vasp_run


class Vasp(DftCode):
    """Two relaxations and a static run, or that alone, on the MP2020 scale."""

    name: ClassVar[str] = "vasp"

    command: str = Field("vasp_std", description="how to start VASP, such as `srun vasp_std`")
    potcars: Path | None = Field(None, description="the directory of PBE potentials; none: PMG_VASP_PSP_DIR")
    incar: dict[str, Any] = Field({}, description="changes to the INCAR, such as {NCORE: 4}")
    first_incar: dict[str, Any] = Field(
        {}, description="further changes for the first of the two relaxations"
    )
    external: bool = Field(False, description="true: jobs wait to be exported, run manually and imported")

    @field_validator("incar", "first_incar")
    @classmethod
    def _validate_incar(cls, overrides: dict[str, Any], field: ValidationInfo) -> dict[str, Any]:
        return vasp_incar.validate_overrides(overrides, first_step=field.field_name == "first_incar")

    @field_validator("potcars")
    @classmethod
    def _resolve_path(cls, directory: Path | None) -> Path | None:
        return directory and directory.expanduser().absolute()

    @property
    def scale(self) -> str:
        return MP2020

    @property
    def runs_here(self) -> bool:
        return not self.external

    def identity(self) -> dict[str, Any]:
        physical = {
            step: {
                tag: float(value) if type(value) is int else value  # 600 and 600.0 are one cutoff
                for tag, value in getattr(self, step).items()
                if tag not in vasp_incar.MACHINE_TAGS
            }
            for step in ("incar", "first_incar")
        }
        return physical | {"relaxation": self.relaxation}

    def check(self, elements: Iterable[str]) -> None:
        if self.runs_here:
            self._build_command_line(self.command)
        for name in _get_potcar_names(elements):
            if self.runs_here or self._get_potcar_root():
                self._read_potcar(name)

    def write_inputs(self, crystal: Crystal, directory: Path) -> None:
        """Write INCAR, KPOINTS, POSCAR, POTCAR.spec and, if the licensed files are available, POTCAR.

        `run.sh` runs the steps that a worker would, each with its own `INCAR.STEP`.

        Raises:
            InputError: A potential is missing, truncated or from another release. Nothing is written.
        """
        from pymatgen.io.vasp import Incar

        self._write_plain_inputs(crystal, directory)
        steps: dict[str, dict[str, Any]] = {"static": {}}
        if self.relaxation:
            steps = {
                "relax1": self.first_incar,
                "relax2": {},
                "static": vasp_incar.build_final_step(self.incar),
            }
        for name, changes in steps.items():
            Incar({**Incar.from_file(directory / "INCAR"), **changes}).write_file(directory / f"INCAR.{name}")
        shutil.copy(Path(__file__).with_name("run_vasp.sh"), directory / "run.sh")

    def _write_plain_inputs(self, crystal: Crystal, directory: Path) -> None:
        from pymatgen.io.vasp import Kpoints
        from pymatgen.io.vasp.sets import MPRelaxSet

        names = _get_potcar_names(crystal.composition)
        potcar = "".join(map(self._read_potcar, names)) if self._get_potcar_root() else None
        # Each element in one block, in their order of appearance, so that A B C C D stays as it is.
        order = np.argsort(
            [crystal.numbers.tolist().index(number) for number in crystal.numbers], kind="stable"
        )
        structure = Crystal(crystal.lattice, crystal.numbers[order], crystal.frac_coords[order]).to_pymatgen()
        incar = (
            vasp_incar.build_relaxation_tags(self.incar)
            if self.relaxation
            else self.incar | vasp_incar.STATIC
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # advice on smearing, which the relaxations follow
            inputs = MPRelaxSet(
                structure,
                sort_structure=False,
                user_incar_settings=incar,
                user_kpoints_settings=Kpoints.automatic_gamma_density(  # type: ignore[arg-type]
                    structure, vasp_incar.KPOINTS_PER_RECIPROCAL_ATOM
                ),
            )
            inputs.write_input(str(directory), potcar_spec=True)
        if potcar:
            (directory / "POTCAR").write_text(potcar)

    def calculate(self, crystal: Crystal, directory: Path) -> Entry:
        from dft.calculators.vasp_custodian import run_custodian

        self._write_plain_inputs(crystal, directory)
        changes = (self.first_incar, vasp_incar.build_final_step(self.incar)) if self.relaxation else None
        run_custodian(self._build_command_line(self.command), directory, changes)
        entry = read_vasp_run(directory)
        gzip_dir(directory)  # a campaign leaves tens of thousands of these
        return replace(entry, source=self.name)

    def read_last_geometry(self, directory: Path) -> Crystal | None:
        from pymatgen.io.vasp import Poscar

        for name in ("CONTCAR", "CONTCAR.relax2", "CONTCAR.relax1"):
            try:
                text = (directory / name).read_text()
                if text.endswith("\n"):
                    return Crystal.from_pymatgen(Poscar.from_str(text, read_velocities=False).structure)
            except (OSError, ValueError, IndexError):  # VASP empties the file when it starts
                continue
        return None

    def _get_potcar_root(self) -> Path | None:
        from pymatgen.core import SETTINGS

        default = SETTINGS.get("PMG_VASP_PSP_DIR")
        return self.potcars or (Path(default).expanduser() if default else None)

    def _read_potcar(self, name: str) -> str:
        """From the directory as VASP ships it, or as `pmg config` arranges it."""
        root = self._get_potcar_root()
        if root is None:
            raise InputError(
                "vasp.potcars: name the directory of VASP's PBE potentials, or set PMG_VASP_PSP_DIR"
            )
        for directory in (root / "POT_GGA_PAW_PBE", root):
            for file in (directory / f"POTCAR.{name}", directory / name / "POTCAR"):
                if (path := Path(zpath(file))).is_file():
                    return _read_checked_potcar(path, name)
        raise InputError(f"vasp.potcars: {root} has no {name}/POTCAR or POT_GGA_PAW_PBE/POTCAR.{name}")


def _read_checked_potcar(path: Path, name: str) -> str:
    try:
        with zopen(path, "rt", encoding="utf-8") as potcar:
            text = str(potcar.read())
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    title = text.lstrip().partition("\n")[0]
    if title.split()[:2] != ["PAW_PBE", name]:
        raise InputError(f"{path} is not the potential PAW_PBE {name}")
    if (dataset_count := text.count("End of Dataset")) != 1:
        raise InputError(
            f"{path} " + (f"holds {dataset_count} potentials" if dataset_count else "is truncated")
        )
    if mismatch := check_potcar_release(title):
        raise InputError(
            f"{path}: {mismatch}; set vasp.potcars to the original potpaw_PBE release, not .52, .54 or .64"
        )
    return text.rstrip() + "\n"


def _get_potcar_names(elements: Iterable[str]) -> list[str]:
    names = load_input_set()["POTCAR"]
    try:
        return [names[element] for element in elements]
    except KeyError as error:
        raise InputError(f"the Materials Project's settings have no potential for {error}") from None
