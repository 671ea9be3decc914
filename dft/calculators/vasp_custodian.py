"""VASP under custodian, which monitors it, corrects known errors and restarts it."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from custodian import Custodian
from custodian.custodian import CustodianError, Validator
from custodian.vasp import handlers
from custodian.vasp.jobs import VaspJob
from pymatgen.io.vasp import Incar

from dft.core.errors import CalculationError
from dft.curation.vasp_run import read_custodian_corrections
from dft.io.vasprun_xml import require_finished
from dft.processes.launch import build_supervised_command

Tags = Mapping[str, Any]

MAX_CORRECTIONS = 10
POLL_SECONDS = 0.2
MONITOR_SECONDS = 300
_HANDLERS = (
    handlers.VaspErrorHandler,
    handlers.StdErrHandler,
    handlers.MeshSymmetryErrorHandler,
    handlers.UnconvergedErrorHandler,
    handlers.NonConvergingErrorHandler,
    handlers.PotimErrorHandler,
    handlers.PositiveEnergyErrorHandler,
    handlers.FrozenJobErrorHandler,
)


class FinishedValidator(Validator):
    """Replaces custodian's validator, whose "Validation failed" omits the cause and VASP's last output."""

    def check(self, directory: str = "./") -> bool:
        try:
            require_finished(Path(directory, "vasprun.xml"))
        except CalculationError as error:
            output = "".join(
                Path(directory, log).read_text(errors="replace") for log in ("vasp.out", "std_err.txt")
            )
            raise CalculationError(
                f"{error}; VASP's last output: {output.strip()[-200:] or 'none'}"
            ) from None
        return False


class _Step(VaspJob):
    process: subprocess.Popen[bytes] | None = None

    def setup(self, directory: str = "./") -> None:
        super().setup(directory)
        # If this step exits immediately, the previous step's file must not be read as its output.
        Path(directory, "vasprun.xml").unlink(missing_ok=True)

    def run(self, directory: str = "./") -> subprocess.Popen[bytes]:
        self.process = process = super().run(directory)
        return process


def run_custodian(command: Sequence[str], directory: Path, changes: tuple[Tags, Tags] | None) -> None:
    """Run VASP on the inputs in `directory`.

    Args:
        command: VASP's command line.
        directory: The working directory.
        changes: To the INCAR, for the first of two relaxations and for the static run after them. None
            for a single run.

    Raises:
        CalculationError: VASP did not finish, or custodian could not correct an error.
    """
    steps = _create_steps(build_supervised_command(command), directory, changes)
    custodian = Custodian(
        [handler() for handler in _HANDLERS],
        steps,
        [FinishedValidator()],
        max_errors=MAX_CORRECTIONS,
        polling_time_step=POLL_SECONDS,
        monitor_freq=round(MONITOR_SECONDS / POLL_SECONDS),
        directory=str(directory),
    )
    try:
        custodian.run()
    except CustodianError as error:
        found = dict.fromkeys(name for fix in read_custodian_corrections(directory) for name in fix["errors"])
        cause = f"could not correct {', '.join(found)}" if found else f"gave up: {error.message}"
        raise CalculationError(f"custodian {cause}") from None
    finally:
        for step in steps:
            if step.process and step.process.poll() is None:
                step.terminate(str(directory))


def _create_steps(command: list[str], directory: Path, changes: tuple[Tags, Tags] | None) -> list[_Step]:
    if changes is None:
        return [_Step(command, auto_gamma=False)]
    (first, final), incar = changes, Incar.from_file(directory / "INCAR")
    # Only these are put back for the second step, so that custodian's corrections in the first carry over.
    restore = {
        "_set": {tag: incar[tag] for tag in first if tag in incar},
        "_unset": {tag: None for tag in first if tag not in incar},
    }
    steps: list[_Step] = []
    for name, action in (
        ("relax1", {"_set": dict(first)}),
        ("relax2", restore),
        ("static", {"_set": dict(final)}),
    ):
        actions: list[dict[str, Any]] = [{"dict": "INCAR", "action": action}]
        if steps:
            actions.append({"file": "CONTCAR", "action": {"_file_copy": {"dest": "POSCAR"}}})
        options: dict[str, Any] = {
            "final": name == "static",
            "backup": not steps,
            "auto_gamma": False,
            "copy_magmom": True,
        }
        steps.append(_Step(command, suffix=f".{name}", settings_override=actions, **options))
    return steps
