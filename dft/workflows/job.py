"""A request for a calculation, and the hash that deduplicates it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dft.calculators.calculator import Calculator
from dft.core.crystal import Crystal

HIGHEST_PRIORITY = 1e9  # a priority above that of any candidate
_STEPS_PER_UNIT = 1e5  # lengths in Å and coordinates that agree to five decimals are the same


@dataclass(frozen=True)
class Job:
    """A request to calculate one compound.

    Attributes:
        starts: Initial structures, the most likely first. The lowest relaxed energy is the result.
        priority: Jobs with a higher value run first.
        drop_above: DFT is skipped if the potential's formation energy exceeds this, in eV/atom.
        pre_relax: Whether the potential may relax the structures before DFT.
        relaxed_start: The potential's relaxed cell, from which DFT then starts. It is not part of the id.
        relaxed_e_form: The potential's formation energy of that cell, in eV/atom.
    """

    starts: Sequence[Crystal]
    priority: float = 0.0
    drop_above: float | None = None
    pre_relax: bool = True
    relaxed_start: Crystal | None = None
    relaxed_e_form: float | None = None

    def compute_id(self, method: str) -> str:
        """The calculation's id, for the digest `method` of a calculator."""
        digest = hashlib.sha256(method.encode())
        for start in sorted(set(map(_encode_crystal, self.starts))):
            digest.update(start)
        return digest.hexdigest()[:32]


def compute_method_digest(calculator: Calculator) -> str:
    """Return a digest that is equal for all calculators that would give the same result."""
    identity = json.dumps([calculator.name, calculator.identity()], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _encode_crystal(crystal: Crystal) -> bytes:
    values = np.concatenate([crystal.lattice.ravel(), crystal.numbers, crystal.frac_coords.ravel()])
    return np.rint(values * _STEPS_PER_UNIT).astype("<i8").tobytes()


def create_competitor_job(crystal: Crystal) -> Job:
    """Create the job of a competing phase. It runs first, because hull distances depend on it."""
    return Job([_reduce_cell(crystal)], priority=HIGHEST_PRIORITY, pre_relax=False)


def _reduce_cell(crystal: Crystal) -> Crystal:
    """Symmetrise and Minkowski-reduce the cell: broken symmetry and skewed cells make DFT slower."""
    cell = crystal.to_primitive(0.01)
    reduced = cell.to_reduced()
    return cell if np.linalg.norm(reduced.lattice) > 0.99 * np.linalg.norm(cell.lattice) else reduced
