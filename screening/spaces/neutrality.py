"""Which decorations are charge neutral, kept at two bits each."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from dft.core.elements import ELECTRONEGATIVITY_ORDER, SYMBOLS
from dft.core.errors import InputError
from screening.spaces.numbering import Numbering

OxidationStates = Mapping[str, Sequence[int]]

MAX_SITES = 6
MAX_STATE = 8
_CHUNK_SIZE = 1 << 18

# The elements that form anions: the usual charge of the anion, then the states as a cation.
# fmt: off
ANION_FORMERS: OxidationStates = {
    "H": (-1, 1), "B": (-3, 3),
    "C": (-4, 4), "Si": (-4, 4), "Ge": (-4, 2, 4), "Sn": (-4, 2, 4),
    "N": (-3, 3, 5), "P": (-3, 3, 5), "As": (-3, 3, 5), "Sb": (-3, 3, 5), "Bi": (-3, 3, 5),
    "O": (-2,), "S": (-2, 4, 6), "Se": (-2, 4, 6), "Te": (-2, 4, 6),
    "F": (-1,), "Cl": (-1, 5, 7), "Br": (-1, 5, 7), "I": (-1, 5, 7),
}
# fmt: on


class NoNeutralCompoundError(InputError):
    """`charge_neutral` leaves a space empty."""


class NeutralSubset:
    """The decorations in which one oxidation state for each site makes the charges cancel.

    An anion has its usual charge. Among `ANION_FORMERS`, every cation is less electronegative than every
    anion. Other elements take their positive `get_known_states`.

    Args:
        numbering: All decorations.
        elements: (elements,) the atomic numbers that occur in them.
        amounts: (sites,) atoms in a formula unit.
        overrides: States that replace an element's defaults, and are exempt from the electronegativity rule.

    Raises:
        InputError: There are more than `MAX_SITES` sites.
    """

    def __init__(
        self, numbering: Numbering, elements: np.ndarray, amounts: np.ndarray, overrides: OxidationStates
    ) -> None:
        if len(amounts) > MAX_SITES:
            raise InputError(f"charge_neutral takes at most {MAX_SITES} sites, not {len(amounts)}")
        assignments = _list_sign_assignments([SYMBOLS[number] for number in elements], overrides)
        # Most decorations fail even if each element may take either sign, so that test comes first.
        any_sign = [tuple(sorted(set().union(*states))) for states in zip(*assignments, strict=True)]
        necessary, *sufficient = (
            _ChargeTable(elements, states, amounts) for states in [any_sign, *assignments]
        )

        packed = [np.empty(0, dtype=np.uint8)]
        for start in range(0, numbering.size, _CHUNK_SIZE):
            spans = numbering.iterate_spans(start, min(start + _CHUNK_SIZE, numbering.size))
            parts = [
                systems[:, block.patterns].reshape(-1, len(amounts))[part] for block, systems, part in spans
            ]
            numbers = np.concatenate(parts).T
            is_neutral = necessary.mark_neutral(numbers)
            undecided = np.flatnonzero(is_neutral)
            for table in sufficient:
                undecided = undecided[~table.mark_neutral(numbers[:, undecided])]
            is_neutral[undecided] = False
            packed.append(np.packbits(is_neutral))
        packed.append(np.zeros(8 - sum(map(len, packed)) % 8, dtype=np.uint8))
        self._words = np.concatenate(packed).reshape(-1, 8)
        counts = np.bitwise_count(self._words).sum(axis=1, dtype=np.int64)
        self._before = np.cumsum(counts) - counts
        self.size = int(counts.sum())

    def compute_digest(self) -> bytes:
        """Hash the set of neutral decorations."""
        return hashlib.sha256(self._words.data).digest()

    def get_mask(self, start: int, stop: int) -> np.ndarray:
        """Return whether each decoration in a range of the full numbering is neutral."""
        return np.unpackbits(self._words[start // 64 : stop // 64 + 1])[start % 64 :][: stop - start] > 0

    def expand_indices(self, indices: np.ndarray) -> np.ndarray:
        """Convert indices among the neutral decorations to indices among all."""
        word = np.searchsorted(self._before, indices, side="right") - 1
        seen = np.unpackbits(self._words[word], axis=1).cumsum(axis=1, dtype=np.uint8)
        return 64 * word + (seen <= (indices - self._before[word])[:, None]).sum(axis=1)

    def contract_indices(self, indices: np.ndarray) -> np.ndarray:
        """Invert `expand_indices`. A decoration that is not neutral, and −1, give −1."""
        word, bit = np.divmod(indices, 64)
        bits, rows = np.unpackbits(self._words[word], axis=1), np.arange(len(indices))
        rank = self._before[word] + bits.cumsum(axis=1, dtype=np.uint8)[rows, bit] - 1
        return np.where((indices >= 0) & (bits[rows, bit] > 0), rank, -1)


class _ChargeTable:
    """Meet in the middle: the charges that the first sites can have, and those that the rest can cancel."""

    def __init__(self, elements: np.ndarray, states: list[tuple[int, ...]], amounts: np.ndarray) -> None:
        kinds = sorted(set(states))
        self._kind_of = np.zeros(len(SYMBOLS), dtype=np.int64)
        self._kind_of[elements] = [kinds.index(each) for each in states]
        self._half, limit = len(amounts) // 2, MAX_STATE * int(amounts.sum())
        self._left = _tabulate_charges(kinds, amounts[: self._half], limit)
        self._right = _tabulate_charges(kinds, -amounts[self._half :], limit)

    def mark_neutral(self, numbers: np.ndarray) -> np.ndarray:
        """For (sites, decorations) atomic numbers, return whether each decoration's charges can cancel."""
        kinds = tuple(self._kind_of[numbers])
        return (self._left[kinds[: self._half]] & self._right[kinds[self._half :]]).any(axis=-1)


def _list_sign_assignments(symbols: list[str], overrides: OxidationStates) -> list[list[tuple[int, ...]]]:
    """List the states of each of `symbols`, once for each boundary between cations and anions."""
    fixed = {s: tuple(overrides[s]) if s in overrides else _get_default_states(s) for s in symbols}
    ordered = [
        symbol
        for symbol in ELECTRONEGATIVITY_ORDER
        if symbol in symbols and symbol not in overrides and len(ANION_FORMERS.get(symbol, ())) > 1
    ]
    assignments = []
    for cation_count in range(len(ordered) + 1):
        states = fixed | {symbol: fixed[symbol][1:] for symbol in ordered[:cation_count]}
        states |= {symbol: fixed[symbol][:1] for symbol in ordered[cation_count:]}
        assignments.append([states[symbol] for symbol in symbols])
    return assignments


def _get_default_states(symbol: str) -> tuple[int, ...]:
    return tuple(ANION_FORMERS.get(symbol) or (state for state in get_known_states(symbol) if state > 0))


def get_known_states(symbol: str) -> tuple[int, ...]:
    """Return an element's common oxidation states and those frequent in the ICSD, as pymatgen lists them."""
    from pymatgen.core import Element

    element = Element(symbol)
    return tuple(sorted({*element.common_oxidation_states, *element.icsd_oxidation_states}))


def _tabulate_charges(kinds: Sequence[tuple[int, ...]], amounts: np.ndarray, limit: int) -> np.ndarray:
    """(kinds, …, kinds, words): a bit for each total charge that sites with these amounts can have."""
    reachable = np.arange(64 * (limit // 32 + 1)) == limit
    for amount in amounts:
        grown = np.zeros((*reachable.shape[:-1], len(kinds), reachable.shape[-1]), dtype=bool)
        for kind, states in enumerate(kinds):
            for state in states:
                grown[..., kind, :] |= np.roll(reachable, amount * state, axis=-1)
        reachable = grown
    return np.packbits(reachable, axis=-1).view(np.uint64)
