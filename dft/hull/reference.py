"""The competing phases that candidates are measured against."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.entry import MP2020
from dft.core.errors import InputError
from dft.core.plausibility import E_FORM_RANGE
from dft.core.progress import console
from dft.core.scales import normalise_scale_name
from dft.hull.download import convert_entries_file, fetch_materials_project_table
from dft.hull.formulas import Formula, FormulaError, compute_atom_fractions, convert_formulas
from dft.hull.hull import Hull, hash_compositions
from dft.io.structures import JSON_SUFFIXES, get_format_suffix
from dft.io.tables import STRUCTURE_COLUMNS, list_structure_columns, read_table, read_table_batches

_OPTIONAL = {"id": str, "scale": str, "energy": float, "model_labelled": bool, "gap_filler": bool}
_MAX_OUTLIER_FRACTION = 0.01


class KnownPhases(NamedTuple):
    """What a reference lists for each of some compounds.

    Attributes:
        ids: The id of the phase with the compound's structure, or else of the lowest with its composition;
            that phase's formula if it has no id. None for a composition that is not listed.
        structure_matches: Whether a listed phase has the compound's structure, by pymatgen's
            `StructureMatcher`. None for a composition that is not listed, and where a structure is missing.
    """

    ids: list[str | None]
    structure_matches: list[bool | None]


@dataclass(frozen=True, eq=False)
class Reference:
    """The competing phases of a reference table.

    Attributes:
        hull: Their hull, which may also hold imported entries.
        elemental: The total energy of each pure element in eV/atom; empty if the table has only formation
            energies.
        path: The table.
        listed: The hull of the table's rows alone.
        model_labelled_phases: The indices of the phases whose energy comes from a potential.
    """

    hull: Hull
    elemental: dict[str, float]
    path: Path
    listed: Hull
    model_labelled_phases: frozenset[int] = frozenset()

    @property
    def model_labelled(self) -> bool:
        """Whether any energy comes from a potential. DFT results cannot be measured against it then."""
        return bool(self.model_labelled_phases)

    def read_crystals(self, elements: Iterable[str]) -> list[Crystal]:
        """Read the structures of the stable phases of a chemical system, the pure elements included.

        Args:
            elements: The element symbols of the system.

        Raises:
            InputError: An element has no reference, or a stable phase has no structure.
        """
        elements = list(elements)
        if missing := sorted(set(elements) - set(self.listed.elements)):
            raise InputError(f"{self.path}: no reference for {', '.join(missing)}")
        requested = self.listed.find_stable_phases(elements)
        crystals = self._read_structures(requested)
        for phase in sorted(set(requested) - crystals.keys()):
            raise InputError(
                f"{self.path}: no structure for {self.listed.formulas[phase]}: this needs a reference "
                "with the columns lattice, numbers and frac_coords, such as the Materials Project download"
            )
        return list(crystals.values())

    def find_known_phases(
        self, formulas: Iterable[Formula], get_crystal: Callable[[int], Crystal | None] | None = None
    ) -> KnownPhases:
        """Look up compounds among the listed phases, stable or not. Model-labelled phases do not count.

        Args:
            formulas: Formulas as text or as pymatgen `Composition` objects.
            get_crystal: Returns the structure for an index in `formulas`, or None. It is called only for
                known compositions. Without it, no structures are compared.

        Raises:
            InputError: A formula is invalid.
        """
        keys = hash_compositions(compute_atom_fractions(convert_formulas(formulas)))
        order, listed_keys = self._composition_index
        starts, stops = (np.searchsorted(listed_keys, keys, side) for side in ("left", "right"))
        rows = np.flatnonzero(starts < stops).tolist()
        polymorphs = {row: order[starts[row] : stops[row]].tolist() for row in rows}
        structures = self._read_structures(chain(*polymorphs.values())) if get_crystal and rows else {}
        known = KnownPhases([None] * len(keys), [None] * len(keys))
        for row, phases in polymorphs.items():
            match, comparable = None, [phase for phase in phases if phase in structures]
            if get_crystal and comparable and (crystal := get_crystal(row)):
                match = next((p for p in comparable if _match_structures(crystal, structures[p])), None)
                if match is not None or comparable == phases:
                    known.structure_matches[row] = match is not None
            phase = phases[0] if match is None else match
            known.ids[row] = self.listed.ids[phase] or self.listed.formulas[phase]
        return known

    @cached_property
    def _composition_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The table's phases from DFT, sorted by composition key and then by energy, and their keys."""
        keys = hash_compositions(self.listed.fractions)
        order = np.lexsort((self.listed.e_form, keys))
        order = order[(order < len(self.listed.ids)) & ~np.isin(order, list(self.model_labelled_phases))]
        return order, keys[order]

    def _read_structures(self, phases: Iterable[int]) -> dict[int, Crystal]:
        """The structures of those `phases` that have one in the table."""
        requested, crystals, offset = np.unique(np.fromiter(phases, int)), {}, 0
        for batch in read_table_batches(self.path, {"formula": str}, list_structure_columns(self.path)):
            for phase in requested[(offset <= requested) & (requested < offset + len(batch))].tolist():
                row = batch.slice(phase - offset, 1).to_pylist()[0]
                if all(row.get(name) for name in STRUCTURE_COLUMNS):
                    crystals[phase] = Crystal.from_row(row)
            offset += len(batch)
        return crystals


def _match_structures(first: Crystal, second: Crystal) -> bool:
    from pymatgen.analysis.structure_matcher import StructureMatcher

    return bool(StructureMatcher().fit(first.to_pymatgen(), second.to_pymatgen()))


def load_reference(path: Path | str | None = None) -> Reference:
    """Load the reference phases.

    Args:
        path: A table with the columns `formula` and `e_form` (eV/atom), or a JSON file of entries. The
            default is HULLSCAN_REFERENCE, or else the Materials Project, which is downloaded once.

    Returns:
        The phases and their hull.

    Raises:
        InputError: The file is unreadable, empty, on several scales or not in eV/atom, or the download fails.
    """
    given = path or os.environ.get("HULLSCAN_REFERENCE")
    if given and get_format_suffix(Path(given)) not in JSON_SUFFIXES:
        path = Path(given)
    else:
        path = convert_entries_file(Path(given)) if given else fetch_materials_project_table()
        if left_out := pq.read_metadata(path).metadata[b"left_out"].decode():
            console.print(f"{given or 'Materials Project'}: entries left out of the hull: {left_out}")
    table = read_table(path, {"formula": str, "e_form": float}, _OPTIONAL)
    if not len(table):
        raise InputError(f"{path}: the reference has no phases")
    columns = table.drop_columns("row").to_pydict()
    check_energy_unit(path, table, "e_form")
    with locate_formula_errors(path, table):
        hull = Hull.from_formulas(
            columns["formula"], columns["e_form"], get_table_scale(path, table) or MP2020
        )
    gap_fillers, model_labelled = (
        frozenset(np.flatnonzero(columns.get(name, [])).tolist()) for name in ("gap_filler", "model_labelled")
    )
    hull = replace(hull, gap_fillers=gap_fillers, ids=columns.get("id", [None] * len(table)))
    elemental = {}
    totals, offsets = columns.get("energy", []), hull.fractions.indptr
    for phase in np.flatnonzero(np.diff(offsets)[: len(totals)] == 1):
        if totals[phase] is not None:
            symbol = SYMBOLS[hull.fractions.indices[offsets[phase]]]
            elemental[symbol] = totals[phase] - float(hull.e_form[phase])
    return Reference(hull, elemental, path, hull, model_labelled)


def check_energy_unit(path: Path, table: pa.Table, column: str) -> None:
    """Check that `column` holds formation energies in eV/atom. Isolated outliers get a warning.

    Raises:
        InputError: More than 1% of the values lie outside `E_FORM_RANGE`.
    """
    energies, (lowest, highest) = np.array(table[column].to_pylist()), E_FORM_RANGE
    outliers = np.flatnonzero((energies < lowest) | (energies > highest))
    if not len(outliers):
        return
    first = int(outliers[0])
    message = (
        f"{path}: row {table['row'][first]}: {column} is {energies[first]:g}, outside the range of formation "
        f"energies, {lowest:g} to {highest:g} eV/atom ({len(outliers):,} of {len(table):,} rows are)"
    )
    if len(outliers) > _MAX_OUTLIER_FRACTION * len(table):
        raise InputError(
            f"{message}; if the unit is meV/atom, use the header 'e_form (meV/atom)'; convert kJ/mol, "
            "eV per formula unit and total energies first"
        )
    console.print(message)


def get_table_scale(path: Path, table: pa.Table) -> str | None:
    """Return the scale in a table's `scale` column, or None without that column.

    Raises:
        InputError: The rows have different scales.
    """
    if "scale" not in table.column_names:
        return None
    scales = [name and normalise_scale_name(name) for name in table["scale"].to_pylist()]
    for position, scale in enumerate(scales):
        if scale != scales[0]:
            raise InputError(
                f"{path}: row {table['row'][position]}: its scale is {scale or 'empty'}, but that of the "
                f"rows before is {scales[0] or 'empty'}; one hull takes one scale"
            )
    return scales[0] if scales else None


@contextmanager
def locate_formula_errors(path: Path, table: pa.Table) -> Iterator[None]:
    """Add the file and the row number to a `FormulaError` raised inside the block."""
    try:
        yield
    except FormulaError as error:
        raise InputError(f"{path}: row {table['row'][error.position]}: {error}") from None
