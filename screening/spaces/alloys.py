"""The space of one binary alloy: its superstructures on some lattices, at the volumes of Vegard's law."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, get_atomic_number, write_formula
from dft.core.errors import InputError
from screening.spaces.alloy_enumeration import enumerate_superstructures
from training.alloys.lattices import LATTICES, Ordering, get_lattice
from training.alloys.vegard import get_element_volume

# The DFT-10B set of Nyshadham et al., npj Comput. Mater. 5, 51 (2019).
TEN_ALLOYS = ("AgCu", "AlFe", "AlMg", "AlNi", "AlTi", "CoNi", "CuFe", "CuNi", "FeV", "NbNi")


def parse_alloy(alloy: str) -> tuple[str, str]:
    """The elements of `CuPt`, `Pt-Cu` or `Cu,Pt`, in alphabetical order."""
    match = re.fullmatch(r"\s*([A-Z][a-z]?)[\s,–-]*([A-Z][a-z]?)\s*", alloy)
    if not match or match[1] == match[2]:
        raise InputError(f"{alloy!r} is not a binary alloy: name two elements, as in CuPt")
    first, second = sorted(match.groups())
    get_atomic_number(first), get_atomic_number(second)
    return first, second


class AlloySpace:
    """All symmetrically distinct orderings of two elements, the pure elements included.

    They are numbered lattice by lattice, smallest cells first.

    Args:
        alloy: Two element symbols, such as `CuPt`.
        lattices: Any of `fcc`, `bcc` and `hcp`.
        max_atoms: The maximum number of atoms per cell, at most 16.
        volumes: Elemental volumes for Vegard's law, in Å³/atom. Default: the measured ones.

    Raises:
        InputError: An argument is invalid, or an element has no known volume.
    """

    def __init__(
        self,
        alloy: str,
        lattices: Iterable[str] = tuple(LATTICES),
        max_atoms: int = 8,
        volumes: Mapping[str, float] | None = None,
    ) -> None:
        self.elements = parse_alloy(alloy)
        self.name = "".join(self.elements)
        self.lattices = sorted(
            {get_lattice(name.strip()).name for name in lattices}, key=list(LATTICES).index
        )
        if not self.lattices:
            raise InputError(f"name at least one lattice: {', '.join(LATTICES)}")
        self.max_atoms = max_atoms
        self.volumes = {symbol: get_element_volume(symbol, volumes or {}) for symbol in self.elements}

        numbers = np.array([NUMBERS[symbol] for symbol in self.elements])
        self.orderings: list[Ordering] = []
        counts = []
        for lattice in map(get_lattice, self.lattices):
            for supercell, labels in enumerate_superstructures(lattice, max_atoms):
                atoms = np.stack([(labels == label).sum(axis=1) for label in (0, 1)], axis=1)
                cell_volumes = (atoms / labels.shape[1] @ np.cbrt(list(self.volumes.values()))) ** 3
                for row, volume in zip(numbers[labels], cell_volumes.tolist(), strict=True):
                    self.orderings.append(Ordering(supercell, row, lattice.compute_spacing(volume)))
                counts.append(atoms)
        self.amounts = np.concatenate(counts)  # (size, 2) atoms of each element
        self.n_atoms = self.amounts.sum(axis=1)
        self.size = len(self.orderings)
        self.lattice_names = np.array([ordering.supercell.lattice.name for ordering in self.orderings])
        self.label = f"{self.name}-{'+'.join(self.lattices)}-{max_atoms}"

    def formula(self, index: int) -> str:
        atoms = zip(self.elements, self.amounts[index].tolist(), strict=True)
        return write_formula({symbol: amount for symbol, amount in atoms if amount})

    def crystal(self, index: int) -> Crystal:
        """Return the unrelaxed structure number `index`, from 0 to `size` − 1."""
        return self.orderings[index].crystal()

    def describe_structure(self, index: int) -> dict[str, Any]:
        return {
            "index": index,
            "formula": self.formula(index),
            "lattice": str(self.lattice_names[index]),
            "n_atoms": int(self.n_atoms[index]),
        }

    def to_rows(self) -> list[dict[str, Any]]:
        """Rows of a structure table. There `lattice` is the cell, so fcc, bcc or hcp is `parent_lattice`."""
        rows = map(self.describe_structure, range(self.size))
        return [
            row | {"parent_lattice": row["lattice"]} | self.crystal(row["index"]).to_row() for row in rows
        ]

    def count_structures(self) -> list[dict[str, Any]]:
        """Count the structures by cell size and lattice, with totals."""
        sizes = {size: self.n_atoms == size for size in np.unique(self.n_atoms).tolist()} | {
            "all": self.n_atoms > 0
        }
        return [
            {"n_atoms": size}
            | {name: int((mask & (self.lattice_names == name)).sum()) for name in self.lattices}
            | {"total": int(mask.sum())}
            for size, mask in sizes.items()
        ]
