"""Any other potential, as an ASE calculator: one crystal after another."""

import json
import math
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.potentials.outcome import NOT_CONVERGED, Relaxation

_lock = threading.Lock()  # an ASE calculator holds the state of its last crystal


def load_ase_calculator(factory: str, arguments: Mapping[str, Any]) -> Any:
    """Call `factory`, a name such as `module:function`, once a process. Raises `InputError` if that fails."""
    with _lock:
        return _create_calculator(factory, json.dumps(arguments, sort_keys=True))


@cache
def _create_calculator(factory: str, arguments: str) -> Any:
    try:
        calculator = resolve_name(factory)(**json.loads(arguments))
    except Exception as error:
        raise InputError(f"cannot create the ASE calculator {factory}: {_describe_error(error)}") from error
    if "stress" not in getattr(calculator, "implemented_properties", ()):
        raise InputError(f"{factory} does not return an ASE calculator that computes the stress")
    return calculator


def relax_with_ase(calculator: Any, crystal: Crystal, max_force: float, max_steps: int) -> Relaxation:
    """Relax the cell and the positions within the start's space group. With 0 steps, only the energy."""
    from ase.constraints import FixSymmetry
    from ase.filters import FrechetCellFilter
    from ase.optimize import BFGS

    atoms, converged = crystal.to_ase(), True
    atoms.calc = calculator
    with _lock, warnings.catch_warnings(action="ignore"):  # scipy's logm reports errors of 1e-13
        try:
            if max_steps:
                atoms.set_constraint(FixSymmetry(atoms, symprec=1e-3))
                optimiser = BFGS(FrechetCellFilter(atoms), logfile=None, maxstep=0.15)
                converged = optimiser.run(fmax=max_force, steps=max_steps)
            energy = float(atoms.get_potential_energy()) / len(atoms)
        except Exception as error:  # for instance an element that it lacks
            return Relaxation(crystal, math.nan, f"the ASE calculator failed: {_describe_error(error)}")
    is_valid = converged and math.isfinite(energy)
    return Relaxation(Crystal.from_ase(atoms), energy, None if is_valid else NOT_CONVERGED)


def compute_forces_with_ase(calculator: Any, crystal: Crystal) -> np.ndarray:
    """(atoms, 3) in eV/Å."""
    with _lock:
        return calculator.get_forces(crystal.to_ase())


def _describe_error(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
