"""The limit on the size of a space, checked before its numbering is built."""

from collections.abc import Sequence
from math import prod

import numpy as np

from dft.core.errors import InputError
from screening.spaces.numbering import Choices
from screening.spaces.prototype import Prototype

MAX_COMPOUNDS = 2_000_000_000
_SAMPLE_COUNT = 10_000
_MIN_VALID_SAMPLES = 100  # for a relative standard error of about 10%
_ESTIMATE_MARGIN = 1.5  # nearer to the limit, the exact count decides


def check_size(prototype: Prototype, compound_count: int) -> None:
    """Raise `InputError` if the exact `compound_count` exceeds `MAX_COMPOUNDS`."""
    if compound_count > MAX_COMPOUNDS:
        raise _create_size_error(prototype, f"{compound_count:,}")


def check_estimated_size(
    prototype: Prototype, choices: Choices, required: Sequence[set[int]], repeats: bool
) -> None:
    """Refuse a space far above the limit by sampling, since numbering eight sites takes seconds.

    The arguments are those of `Numbering`.

    Raises:
        InputError: The estimated number of compounds is well above `MAX_COMPOUNDS`.
    """
    upper_bound = prod(map(len, choices.values()))
    if upper_bound <= MAX_COMPOUNDS:
        return
    random, powers = np.random.default_rng(0), 128 ** np.arange(len(prototype.sites))
    rows = np.empty((_SAMPLE_COUNT, len(prototype.sites)), dtype=np.int64)
    for group, options in choices.items():
        rows[:, group] = random.choice(np.array(options), _SAMPLE_COUNT)
    if not repeats:
        rows = rows[np.diff(np.sort(rows, axis=1), axis=1).all(axis=1)]
    for elements in required:
        rows = rows[np.isin(rows, list(elements)).any(axis=1)]
    if len(rows) < _MIN_VALID_SAMPLES:
        return
    # A compound is sampled once for each of its symmetry-equivalent decorations that the choices allow.
    equivalent_counts = np.zeros(len(rows))
    first_atoms = np.unique(prototype.labels, return_index=True)[1]
    for targets in prototype.find_symmetries():
        if np.array_equal(targets, targets[first_atoms][prototype.labels]):
            moved = rows[:, targets[first_atoms]]
            equivalent_counts += np.all(
                [
                    np.isin(moved[:, group] @ powers[: len(group)], options @ powers[: len(group)])
                    for group, options in choices.items()
                ],
                axis=0,
            )
    estimate = upper_bound * (1 / equivalent_counts).sum() / _SAMPLE_COUNT
    if estimate > _ESTIMATE_MARGIN * MAX_COMPOUNDS:
        raise _create_size_error(prototype, f"about {estimate:.1e}")


def _create_size_error(prototype: Prototype, count: str) -> InputError:
    return InputError(
        f"{prototype.name}: the space has {count} compounds, and the limit is {MAX_COMPOUNDS:,}; narrow it "
        f"with --elements or --site {prototype.sites[-1]}={prototype.example[-1]} (in a campaign file, "
        f"elements or sites); the sites are {prototype.legend}"
    )
