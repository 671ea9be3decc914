"""What every calculator offers: a structure goes in and an entry comes out."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict

from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import CalculationError


class Calculator(BaseModel, ABC):
    """Its fields are its settings, so it travels to a worker as JSON and has a section in a campaign file.

    Other modules ask for its capabilities, never for its type.

    Attributes:
        name: Its module's name, which campaign files and stored calculations hold.
        model_labelled: Its energies come from a potential, and never enter a hull that judges DFT results.
        is_dft: It starts a DFT program. Such a run takes long and needs a machine to itself, starts from
            one structure and continues after an interruption. It can also recompute competing phases.
        is_lookup: It reads finished results, so it covers only their structures, and they are not doubted.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    model_labelled: ClassVar[bool] = False
    is_dft: ClassVar[bool] = False
    is_lookup: ClassVar[bool] = False

    @property
    @abstractmethod
    def scale(self) -> str:
        """The energy scale of its entries."""

    @property
    def runs_here(self) -> bool:
        """False if its jobs wait to be exported, run by other means and imported."""
        return True

    @property
    def needs_pre_relaxation(self) -> bool:
        """Whether the potential relaxes a candidate first."""
        return False

    @property
    def gives_hull_distances(self) -> bool:
        """Whether its entries hold hull distances as their `e_form`, so that no reference is needed."""
        return False

    @property
    def elemental(self) -> dict[str, float] | None:
        """Its own energies of the elements in eV/atom, for a reference that has none; or None."""
        return None

    def identity(self) -> dict[str, Any]:
        """The settings that change a result. Calculations that share them and a structure run once."""
        return self.model_dump(mode="json")

    @abstractmethod
    def check(self, elements: Iterable[str]) -> None:
        """Raise `InputError` if compounds of these elements cannot be calculated here."""

    @abstractmethod
    def calculate(self, crystal: Crystal, directory: Path) -> Entry:
        """Relax `crystal`, working in `directory`. Raise `CalculationError` if no reliable energy results."""

    def describe_known_error(self, composition: Mapping[str, float]) -> str | None:
        """Why its energy of this composition must not be used, or None."""
        return None

    def read_last_geometry(self, directory: Path) -> Crystal | None:
        """The latest geometry of the run in `directory`, which may still be writing; None before step 1."""
        return None


@runtime_checkable
class BatchCalculator(Protocol):
    """A calculator that relaxes many compounds in one call. The queue gives it batches as its jobs."""

    def relax_lowest(self, groups: Sequence[Sequence[Crystal]]) -> list[Entry | CalculationError]:
        """Return one outcome for each group of start structures."""


def create_calculator(name: str, settings: Mapping[str, Any]) -> Calculator:
    """The calculator `vasp` is the class `Vasp` in the file `vasp.py` beside this one, and so on."""
    module = importlib.import_module(f"dft.calculators.{name}")
    return getattr(module, name.capitalize()).model_validate(settings)
