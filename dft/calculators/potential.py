"""A universal machine-learned potential as a substitute for DFT. Its results are model-labelled."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from dft.calculators.calculator import Calculator
from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.entry import MP2020, Entry
from dft.core.errors import CalculationError, InputError
from dft.core.plausibility import USUAL_VOLUMES
from dft.corrections.mp2020 import compute_mp2020_correction, get_hubbard_values
from dft.potentials.external import compute_forces_with_ase, load_ase_calculator, relax_with_ase
from dft.potentials.outcome import Relaxation
from dft.potentials.space_groups import find_relaxed_space_group

if TYPE_CHECKING:
    from dft.potentials.weights import NetworkWeights

ELEMENTAL_FILE = Path(__file__).with_name("elemental.json")
NEQUIX, SEVENNET_MODELS = "nequix-oam", ("7net-l3i5", "7net-0")
RAW_SCALE = "mp-raw"  # PBE and PBE+U with the Materials Project's settings, before its corrections

Outcome = Entry | CalculationError


class Potential(Calculator):
    """The built-in networks give raw Materials Project energies, and get the MP2020 corrections."""

    name: ClassVar[str] = "potential"
    model_labelled: ClassVar[bool] = True

    model: str = Field(
        NEQUIX,
        description="nequix-oam; 7net-l3i5 or 7net-0, which need no download; or a function or class that "
        "returns an ASE calculator, as in mace.calculators:mace_mp",
    )
    relaxation: bool = Field(True, description="false: the energy of the structure as it is given")
    max_force: float = Field(0.02, gt=0, description="eV/Å on an atom, and eV/atom for the virial")
    max_steps: int = Field(200, gt=0, description="a relaxation that needs more has failed")
    arguments: dict[str, Any] = Field({}, description="for an ASE calculator: its keyword arguments")
    energy_scale: str | None = Field(
        None,
        description="for an ASE calculator: mp-raw (the MP2020 corrections get added), mp2020 (it includes "
        "them), or the name of another scale",
    )

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self._is_external:
            if not self.energy_scale:
                raise ValueError(
                    f"the ASE calculator {self.model} needs an energy_scale, such as {RAW_SCALE}"
                )
        elif self.model not in (NEQUIX, *SEVENNET_MODELS):
            names = ", ".join((NEQUIX, *SEVENNET_MODELS))
            raise ValueError(f"the model {self.model!r} is none of {names} or module:callable")
        elif self.arguments or self.energy_scale:
            raise ValueError(f"arguments and energy_scale are for an ASE calculator, not for {self.model}")
        return self

    @property
    def _is_external(self) -> bool:
        return ":" in self.model

    @property
    def scale(self) -> str:
        return MP2020 if self.energy_scale in (None, RAW_SCALE) else str(self.energy_scale)

    @property
    def elemental(self) -> dict[str, float]:
        """Energies of the elements, fitted so that formation energies match the Materials Project's."""
        if self.scale != MP2020:
            return {}
        return json.loads(ELEMENTAL_FILE.read_text())[NEQUIX if self._is_external else self.model]

    def identity(self) -> dict[str, Any]:
        return self.model_dump(
            mode="json", exclude=None if self._is_external else {"arguments", "energy_scale"}
        )

    def check(self, elements: Iterable[str]) -> None:
        """Also fetches the weights, or creates the ASE calculator."""
        if self._is_external:
            load_ase_calculator(self.model, self.arguments)
        elif unknown := sorted(set(elements) - {SYMBOLS[z] for z in load_weights(self.model).atomic_numbers}):
            raise InputError(f"the potential {self.model} does not cover {', '.join(unknown)}")

    def describe_known_error(self, composition: Mapping[str, float]) -> str | None:
        # In unusual compositions its raw energy lacks the cost of U, which MP2020 subtracts all the same.
        if self.model in SEVENNET_MODELS and get_hubbard_values(composition):
            return f"unreliable: {self.model} gives false stable compounds with a Hubbard correction"
        return None

    def calculate(self, crystal: Crystal, directory: Path) -> Entry:
        (outcome,) = self.relax([crystal])
        if isinstance(outcome, CalculationError):
            raise outcome
        return outcome

    def compute_single_points(self, crystals: Sequence[Crystal], device: str = "cpu") -> np.ndarray:
        """Return the uncorrected energies (n,) of n unrelaxed structures, in eV/atom."""
        return np.array([result.energy for result in self._run_model(crystals, 0, device)])

    def compute_forces(self, crystals: Sequence[Crystal], device: str = "cpu") -> list[np.ndarray]:
        """Return the forces (atoms, 3) in each structure, in eV/Å. The potential must cover the elements."""
        if self._is_external:
            calculator = load_ase_calculator(self.model, self.arguments)
            return [compute_forces_with_ase(calculator, crystal) for crystal in crystals]
        from dft.potentials.relaxation import compute_forces

        return compute_forces(load_weights(self.model), crystals, device)

    def relax(self, crystals: Sequence[Crystal], device: str = "cpu") -> list[Outcome]:
        """Relax cells and positions, in batches, each within its space group.

        Returns:
            For each crystal its entry, or the `CalculationError` that describes its failure. An entry's cell
            has the start's setting and atom order, and its `properties` hold its `space_group`.

        Raises:
            InputError: The potential lacks an element, or its weights are missing.
        """
        return self.relax_lowest([[crystal] for crystal in crystals], device)

    def relax_lowest(self, groups: Sequence[Sequence[Crystal]], device: str = "cpu") -> list[Outcome]:
        """As `relax`, with one outcome for each group of starts: the lowest entry, else the first error."""
        starts = [crystal for group in groups for crystal in group]
        results = iter(self._run_model(starts, self.max_steps if self.relaxation else 0, device))
        return [self._choose_outcome(list(islice(results, len(group)))) for group in groups]

    def _run_model(self, crystals: Sequence[Crystal], max_steps: int, device: str) -> list[Relaxation]:
        self.check(SYMBOLS[z] for z in {z for crystal in crystals for z in crystal.numbers.tolist()})
        if self._is_external:
            calculator = load_ase_calculator(self.model, self.arguments)
            return [relax_with_ase(calculator, crystal, self.max_force, max_steps) for crystal in crystals]
        from dft.potentials.relaxation import relax_crystals

        return relax_crystals(load_weights(self.model), crystals, self.max_force, max_steps, device)

    def _choose_outcome(self, results: list[Relaxation]) -> Outcome:
        failures = list(map(self._describe_failure, results))
        if all(failures):
            return CalculationError(failures[0])
        best = min(
            (r for r, failure in zip(results, failures, strict=True) if not failure), key=lambda r: r.energy
        )
        return Entry(
            id=best.crystal.formula,
            composition=best.crystal.composition,
            scale=self.scale,
            energy=best.energy,
            correction=compute_mp2020_correction(best.crystal)
            if self.energy_scale in (None, RAW_SCALE)
            else 0.0,
            crystal=best.crystal,
            source=self.name,
            model_labelled=True,
            properties={"space_group": find_relaxed_space_group(best.crystal)},
        )

    def _describe_failure(self, result: Relaxation) -> str | None:
        volume = result.crystal.volume_per_atom
        if (
            self.relaxation
            and np.isfinite(result.energy)
            and not USUAL_VOLUMES[0] < volume < USUAL_VOLUMES[1]
        ):
            return f"the cell relaxed to an implausible {volume:.1f} Å³/atom"
        return result.failure


@cache
def load_weights(model: str) -> NetworkWeights:
    """The weights of a built-in network. Raises `InputError` if they cannot be had."""
    if model == NEQUIX:
        from dft.potentials.nequix import fetch_nequix_file, read_nequix_weights

        return read_nequix_weights(fetch_nequix_file())
    from dft.potentials.sevennet import read_sevennet_weights

    return read_sevennet_weights(model)
