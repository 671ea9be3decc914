"""Relax a prototype's decorations, or any structures, with a potential: in shards on threads or actors."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.entry import Entry
from dft.core.errors import CalculationError, InputError
from dft.core.plausibility import E_FORM_RANGE
from dft.io.tables import STRUCTURE_COLUMNS
from screening.engine.shards import open_shard_runner
from screening.engine.table import build_column, build_list_column, build_string_column
from screening.spaces import PrototypeSpace
from screening.spaces.prototype import Prototype

_VERSION = 1  # of the shards' columns
_SHARD_COUNT = 32  # unless the limits on a shard's size give another
_MIN_DECORATIONS, _MIN_CRYSTALS, _MAX_SHARD_SIZE = 500, 50, 2**15


def relax_candidates(
    space: PrototypeSpace,
    indices: ArrayLike,
    potential: Potential,
    *,
    directory: Path | None = None,
    actors: int | None = None,
    keep_actors: bool = False,
    progress: bool = False,
) -> pa.Table:
    """Relax compounds of a space from their start structures, and keep the lowest result of each.

    If this process is connected to Ray, actors do the work; if it is not, threads do.

    Args:
        space: From `build_space`.
        indices: (n,) indices in `space`.
        potential: The potential and its settings.
        directory: Finished shards are kept there, and used again by the same call.
        actors: The number of Ray actors; by default one a GPU, or else one a CPU. 0 uses threads.
        keep_actors: Let the actors keep their devices until the next call.
        progress: Show a progress bar on standard error.

    Returns:
        One row for each index, in order, with the columns `index`, `e_form` (eV/atom), `converged`, `note`,
        `space_group`, and the relaxed cell's `lattice`, `numbers` and `frac_coords` as in `Crystal.to_row`.
        Where `e_form` is null, `note` gives the reason. The cell is null unless `converged`.

    Raises:
        InputError: The potential's weights are missing.
    """
    requested = np.array(indices, dtype=np.int64, ndmin=1)
    table = relax_decorations(
        space.prototype,
        space.numbers(requested),
        potential,
        directory=directory,
        actors=actors,
        keep_actors=keep_actors,
        progress=progress,
    )
    return table.add_column(0, "index", build_column(requested))


def relax_decorations(
    prototype: Prototype, numbers: np.ndarray, potential: Potential, **options: Any
) -> pa.Table:
    """As `relax_candidates` without `index`, for (n, sites) atomic `numbers` on `prototype`."""
    digest = hash_decorations(prototype, numbers)
    task = partial(_relax_decoration_shard, prototype)
    return _run_shards(task, numbers, _MIN_DECORATIONS, digest, potential, **options)


def relax_crystals(crystals: Sequence[Crystal], potential: Potential, **options: Any) -> pa.Table:
    """As `relax_candidates` without `index`, for any structures."""
    digest = _hash_arrays(array for crystal in crystals for array in vars(crystal).values())
    groups = [[crystal] for crystal in crystals]
    return _run_shards(_relax_group_shard, groups, _MIN_CRYSTALS, digest, potential, **options)


def _run_shards(
    task: Callable[..., pa.Table],
    items: np.ndarray | list[list[Crystal]],
    min_size: int,
    digest: str,
    potential: Potential,
    directory: Path | None = None,
    elemental: Mapping[str, float] | None = None,
    description: str = "Relaxing",
    **options: Any,
) -> pa.Table:
    """`elemental` has the reference's total energies of the elements, which override the potential's own."""
    elemental = potential.elemental | dict(elemental or {})
    if not len(items):
        return build_outcome_table([], potential, elemental)
    potential.check(())
    # Shards do not depend on the workers, so neither does any result.
    size = min(max(-(-len(items) // _SHARD_COUNT), min_size), _MAX_SHARD_SIZE)
    starts = range(0, len(items), size)
    tasks = {
        f"relaxation shard {number} of {len(starts)}": partial(task, items[start : start + size])
        for number, start in enumerate(starts, 1)
    }
    inputs = (_VERSION, digest, potential.identity(), elemental)
    with open_shard_runner(
        directory, inputs, partial(_Relaxer, potential, elemental), len(tasks), **options
    ) as shards:
        return pa.concat_tables(shards.run_tables(tasks, description).values()).combine_chunks()


class _Relaxer:
    """A worker's context: the potential on one device."""

    def __init__(self, potential: Potential, elemental: Mapping[str, float], device: str = "cpu") -> None:
        self.potential, self.elemental, self.device = potential, elemental, device

    def relax_groups(self, groups: list[list[Crystal]]) -> list[Entry | CalculationError]:
        """As `Potential.relax_lowest`, but an element that the potential lacks fails only its own group."""
        elements = [set(group[0].numbers.tolist()) for group in groups]
        errors = {}
        for number in set().union(*elements):
            try:
                self.potential.check([SYMBOLS[number]])
            except InputError as error:
                errors[number] = CalculationError(str(error))
        unknown = [numbers.intersection(errors) for numbers in elements]
        covered = [group for group, numbers in zip(groups, unknown, strict=True) if not numbers]
        outcomes = iter(self.potential.relax_lowest(covered, self.device) if covered else ())
        return [errors[min(numbers)] if numbers else next(outcomes) for numbers in unknown]


def _relax_decoration_shard(prototype: Prototype, numbers: np.ndarray, relaxer: _Relaxer) -> pa.Table:
    return _relax_group_shard(prototype.build_start_structures(numbers), relaxer)


def _relax_group_shard(groups: list[list[Crystal]], relaxer: _Relaxer) -> pa.Table:
    return build_outcome_table(relaxer.relax_groups(groups), relaxer.potential, relaxer.elemental)


def build_outcome_table(
    outcomes: Sequence[Entry | CalculationError], potential: Potential, elemental: Mapping[str, float]
) -> pa.Table:
    """Return the columns of `relax_candidates` without `index`."""
    e_form, space_groups = np.full(len(outcomes), np.nan), np.zeros(len(outcomes), dtype=np.int64)
    notes: list[str | None] = []
    crystals: list[Crystal | None] = []
    for row, outcome in enumerate(outcomes):
        if isinstance(outcome, CalculationError):
            notes.append(str(outcome))
            crystals.append(None)
            continue
        note = potential.describe_known_error(outcome.composition)
        if note is None:
            try:
                e_form[row] = outcome.compute_formation_energy(elemental)
            except KeyError as error:
                note = f"the potential {potential.model} has no reference energy for {error.args[0]}"
        if e_form[row] < E_FORM_RANGE[0] or e_form[row] > E_FORM_RANGE[1]:
            note, e_form[row] = f"the formation energy is an implausible {e_form[row]:.1f} eV/atom", np.nan
        space_groups[row] = outcome.properties["space_group"] or 0
        notes.append(note)
        crystals.append(outcome.crystal)
    columns = {
        "e_form": build_column(e_form, ~np.isnan(e_form)),
        "converged": build_column(np.array([crystal is not None for crystal in crystals], dtype=bool)),
        "note": build_string_column(notes),
        "space_group": build_column(space_groups, space_groups > 0),
    }
    for name, dtype in (("lattice", np.float64), ("numbers", np.int64), ("frac_coords", np.float64)):
        columns[name] = build_list_column([getattr(crystal, name, None) for crystal in crystals], dtype)
    return pa.table(columns)


def get_crystal(table: pa.Table, row: int) -> Crystal | None:
    """Return the cell in one row of a table of relaxations, or None if that relaxation failed."""
    cell = {name: table[name][row].as_py() for name in STRUCTURE_COLUMNS}
    return Crystal.from_row(cell) if cell["numbers"] else None


def hash_decorations(prototype: Prototype, numbers: np.ndarray) -> str:
    """Return a digest of the structures that (n, sites) atomic `numbers` give on `prototype`."""
    cells = map(prototype.cell, prototype.variants)
    return _hash_arrays([numbers, *(array for cell in cells for array in vars(cell).values())])


def _hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.astype(float).tobytes())
    return digest.hexdigest()
