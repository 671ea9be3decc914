"""A prototype: a cell whose atoms are grouped into sites, each of which takes one element."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import spglib

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import InputError
from screening.spaces.radii import COVALENT_RADII

MAX_SITES = 8
MAX_ATOMS = 200
TOLERANCE = 1e-2  # Å: positions closer than this are the same

spglib.error.OLD_ERROR_HANDLING = False  # raise errors; the old way warns on every call


@dataclass(frozen=True, eq=False)
class Prototype:
    """A cell whose atoms are grouped into sites, each of which takes one element."""

    name: str
    sites: tuple[str, ...]
    example: tuple[str, ...]  # the element on each site in a known compound
    labels: np.ndarray  # (atoms,) the site of each atom
    frac_coords: np.ndarray  # (atoms, 3) in the primitive cell
    conventional: np.ndarray  # (3, 3) Å, the cell whose c/a a variant sets
    centring: np.ndarray  # (3, 3) primitive vectors in units of the conventional ones
    variants: tuple[float, ...]

    @cached_property
    def amounts(self) -> np.ndarray:
        """(sites,) atoms in a formula unit."""
        counts = np.bincount(self.labels)
        return counts // np.gcd.reduce(counts)

    @property
    def legend(self) -> str:
        """The sites with the example's elements, as in `A (Na), B (Cl)`."""
        return ", ".join(f"{site} ({symbol})" for site, symbol in zip(self.sites, self.example, strict=True))

    def to_document(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Prototype:
        tuples: dict[str, Any] = {name: tuple(document[name]) for name in ("sites", "example", "variants")}
        arrays: dict[str, Any] = {
            name: np.array(document[name]) for name in ("labels", "frac_coords", "conventional", "centring")
        }
        return cls(document["name"], **tuples, **arrays)

    def cell(self, c_over_a: float) -> Crystal:
        """Return the primitive cell at `c_over_a` and the example's volume. Its `numbers` are site labels."""
        stretch = c_over_a / _compute_c_over_a(self.conventional)
        lattice = self.conventional * np.array([[1], [1], [stretch]]) / np.cbrt(stretch)
        return Crystal(self.centring @ lattice, self.labels, self.frac_coords)

    def measure_c_over_a(self, crystal: Crystal) -> float:
        """Measure the conventional cell's c/a, for a crystal in the setting of the primitive one."""
        return float(self.measure_ratios(crystal.lattice))

    def measure_ratios(self, lattices: np.ndarray) -> np.ndarray:
        """As `measure_c_over_a`, for (…, 3, 3) lattices."""
        lengths = np.linalg.norm(np.linalg.solve(self.centring, lattices), axis=-1)
        return lengths[..., 2] / lengths[..., 0]

    def decorate(self, numbers: np.ndarray, c_over_a: float) -> Crystal:
        """Put elements on the sites.

        Args:
            numbers: (sites,) atomic numbers.
            c_over_a: The ratio of the conventional cell.

        Returns:
            The primitive cell, with a volume estimated from covalent radii.
        """
        (scale,) = self._estimate_scales(numbers[None])
        return Crystal(self.cell(c_over_a).lattice * scale, numbers[self.labels], self.frac_coords)

    def build_start_structures(self, numbers: np.ndarray) -> list[list[Crystal]]:
        """Build the cells that calculations start from: those nearest c/a = 1 on either side, or else all.

        They do not depend on the model, so that campaigns which ask for one compound share its calculation.

        Args:
            numbers: (n, sites) atomic numbers.

        Returns:
            For each of the n compounds, its cells as `decorate` returns them.
        """
        below, above = [r for r in self.variants if r < 1], [r for r in self.variants if r >= 1]
        ratios = (max(below), min(above)) if below and above else self.variants
        lattices = self._estimate_scales(numbers)[:, None, None, None] * [
            self.cell(r).lattice for r in ratios
        ]
        return [
            [Crystal(lattice, atoms, self.frac_coords) for lattice in variants]
            for variants, atoms in zip(lattices, numbers[:, self.labels], strict=True)
        ]

    def _estimate_scales(self, numbers: np.ndarray) -> np.ndarray:
        """(n,) factors on the example's cell lengths, for (n, sites) atomic numbers."""
        radii = COVALENT_RADII[numbers]
        # Spheres a little smaller than the covalent ones just touch, as they do in most known crystals.
        return 0.95 * ((radii[:, :, None] + radii[:, None]) / self._contacts).max(axis=(1, 2))

    @cached_property
    def _contacts(self) -> np.ndarray:
        """(sites, sites) Å, the shortest distance between atoms of two sites."""
        offsets = _compute_separations(self.frac_coords, self.frac_coords)[:, :, None]
        images = np.array(list(product((-1, 0, 1), repeat=3)))
        distances = np.linalg.norm((offsets + images) @ self.centring @ self.conventional, axis=-1)
        contacts = np.full((len(self.sites),) * 2, np.inf)
        nearest = np.where(distances > 0, distances, np.inf).min(axis=-1)
        np.minimum.at(contacts, (self.labels[:, None], self.labels), nearest)
        return contacts

    def find_symmetries(self) -> np.ndarray:
        """Find the symmetry operations that all variants have when their atoms are indistinguishable.

        Returns:
            (operations, atoms): the site that each operation maps each atom to.
        """
        shared: set[tuple[int, ...]] | None = None
        for cell in map(self.cell, self.variants):
            unlabelled = (cell.lattice, cell.frac_coords, [1] * len(cell))
            symmetry = spglib.get_symmetry(unlabelled, symprec=TOLERANCE)  # type: ignore[arg-type]
            assert symmetry is not None
            mappings = set()
            for rotation, translation in zip(symmetry["rotations"], symmetry["translations"], strict=True):
                offsets = _compute_separations(cell.frac_coords @ rotation.T + translation, cell.frac_coords)
                mappings.add(tuple(self.labels[np.square(offsets).sum(axis=-1).argmin(axis=1)].tolist()))
            shared = mappings if shared is None else shared & mappings
        return np.array(sorted(shared or ()))


def read_prototype(path: Path) -> Prototype:
    """Read a prototype from a structure file.

    Args:
        path: A CIF, POSCAR or extended XYZ file. Its elements become the sites A, B, C, …: by ascending
            electronegativity for a CIF, and otherwise in the file's order.

    Raises:
        InputError: The file is unreadable, holds several structures, or exceeds `MAX_SITES` or `MAX_ATOMS`.
    """
    from dft.io.structures import read_crystals

    crystal, *others = read_crystals(path)
    if others:
        raise InputError(f"{path}: a prototype is one structure, and this file has {len(others) + 1}")
    return build_prototype(path, crystal)


def build_prototype(path: Path, crystal: Crystal) -> Prototype:
    """Build the prototype of `read_prototype` from `crystal`, the structure in the file `path`."""
    example = tuple(crystal.composition)
    if len(example) > MAX_SITES or len(crystal) > MAX_ATOMS:
        raise InputError(f"{path}: a prototype has at most {MAX_SITES} elements and {MAX_ATOMS} atoms")
    site_of = {NUMBERS[symbol]: site for site, symbol in enumerate(example)}
    cell: Any = (crystal.lattice, crystal.frac_coords, [site_of[number] for number in crystal.numbers])
    try:
        primitive = spglib.standardize_cell(cell, to_primitive=True, no_idealize=True, symprec=TOLERANCE)
    except spglib.SpglibError as error:
        raise InputError(f"{path}: {error}") from None
    assert primitive is not None
    lattice, frac_coords, labels = map(np.array, primitive if len(primitive[2]) < len(crystal) else cell)
    order = np.argsort(labels, kind="stable")
    return Prototype(
        name=path.name,
        sites=tuple(ascii_uppercase[: len(example)]),
        example=example,
        labels=labels[order].astype(np.int64),
        frac_coords=frac_coords[order],
        conventional=crystal.lattice,
        centring=lattice @ np.linalg.inv(crystal.lattice),
        variants=(_compute_c_over_a(crystal.lattice),),
    )


def _compute_c_over_a(lattice: np.ndarray) -> float:
    return float(np.linalg.norm(lattice[2]) / np.linalg.norm(lattice[0]))


def _compute_separations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second, 3) fractional differences, wrapped into [−½, ½]."""
    difference = first[:, None] - second
    return difference - difference.round()
