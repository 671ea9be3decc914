"""A periodic structure as three arrays: the form in which structures move through hullscan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dft.core.elements import count_atoms, write_formula
from dft.core.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import IStructure, Structure


@dataclass(frozen=True, eq=False)
class Crystal:
    lattice: np.ndarray  # (3, 3) Å, one cell vector a row
    numbers: np.ndarray  # (atoms,) atomic numbers
    frac_coords: np.ndarray  # (atoms, 3)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def composition(self) -> dict[str, float]:
        return count_atoms(self.numbers.tolist())

    @property
    def formula(self) -> str:
        return write_formula(self.composition)

    @property
    def element_labels(self) -> tuple[int, ...]:
        """For each atom, the index of the first atom of its element. Decorations of one cell share these."""
        numbers = self.numbers.tolist()
        return tuple(map(numbers.index, numbers))

    @property
    def volume_per_atom(self) -> float:
        return abs(float(np.linalg.det(self.lattice))) / len(self)

    def to_primitive(self, symprec: float = 0.01) -> Crystal:
        """The smallest cell, made exactly symmetric. `symprec` is in Å."""
        import spglib

        cell: Any = (self.lattice, self.frac_coords, self.numbers)
        found = spglib.standardize_cell(cell, to_primitive=True, symprec=symprec)
        return (
            Crystal(np.array(found[0]), np.array(found[2], np.int64), np.array(found[1])) if found else self
        )

    def to_reduced(self) -> Crystal:
        """The same crystal with the shortest cell vectors (Minkowski's reduction)."""
        from ase.geometry import minkowski_reduce

        change = minkowski_reduce(self.lattice)[1]
        return Crystal(change @ self.lattice, self.numbers, self.frac_coords @ np.linalg.inv(change))

    def to_right_handed(self) -> Crystal:
        """The same atoms in a cell with a positive determinant, which VASP requires and CIF assumes."""
        if np.linalg.det(self.lattice) > 0:
            return self
        return Crystal(-self.lattice, self.numbers, -self.frac_coords % 1)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Crystal:
        """From the flat `lattice`, `numbers` and `frac_coords` of a table row or a stored document."""
        return cls(
            np.asarray(row["lattice"], dtype=float).reshape(3, 3),
            np.asarray(row["numbers"], dtype=np.int64),
            np.asarray(row["frac_coords"], dtype=float).reshape(-1, 3),
        )

    def to_row(self) -> dict[str, list[Any]]:
        return {name: array.ravel().tolist() for name, array in vars(self).items()}

    @classmethod
    def from_pymatgen(cls, structure: IStructure) -> Crystal:
        if not structure.is_ordered:
            raise InputError(f"{structure.formula} is disordered: each site must hold one whole atom")
        return cls(structure.lattice.matrix.copy(), np.array(structure.atomic_numbers), structure.frac_coords)

    def to_pymatgen(self) -> Structure:
        from pymatgen.core import Structure

        return Structure(self.lattice, self.numbers.tolist(), self.frac_coords)

    @classmethod
    def from_ase(cls, atoms: Atoms) -> Crystal:
        return cls(np.array(atoms.cell), atoms.numbers.copy(), atoms.get_scaled_positions(wrap=False))

    @classmethod
    def from_any(cls, structure: Crystal | IStructure | Atoms) -> Crystal:
        """From a pymatgen `Structure`, periodic ASE `Atoms` or a `Crystal`; else raises `InputError`."""
        if isinstance(structure, Crystal):
            return structure
        given: Any = structure  # told apart by attributes, since importing either library takes a second
        if hasattr(given, "lattice"):
            return cls.from_pymatgen(given)
        if hasattr(given, "get_scaled_positions") and given.pbc.all() and given.cell.rank == 3:
            return cls.from_ase(given)
        raise InputError(f"expected a structure that is periodic in three directions, not {given!r:.80}")

    def to_ase(self) -> Atoms:
        from ase import Atoms

        return Atoms(self.numbers, scaled_positions=self.frac_coords, cell=self.lattice, pbc=True)
