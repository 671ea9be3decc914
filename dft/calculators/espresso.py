"""Quantum ESPRESSO with the SSSP pseudopotentials: licence-free DFT on its own energy scale."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from dft.calculators import espresso_files
from dft.calculators.dft_code import DftCode
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import CalculationError, InputError
from dft.processes.launch import run_supervised
from dft.processes.programs import provision_packages

PROGRAM = "qe=7.5"
PSEUDOPOTENTIALS = "sssp=1.1.2"
# Ry, for wave functions and density, of the elements that need more than 60 and 480 in SSSP 1.1 efficiency
# (Prandini et al., npj Comput. Mater. 4, 72, 2018).
MIN_CUTOFFS = {"Mn": (65, 780), "Fe": (90, 1080), "Ga": (70, 560), "Po": (75, 600), "Rn": (120, 960)}
MAX_RUNS = 6
# A relaxation keeps the plane waves of its first cell, so it is repeated while a fresh basis shows stress.
MAX_STRESS_KBAR = 5.0
# Applied in order when the electronic loop does not converge.
FALLBACK_MIXING: tuple[dict[str, Any], ...] = (
    {"mixing_beta": 0.2, "mixing_mode": "local-TF"},
    {"mixing_beta": 0.07, "mixing_mode": "local-TF", "diagonalization": "cg", "electron_maxstep": 300},
)
# One process needs no network, and Open MPI would otherwise listen on every interface.
_SERIAL_ENVIRONMENT = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "OMPI_MCA_osc": "^ucx"}


class Espresso(DftCode):
    """Runs pw.x, and restarts it when the electronic loop or the relaxation does not converge."""

    name: ClassVar[str] = "espresso"

    command: str | None = Field(None, description="such as `srun pw.x`; none: conda-forge's, on one core")
    cutoff: float = Field(60, gt=0, description="Ry, for the wave functions of all elements")
    density_cutoff: float = Field(480, gt=0, description="Ry")
    kpoint_spacing: float = Field(0.3, gt=0, le=1, description="1/Å, with the factor 2π")
    smearing: float = Field(0.02, gt=0, le=0.05, description="Ry, cold smearing")

    @property
    def scale(self) -> str:
        parameters = (self.cutoff, self.density_cutoff, self.kpoint_spacing, self.smearing)
        return "espresso-sssp1.1-" + "-".join(f"{number:g}" for number in parameters)

    def identity(self) -> dict[str, Any]:
        return {"scale": self.scale, "relaxation": self.relaxation}

    def check(self, elements: Iterable[str]) -> None:
        elements = list(elements)
        for element in elements:
            cutoff, density_cutoff = MIN_CUTOFFS.get(element, (0, 0))
            if self.cutoff < cutoff or self.density_cutoff < density_cutoff:
                raise InputError(
                    f"espresso: {element} needs cutoff: {cutoff} and density_cutoff: {density_cutoff} or more"
                )
        if self.density_cutoff < 4 * self.cutoff:
            raise InputError("espresso: density_cutoff must be at least four times cutoff")
        self._get_launch_command()
        _find_pseudopotentials(elements)

    def write_inputs(self, crystal: Crystal, directory: Path) -> None:
        self._write_input(crystal, directory, {})

    def calculate(self, crystal: Crystal, directory: Path) -> Entry:
        corrections: list[dict[str, Any]] = []
        fallbacks = iter(FALLBACK_MIXING)
        mixing: Mapping[str, Any] = {}
        for step in range(1, MAX_RUNS + 1):
            self._write_input(crystal, directory, mixing)
            output = self._run_program(directory)
            crystal = self.read_last_geometry(directory) or crystal
            failure = espresso_files.find_failure(output, relaxation=self.relaxation)
            if failure is None:
                result = espresso_files.read_result(directory / "pwscf.xml")
                if not self.relaxation or result.stress_kbar <= MAX_STRESS_KBAR:
                    return self._build_entry(result, corrections)
                failure = "stress remains in a fresh basis"
            elif failure == espresso_files.UNCONVERGED_ELECTRONS:
                if not (mixing := next(fallbacks, {})):
                    break
            elif failure != espresso_files.UNCONVERGED_IONS:
                raise CalculationError(f"the run did not finish: {directory / 'pw.out'}: {failure}")
            corrections.append({"step": step, "errors": [failure], "actions": [{"restart": dict(mixing)}]})
            for name in ("pw.in", "pw.out"):
                (directory / name).rename(directory / f"{name}.{step}")
        raise CalculationError(f"not converged after {step} runs: {failure}")

    def read_last_geometry(self, directory: Path) -> Crystal | None:
        for name in ("pw.out", *(f"pw.out.{step}" for step in range(MAX_RUNS, 0, -1))):
            try:
                if crystal := espresso_files.parse_last_geometry(
                    (directory / name).read_text(errors="replace")
                ):
                    return crystal
            except OSError:
                continue
        return None

    def _write_input(self, crystal: Crystal, directory: Path, mixing: Mapping[str, Any]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        files = _find_pseudopotentials(crystal.composition)
        for file in files.values():  # symlinked, because pw.x truncates long paths
            if not (directory / file.name).exists():
                (directory / file.name).symlink_to(file)
        system = {"ecutwfc": self.cutoff, "ecutrho": self.density_cutoff, "degauss": self.smearing}
        text = espresso_files.format_input(
            crystal, files, system, mixing, self.kpoint_spacing, self.relaxation
        )
        (directory / "pw.in").write_text(text)

    def _get_launch_command(self) -> tuple[list[str], dict[str, str]]:
        """Return the command line and its additional environment variables."""
        if self.command is not None or os.environ.get("HULLSCAN_ESPRESSO_COMMAND"):
            return list(self._build_command_line(self.command or "")), {}
        return [str(provision_packages(PROGRAM) / "bin" / "pw.x")], _SERIAL_ENVIRONMENT

    def _run_program(self, directory: Path) -> str:
        command, environment = self._get_launch_command()
        environment = {"OMP_NUM_THREADS": "1", **os.environ, **environment}
        try:
            run_supervised([*command, "-in", "pw.in"], directory, directory / "pw.out", environment)
        finally:
            with suppress(FileNotFoundError):
                (directory / "pwscf.save" / "data-file-schema.xml").replace(directory / "pwscf.xml")
            shutil.rmtree(directory / "pwscf.save", ignore_errors=True)  # the density, which nothing reads
        return (directory / "pw.out").read_text(errors="replace")

    def _build_entry(self, result: espresso_files.Result, corrections: list[dict[str, Any]]) -> Entry:
        return Entry(
            id=result.crystal.formula,
            composition=result.crystal.composition,
            scale=self.scale,
            energy=result.energy / len(result.crystal),
            crystal=result.crystal,
            source=self.name,
            properties={
                "band_gap": result.band_gap,
                "magnetization": result.magnetization,
                "corrections": corrections,
            },
        )


def _find_pseudopotentials(elements: Iterable[str]) -> dict[str, Path]:
    directory = provision_packages(PSEUDOPOTENTIALS) / "share" / "sssp" / "efficiency"
    files = {re.split(r"[._-]", file.name)[0].capitalize(): file for file in directory.iterdir()}
    try:
        return {element: files[element] for element in elements}
    except KeyError as error:
        raise InputError(f"espresso: SSSP has no pseudopotential for {error}") from None
