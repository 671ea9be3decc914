"""Many formulas at once, as a sparse matrix of atom fractions."""

from collections.abc import Iterable, Sequence

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from dft.core.elements import NUMBERS, SYMBOLS, parse_formula
from dft.core.errors import InputError
from dft.io.compositions import CompositionLike, is_composition, write_composition

# The atomic number for a capital letter and the lowercase letter after it, if any.
_BY_LETTERS = np.zeros((128, 128), np.uint8)
for _symbol, _number in NUMBERS.items():
    _BY_LETTERS[ord(_symbol[0]), ord(_symbol[1:] or "\0")] = _number
_MAX_DEPTH = 8


Formula = str | CompositionLike


class FormulaError(InputError):
    """An invalid formula. `position` is its 0-based index, from which a reader can name the row."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


@njit(cache=True, nogil=True)
def _scan_formulas(text: np.ndarray, ends: np.ndarray, by_letters: np.ndarray) -> tuple[np.ndarray, ...]:
    """Read the formulas that hold only symbols, integers and round brackets, and mark the others.

    It reads backwards, so that a bracket's multiplier is known before its contents.
    """
    rows, numbers, amounts = np.empty(len(text), np.int32), np.empty(len(text), np.int32), np.empty(len(text))
    needs_parser, multipliers = np.zeros(len(ends), np.bool_), np.ones(_MAX_DEPTH + 1)
    size = 0
    for row in range(len(ends)):
        first, depth, count, unit, lowercase, is_simple = size, 0, 0.0, 1.0, 0, True
        for position in range(ends[row] - 1, (ends[row - 1] if row else 0) - 1, -1):
            letter = text[position]
            amount = multipliers[depth] * (count if unit > 1 else 1.0)
            if ord("0") <= letter <= ord("9") and not lowercase and unit < 1e9:
                count, unit = count + unit * (letter - ord("0")), unit * 10
                continue
            if ord("a") <= letter <= ord("z") and not lowercase:
                lowercase = letter
                continue
            if by_letters[letter, lowercase] and amount:
                rows[size], numbers[size], amounts[size] = row, by_letters[letter, lowercase], amount
                size += 1
            elif letter == ord(")") and not lowercase and depth < _MAX_DEPTH:
                depth += 1
                multipliers[depth] = amount
            elif letter == ord("(") and not lowercase and unit == 1 and depth:
                depth -= 1
            else:
                is_simple = False
            count, unit, lowercase = 0.0, 1.0, 0
        if not is_simple or depth or lowercase or unit > 1 or size == first:
            needs_parser[row], size = True, first
    return rows[:size], numbers[:size], amounts[:size], needs_parser


def convert_formulas(formulas: Iterable[Formula]) -> list[str]:
    """Return formulas as text. A `Composition` is reduced, and loses its oxidation states.

    Raises:
        FormulaError: An item is neither text nor a `Composition`.
    """
    if isinstance(formulas, str) or is_composition(formulas):
        raise FormulaError(f"formulas must be a list, not the single formula {formulas}")
    return [
        item if isinstance(item, str) else _convert_composition(item, i) for i, item in enumerate(formulas)
    ]


def _convert_composition(composition: CompositionLike, index: int) -> str:
    if not is_composition(composition):
        raise FormulaError(f"expected a formula as text or a Composition, not {composition!r:.80}", index)
    return write_composition(composition)


def compute_atom_fractions(formulas: Sequence[str]) -> csr_array:
    """Parse formulas, with the grammar of `parse_formula`.

    Returns:
        (formulas, 119) atom fractions, with a column for each atomic number.

    Raises:
        FormulaError: A formula is invalid.
    """
    text = np.frombuffer("".join(formulas).encode("ascii", "replace"), np.uint8)
    ends = np.cumsum(np.fromiter(map(len, formulas), np.int64, len(formulas)))
    *parts, needs_parser = _scan_formulas(text, ends, _BY_LETTERS)
    rest = []
    for row in np.flatnonzero(needs_parser).tolist():
        try:
            rest += [(row, NUMBERS[symbol], atoms) for symbol, atoms in parse_formula(formulas[row]).items()]
        except InputError as error:
            raise FormulaError(str(error), row) from None
    if rest:
        parts = [np.concatenate(pair) for pair in zip(parts, zip(*rest, strict=True), strict=True)]
    rows, numbers, amounts = parts
    matrix = csr_array((amounts, (rows, numbers)), shape=(len(formulas), len(SYMBOLS)))
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix
