"""The convex hull of formation energies on one scale."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, vstack

from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.entry import MP2020, Entry
from dft.core.errors import InputError
from dft.hull import simplex
from dft.hull.formulas import Formula, compute_atom_fractions, convert_formulas
from dft.hull.index import PhaseIndex, index_phases


@dataclass(frozen=True, eq=False, repr=False)
class Hull:
    """An immutable set of phases, stable or not, and their convex hull.

    Attributes:
        formulas: The formula of each phase.
        fractions: (phases, 119) atom fractions, with a column for each atomic number.
        e_form: (phases,) formation energies in eV/atom.
        scale: The energy scale, such as `mp2020`.
        gap_fillers: The indices of the phases whose energy comes from a similar scale.
        ids: The ids of the first phases, such as mp-1960. A phase without one has None.
    """

    formulas: list[str]
    fractions: csr_array
    e_form: np.ndarray
    scale: str
    gap_fillers: frozenset[int] = frozenset()
    ids: list[str | None] = field(default_factory=list)

    @classmethod
    def from_formulas(cls, formulas: Iterable[Formula], e_form: ArrayLike, scale: str = MP2020) -> Hull:
        """Build a hull from formation energies.

        Args:
            formulas: Formulas as text or as pymatgen `Composition` objects.
            e_form: (formulas,) formation energies in eV/atom.
            scale: The energy scale of `e_form`.

        Returns:
            The hull. If no phase is a pure element, every element is added at 0 eV/atom.

        Raises:
            InputError: A formula is invalid, or `e_form` has another shape or is not finite.
        """
        hull = cls(*_validate_phases(formulas, e_form), scale)
        if hull.elements or not len(hull):
            return hull._add_ground_states()
        symbols = [SYMBOLS[number] for number in np.unique(hull.fractions.indices)]
        return hull.add(symbols, np.zeros(len(symbols)), scale)

    @classmethod
    def from_entries(cls, entries: Iterable[Entry]) -> Hull:
        """Build a hull from entries.

        Args:
            entries: Entries on one scale. Total energies are taken relative to the lowest entry of each
                pure element.

        Raises:
            InputError: The scales differ, or an element has no pure entry.
        """
        entries = list(entries)
        scales = {entry.scale + " (model-labelled)" * entry.model_labelled for entry in entries}
        if len(scales) != 1:
            raise InputError(f"a hull needs entries on one energy scale, not on {sorted(scales)}")
        elemental = find_elemental_energies(entries)
        needed = {symbol for entry in entries if entry.energy is not None for symbol in entry.composition}
        if missing := sorted(needed - elemental.keys()):
            raise InputError(f"no entry for pure {', '.join(missing)}, so formation energies are unknown")
        e_form = [entry.compute_formation_energy(elemental) for entry in entries]
        return cls.from_formulas([entry.formula for entry in entries], e_form, entries[0].scale)

    def add(self, formulas: Iterable[Formula], e_form: ArrayLike, scale: str) -> Hull:
        """Return a new hull with further phases.

        Args:
            formulas: Formulas as text or as pymatgen `Composition` objects.
            e_form: (formulas,) formation energies in eV/atom.
            scale: The energy scale of `e_form`, which must equal the hull's.

        Raises:
            InputError: `scale` differs, a formula is invalid, or `e_form` has another shape or is not finite.
        """
        if scale != self.scale:
            raise InputError(f"energies on the scale {scale!r} cannot join a hull on {self.scale!r}")
        names, fractions, energies = _validate_phases(formulas, e_form)
        fractions = vstack([self.fractions, fractions], format="csr")
        energies = np.append(self.e_form, energies)
        hull = Hull(self.formulas + names, fractions, energies, scale, self.gap_fillers, self.ids)
        return hull._add_ground_states()

    def __len__(self) -> int:
        return len(self.formulas)

    def __repr__(self) -> str:
        return f"Hull({len(self):,} phases, {len(self.elements)} elements, {self.scale}, {self.version})"

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Hull, tuple(getattr(self, each.name) for each in fields(self))  # without the indexes

    @cached_property
    def elements(self) -> tuple[str, ...]:
        """The elements that have a pure phase: only their compounds get a hull energy."""
        return tuple(SYMBOLS[number] for number in np.flatnonzero(self._lowest_pure < np.inf))

    @cached_property
    def version(self) -> str:
        """A digest of the scale and the set of phases, whatever their order or spelling."""
        phases = np.unique(hash_compositions(self.fractions) + _mix_bits(np.rint(self.e_form * 1e9) * 128))
        return hashlib.sha256(self.scale.encode() + phases.astype("<u8").tobytes()).hexdigest()[:16]

    def energy(self, numbers: ArrayLike, amounts: ArrayLike) -> np.ndarray:
        """Compute the hull's formation energy at each composition.

        Args:
            numbers: (n, k) atomic numbers in any order, with repeats allowed and 0 as padding. Consecutive
                rows with the same elements are faster.
            amounts: (k,) or (n, k) atom counts.

        Returns:
            (n,) energies in eV/atom; NaN where an element has no reference.

        Raises:
            InputError: The shapes differ, an atomic number is out of range, or an amount is negative.
        """
        numbers, amounts = np.asarray(numbers), np.array(amounts, float, ndmin=2, copy=None)
        if numbers.ndim != 2 or amounts.shape not in (numbers.shape, (1, numbers.shape[1])):
            raise InputError(f"numbers must be (n, k) and amounts (k,) or (n, k), not {numbers.shape}")
        if numbers.min(initial=0) < 0 or numbers.max(initial=0) >= len(SYMBOLS):
            raise InputError(f"atomic numbers run from 1 to {len(SYMBOLS) - 1}")
        if not 0 <= amounts.min(initial=0) <= amounts.max(initial=0) < np.inf:
            raise InputError("amounts must be finite and not negative")
        energies = np.empty(len(numbers))
        work = simplex.create_workspace(self._pruned, numbers.shape[1])
        # One type for each argument, so that the kernel compiles once.
        numbers, amounts = np.require(numbers, np.uint8, ("C", "W")), np.require(amounts, float, ("C", "W"))
        simplex.compute_hull_energies(self._pruned, work, numbers, amounts, energies)
        return energies

    def e_above_hull(self, formulas: Iterable[Formula], e_form: ArrayLike) -> np.ndarray:
        """Compute the signed hull distances of `distances`, without the decompositions.

        Args:
            formulas: Formulas as text or as pymatgen `Composition` objects.
            e_form: (formulas,) formation energies in eV/atom.

        Returns:
            (formulas,) distances in eV/atom; NaN where an element has no reference.

        Raises:
            InputError: A formula is invalid, or `e_form` has another shape or is not finite.
        """
        return self._decompose_rows(*_validate_phases(formulas, e_form)[1:])[0]

    def distances(
        self, formulas: Iterable[Formula], e_form: ArrayLike, *, with_ids: bool = False
    ) -> list[dict[str, Any]]:
        """Compute the signed hull distance and the decomposition of each compound.

        A compound is measured against the hull without its own phase, the one with its composition and
        energy, so a stable compound has a negative distance.

        Args:
            formulas: Formulas as text or as pymatgen `Composition` objects.
            e_form: (formulas,) formation energies in eV/atom.
            with_ids: Add the key `decomposition_ids`: by formula, the id of each phase that has one.

        Returns:
            One row for each formula, with the keys `formula`, `e_form`, `e_above_hull` (eV/atom),
            `decomposition` (the atom fraction of each phase) and `note`. If an element has no reference,
            `e_above_hull` is None and `note` names the element.

        Raises:
            InputError: A formula is invalid, or `e_form` has another shape or is not finite.
        """
        names, fractions, energies = _validate_phases(formulas, e_form)
        distances, corners, shares = (part.tolist() for part in self._decompose_rows(fractions, energies))
        offsets, known = fractions.indptr.tolist(), {NUMBERS[symbol] for symbol in self.elements}
        rows = []
        for i, (formula, energy, distance) in enumerate(
            zip(names, energies.tolist(), distances, strict=True)
        ):
            parts = [j for j in range(offsets[i], offsets[i + 1]) if shares[j] > 1e-9]
            parts.sort(key=shares.__getitem__, reverse=True)
            note = None
            if not parts:
                missing = (
                    SYMBOLS[z] for z in fractions.indices[offsets[i] : offsets[i + 1]] if z not in known
                )
                distance, note = None, f"no reference for {', '.join(missing)}"
            elif filler_formulas := [
                self.formulas[corners[j]] for j in parts if corners[j] in self.gap_fillers
            ]:
                note = f"rests on a gap filler from another scale: {', '.join(filler_formulas)}"
            decomposition = {self.formulas[corners[j]]: shares[j] for j in parts}
            rows.append(
                {
                    "formula": formula,
                    "e_form": energy,
                    "e_above_hull": distance,
                    "decomposition": decomposition,
                    "note": note,
                }
            )
            if with_ids:
                phases = (corners[j] for j in parts if corners[j] < len(self.ids))
                rows[-1]["decomposition_ids"] = {self.formulas[p]: self.ids[p] for p in phases if self.ids[p]}
        return rows

    def find_stable_phases(self, elements: Iterable[str]) -> list[int]:
        """Return the indices of the phases on the hull that contain no elements other than `elements`."""
        outside = np.ones(len(SYMBOLS))
        outside[[NUMBERS[symbol] for symbol in elements]] = 0
        inside = np.flatnonzero(self.fractions @ outside == 0)
        distances = self._decompose_rows(self.fractions[inside], self.e_form[inside])[0]
        return inside[distances <= simplex.SAME_ENERGY].tolist()

    @cached_property
    def _lowest_pure(self) -> np.ndarray:
        """By atomic number: the lowest formation energy of the pure element, or infinity."""
        lowest, pure = np.full(len(SYMBOLS), np.inf), np.diff(self.fractions.indptr) == 1
        np.minimum.at(lowest, self.fractions.indices[self.fractions.indptr[:-1][pure]], self.e_form[pure])
        return lowest

    def _add_ground_states(self) -> Hull:
        """An element listed only above zero lacks its ground state, which by definition lies at zero."""
        missing_elements = (self._lowest_pure > simplex.SAME_ENERGY) & (self._lowest_pure < np.inf)
        symbols = [SYMBOLS[number] for number in np.flatnonzero(missing_elements)]
        return self.add(symbols, np.zeros(len(symbols)), self.scale) if symbols else self

    @cached_property
    def _index(self) -> PhaseIndex:
        return index_phases(self.fractions, self.e_form)

    @cached_property
    def _pruned(self) -> PhaseIndex:
        pruned = PhaseIndex._make(array.copy() for array in self._index)
        simplex.drop_unstable(pruned, simplex.create_workspace(pruned, pruned.spans[:, 3].max()))
        return pruned

    def _decompose_rows(self, fractions: csr_array, e_form: np.ndarray) -> tuple[np.ndarray, ...]:
        offsets, numbers = fractions.indptr.astype(np.int64), fractions.indices.astype(np.uint8)
        # Rows of one system share their phases, and those of similar systems find them in the cache.
        order = np.argsort(np.add.reduceat(np.exp2(-0.4 * fractions.indices), offsets[:-1]))
        rows = (order, offsets, numbers, fractions.data, e_form)
        outputs = np.empty(len(e_form)), np.zeros(fractions.nnz, np.int32), np.zeros(fractions.nnz)
        work = simplex.create_workspace(self._index, np.diff(fractions.indptr).max(initial=0))
        simplex.decompose_rows(self._index, self._pruned, work, rows, *outputs)
        return outputs


def find_elemental_energies(entries: Iterable[Entry]) -> dict[str, float]:
    """Return the lowest corrected total energy (eV/atom) of each pure element among entries of one scale."""
    lowest: dict[str, float] = {}
    for entry in entries:
        if len(entry.composition) == 1 and entry.energy is not None:
            (symbol,) = entry.composition
            lowest[symbol] = min(lowest.get(symbol, np.inf), entry.energy + entry.correction)
    return lowest


def _validate_phases(
    formulas: Iterable[Formula], e_form: ArrayLike
) -> tuple[list[str], csr_array, np.ndarray]:
    names, energies = convert_formulas(formulas), np.array(e_form, dtype=float)
    if energies.shape != (len(names),):
        raise InputError(f"{len(names)} formulas, but energies of the shape {energies.shape}")
    for row in np.flatnonzero(~np.isfinite(energies)):
        raise InputError(f"row {row + 1}: the energy of {names[row]} is {energies[row]}, not a finite number")
    return names, compute_atom_fractions(names), energies


def hash_compositions(fractions: csr_array) -> np.ndarray:
    """Return a 64-bit key for each row of (n, 119) atom fractions. Equal compositions have equal keys."""
    parts = _mix_bits(np.rint(fractions.data * 1e9) * 128 + fractions.indices)
    return np.add.reduceat(parts, fractions.indptr[:-1])


def _mix_bits(integers: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: sums of its outputs tell sets apart."""
    bits = integers.astype(np.int64).view(np.uint64)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)
