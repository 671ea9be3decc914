"""What the calculators that start a DFT program have in common."""

import os
import shlex
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from dft.calculators.calculator import Calculator
from dft.core.crystal import Crystal
from dft.core.errors import InputError


class DftCode(Calculator):
    """A calculator whose long runs start from the potential's geometry and resume after an interruption."""

    is_dft: ClassVar[bool] = True

    relaxation: bool = Field(True, description="false: the energy of the structure as it is given")
    pre_relax: bool = Field(True, description="relax with the potential first, and select by its energies")

    @property
    def needs_pre_relaxation(self) -> bool:
        return self.relaxation and self.pre_relax

    @abstractmethod
    def write_inputs(self, crystal: Crystal, directory: Path) -> None:
        """Write the plain input files that relax `crystal`."""

    def _build_command_line(self, command: str) -> Sequence[str]:
        """`command` as arguments. A worker's own HULLSCAN_VASP_COMMAND, and so on, takes precedence."""
        variable = f"HULLSCAN_{self.name.upper()}_COMMAND"
        setting = variable if os.environ.get(variable) else f"{self.name}.command"
        try:
            words = [
                os.path.expanduser(os.path.expandvars(word))  # noqa: PTH111 (Path would drop "./")
                for word in shlex.split(os.environ.get(variable) or command)
            ]
        except ValueError as error:
            raise InputError(f"{setting}: {error}") from None
        if not words:
            raise InputError(f"{setting} is empty")
        # In `mpirun -np 8 vasp_std`, a missing program would otherwise show only as a failed job.
        for index, word in enumerate(words):
            if index == 0 or Path(word).name.startswith(("vasp_", "pw.x")):
                if not (found := shutil.which(word)):
                    raise InputError(f"{setting}: the program {word!r} is not found or not executable")
                words[index] = str(Path(found).absolute())
        return words
