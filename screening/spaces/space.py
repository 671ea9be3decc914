"""A space: every allowed way to put elements on a prototype, each known by its index."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS, SYMBOLS, count_atoms, write_formula
from dft.core.errors import InputError
from screening.spaces.catalogue import find_prototype
from screening.spaces.neutrality import NeutralSubset, NoNeutralCompoundError, OxidationStates
from screening.spaces.numbering import Block, Choices, Numbering
from screening.spaces.prototype import Prototype
from screening.spaces.settings import SpaceSettings
from screening.spaces.size import check_estimated_size, check_size


class PrototypeSpace:
    """The compounds of a space, numbered from 0 to `size` − 1. Create one with `build_space`.

    Symmetry-equivalent decorations share an index, and the indices of one composition are adjacent.

    Args:
        prototype: The cell and its sites.
        numbering: Its decorations.
        oxidation_states: None keeps every decoration. A mapping, even an empty one, keeps the charge-neutral
            ones, and overrides the default states of its elements.
    """

    def __init__(
        self, prototype: Prototype, numbering: Numbering, oxidation_states: OxidationStates | None = None
    ) -> None:
        self.prototype, self.name, self.sites = prototype, prototype.name, prototype.sites
        self.amounts, self.variants = prototype.amounts, prototype.variants
        used = np.unique(np.concatenate([family for block in numbering.blocks for family, _ in block.draws]))
        self.atomic_numbers, self.elements = used, tuple(SYMBOLS[number] for number in used)
        self._numbering = numbering
        self._neutral = (
            None
            if oxidation_states is None
            else NeutralSubset(numbering, used, self.amounts, oxidation_states)
        )
        self.size = (self._neutral or numbering).size

    @cached_property
    def cells(self) -> list[Crystal]:
        """One cell a variant, whose `numbers` are site labels."""
        return [self.prototype.cell(ratio) for ratio in self.variants]

    @cached_property
    def digest(self) -> str:
        """Equal for spaces in which every index means the same structures."""
        cells = [[np.round(array, 6).tolist() for array in vars(cell).values()] for cell in self.cells]
        blocks = [
            (block.patterns.tolist(), [(family.tolist(), count) for family, count in block.draws])
            for block in self._numbering.blocks
        ]
        identity = repr((self.sites, cells, blocks, self.size)).encode() + self._hash_neutral_subset()
        return hashlib.sha256(identity).hexdigest()[:16]

    def _hash_neutral_subset(self) -> bytes:
        return self._neutral.compute_digest() if self._neutral else b""

    def numbers(self, indices: ArrayLike) -> np.ndarray:
        """Return the elements of compounds.

        Args:
            indices: (n,) indices, or one index.

        Returns:
            (n, sites) atomic numbers.

        Raises:
            IndexError: An index is outside the space.
        """
        requested = np.asarray(indices, dtype=np.int64).reshape(-1)
        if requested.size and not 0 <= requested.min() <= requested.max() < self.size:
            raise IndexError(f"the space has indices from 0 to {self.size - 1}")
        return self._numbering.numbers(
            self._neutral.expand_indices(requested) if self._neutral else requested
        )

    def index(self, numbers: ArrayLike) -> np.ndarray:
        """Return the indices of compounds, or of their symmetry equivalents.

        Args:
            numbers: (n, sites) or (sites,) atomic numbers.

        Returns:
            (n,) indices; −1 for a compound outside the space.
        """
        indices = self._numbering.index(np.asarray(numbers, dtype=np.int64).reshape(-1, len(self.sites)))
        return self._neutral.contract_indices(indices) if self._neutral else indices

    def iterate_spans(self, start: int, stop: int) -> Iterator[tuple[Block, np.ndarray, slice | np.ndarray]]:
        """Yield a range in packed form: its candidates are `systems[:, block.patterns]`, flat, at `part`."""
        if self._neutral is None:
            yield from self._numbering.iterate_spans(start, stop)
            return
        start, last = self._neutral.expand_indices(np.array([start, stop - 1])).tolist()
        for block, systems, part in self._numbering.iterate_spans(start, last + 1):
            end = start + part.stop - part.start
            yield block, systems, part.start + np.flatnonzero(self._neutral.get_mask(start, end))
            start = end

    def formula(self, index: int) -> str:
        """Return the reduced formula of the compound `index`, in site order."""
        return write_formula(count_atoms(np.repeat(self.numbers(index)[0], self.amounts).tolist()))

    def crystal(self, index: int, variant: int = 0) -> Crystal:
        """Return the compound `index` at c/a = `variants[variant]`, with a volume from covalent radii."""
        return self.prototype.decorate(self.numbers(index)[0], self.variants[variant])

    def build_start_structures(self, index: int) -> list[Crystal]:
        """Build the cells that a calculation starts from: see `Prototype.build_start_structures`."""
        return self.prototype.build_start_structures(self.numbers(index))[0]


def build_space(settings: SpaceSettings) -> PrototypeSpace:
    """Build the space that `settings` describe.

    Args:
        settings: The prototype, the elements of its sites and the constraints.

    Returns:
        A space with at least one compound.

    Raises:
        InputError: The prototype or a site is unknown, no compound meets the constraints, or there are more
            than `size.MAX_COMPOUNDS` before `charge_neutral` is applied.
    """
    prototype, numbering = build_numbering(find_prototype(settings.prototype), settings)
    space = PrototypeSpace(
        prototype, numbering, settings.oxidation_states if settings.charge_neutral else None
    )
    if not space.size:
        raise NoNeutralCompoundError(
            f"no {prototype.name} compound of these elements is charge neutral; "
            "oxidation_states sets other states"
        )
    return space


def build_numbering(prototype: Prototype, settings: SpaceSettings) -> tuple[Prototype, Numbering]:
    """Number the decorations of `prototype` under every setting but `charge_neutral`.

    Returns:
        The prototype with the variants of `settings`, and its decorations.

    Raises:
        InputError: A site is unknown, or there are no decorations or too many.
    """
    if settings.variants:
        prototype = replace(prototype, variants=tuple(dict.fromkeys(settings.variants)))
    choices = _resolve_choices(prototype, settings)
    required = [{NUMBERS[symbol] for symbol in group} for group in settings.must_contain]
    check_estimated_size(prototype, choices, required, settings.repeats)
    numbering = Numbering(prototype, choices, required, settings.repeats)
    if not numbering.size:
        rule = "" if settings.repeats else f"; its {len(prototype.sites)} sites take different elements"
        raise InputError(f"no {prototype.name} compound fits these elements and constraints{rule}")
    check_size(prototype, numbering.size)
    return prototype, numbering


def _resolve_choices(prototype: Prototype, settings: SpaceSettings) -> Choices:
    lists: dict[tuple[str, ...], list[str]] = {
        tuple(key.split()): items for key, items in settings.sites.items()
    }
    named = [site for key in settings.sites for site in key.split() or [key]]
    for site in named:
        if site not in prototype.sites:
            raise InputError(
                f"sites: {prototype.name} has no site {site!r}; its sites are {prototype.legend}"
            )
        if named.count(site) > 1:
            raise InputError(f"sites: {site} is given twice")
    default = list(PEROVSKITE_ELEMENTS) if settings.elements is None else settings.elements
    lists |= {(site,): default for site in prototype.sites if site not in named}

    choices = {}
    for group, options in sorted(lists.items()):
        allowed = set()
        for symbols in map(str.split, options):
            if len(symbols) != len(group):
                raise InputError(
                    f"sites: {' '.join(group)} needs one element a site, not {' '.join(symbols)!r}"
                )
            if set(symbols).isdisjoint(settings.exclude):
                allowed.add(tuple(NUMBERS[symbol] for symbol in symbols))
        if not allowed:
            raise InputError(f"no element is left for site {' '.join(group)}")
        choices[tuple(map(prototype.sites.index, group))] = sorted(allowed)
    return choices
