"""Relax compounds and measure them against the hull: the one path of `relax` and `screen --relax`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import CalculationError, InputError
from dft.hull import Reference
from dft.io.structures import get_format_suffix
from dft.io.tables import STRUCTURE_COLUMNS, TABLE_SUFFIXES
from screening.engine.inputs import Assignments, Compound, read_input
from screening.engine.relax import build_outcome_table, get_crystal, relax_crystals, relax_decorations
from screening.engine.table import (
    build_column,
    build_map_column,
    build_string_column,
    format_formulas,
    read_column,
)
from screening.engine.table_inputs import read_table_file
from screening.spaces.prototype import Prototype
from screening.stability.distortions import VERIFICATION_COLUMNS, find_lowest_structures
from screening.stability.end_members import find_end_members
from screening.stability.phases import measure_against_phases
from screening.stability.search import find_competitors

if TYPE_CHECKING:
    from training.model import Model

# The names in the column `checks`.
END_MEMBERS, COMPETITOR_SEARCH, DISTORTIONS, PHONONS = "end_members", "competitors", "distortions", "phonons"


def create_potential(
    settings: Potential | Mapping[str, Any] | str | None, energy_scale: str | None = None
) -> Potential:
    """Create a potential from its model's name, or from the keys of a campaign file's `potential`.

    Raises:
        InputError: A setting is invalid.
    """
    fields = {"model": settings} if isinstance(settings, str) else dict(settings or {})
    try:
        return Potential.model_validate(fields | ({"energy_scale": energy_scale} if energy_scale else {}))
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(["potential", *map(str, first["loc"])])
        raise InputError(f"{location}: {first['msg'].removeprefix('Value error, ')}") from None


def read_compounds(inputs: Iterable[Any], prototype: Prototype) -> list[Compound]:
    """Read what `predict` takes, and table files too. Formulas are put on `prototype`."""
    compounds = []
    for position, given in enumerate(inputs, 1):
        is_file = isinstance(given, os.PathLike) or (isinstance(given, str) and "." in given)
        if is_file and get_format_suffix(Path(given)) in TABLE_SUFFIXES:
            compounds += read_table_file(Path(given), prototype)
        else:
            compounds += read_input(given, position, prototype)
    return compounds


@dataclass(frozen=True)
class StabilityEvaluator:
    """Relaxes compounds with a potential, and measures each against a reference and its own end members.

    Attributes:
        reference: The known phases.
        potential: The potential, on the reference's scale.
        competitors: Whether end members join the hull.
        model: The network that assigns formulas to sites and shortlists end members; by default the shipped.
        options: `directory`, `actors`, `keep_actors` and `progress`, as for `relax_candidates`.
        verification: Whether to look for lower structures and further competitors.

    Raises:
        InputError: The scales differ, or the potential's weights or the elements' energies are missing.
    """

    reference: Reference
    potential: Potential
    competitors: bool = True
    model: Model | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    verification: bool = False

    def __post_init__(self) -> None:
        scale, path = self.potential.scale, self.reference.path
        if self.reference.hull.scale != scale:
            raise InputError(
                f"the potential is on the scale {scale}, and {path} on {self.reference.hull.scale}"
            )
        if not (self.potential.elemental or self.reference.elemental):
            raise InputError(
                f"{path}: a potential on the scale {scale} needs a reference with the column energy"
            )
        self.potential.check(())

    def with_options(self, **options: Any) -> StabilityEvaluator:
        """Return a copy with these `options`."""
        return replace(self, options=options)

    def evaluate_compounds(self, compounds: Sequence[Compound]) -> pa.Table:
        """Return one row for each compound, in order, with the columns of `hullscan relax`."""
        groups: dict[tuple[Prototype, type], list[int]] = {}
        for row, compound in enumerate(compounds):
            groups.setdefault((compound.prototype, type(compound.content)), []).append(row)
        tables = []
        for (prototype, kind), rows in groups.items():
            contents: list[Any] = [compounds[row].content for row in rows]
            if kind is list:
                tables.append(self.evaluate_decorations(prototype, self._assign_sites(prototype, contents)))
            elif kind is Crystal:
                tables.append(self.evaluate_crystals(prototype, contents))
            else:
                tables.append(self._describe_missing_cells(contents))
        order = np.argsort([row for rows in groups.values() for row in rows])
        table = _concatenate_rows(tables or [self._describe_missing_cells([])]).take(build_column(order))
        sources = build_string_column([compound.source for compound in compounds])
        return table.add_column(table.column_names.index("lattice"), "source", sources)

    def verify_compounds(self, compounds: Sequence[Compound], count: int) -> pa.Table:
        """As `evaluate_compounds`, and the `count` nearest the hull get every check of `hullscan verify`."""
        verifier = replace(self, verification=True)
        if len(compounds) <= count:
            return verifier.evaluate_compounds(compounds)
        table = self.evaluate_compounds(compounds)
        best, rows = (
            np.argsort(read_column(table["e_above_hull"]), kind="stable")[:count],
            np.arange(len(table)),
        )
        rows[best] = len(table) + np.arange(count)
        verified = verifier.evaluate_compounds([compounds[row] for row in best])
        return _concatenate_rows([table, verified]).take(build_column(rows))

    def evaluate_decorations(self, prototype: Prototype, numbers: np.ndarray) -> pa.Table:
        """As `evaluate_compounds` without `source`, for (n, sites) atomic `numbers` on `prototype`."""
        relaxed = relax_decorations(prototype, numbers, self.potential, **self._relaxation_options)
        formulas = format_formulas(numbers, prototype.amounts).astype(str).tolist()
        return self._measure_distances(formulas, relaxed, prototype, numbers)

    def evaluate_crystals(self, prototype: Prototype, crystals: Sequence[Crystal]) -> pa.Table:
        """As `evaluate_decorations`. Only a structure with the proportions of `prototype` has end members."""
        relaxed = relax_crystals(crystals, self.potential, **self._relaxation_options)
        numbers = np.zeros((len(crystals), len(prototype.sites)), np.int64)
        sites = np.argsort(prototype.amounts, kind="stable")
        for row, crystal in enumerate(crystals):
            counts = sorted(crystal.composition.items(), key=lambda item: item[1])
            amounts = np.array([count for _, count in counts], int)
            if np.array_equal(amounts // np.gcd.reduce(amounts), prototype.amounts[sites]):
                numbers[row, sites] = [NUMBERS[symbol] for symbol, _ in counts]
        return self._measure_distances([crystal.formula for crystal in crystals], relaxed, prototype, numbers)

    @property
    def _relaxation_options(self) -> dict[str, Any]:
        return {"elemental": self.reference.elemental, **self.options}

    def _describe_missing_cells(self, formulas: list[str]) -> pa.Table:
        outcomes = [CalculationError("the input row has no structure")] * len(formulas)
        return self._build_table(formulas, build_outcome_table(outcomes, self.potential, {}), {})

    def _assign_sites(self, prototype: Prototype, formulas: list[Assignments]) -> np.ndarray:
        """(n, sites) each formula's only assignment, or else the one with the lowest prediction."""
        numbers = np.array([assignments[0] for assignments in formulas])
        if rows := [row for row, assignments in enumerate(formulas) if len(assignments) > 1]:
            from screening.engine.predict import predict_assignments
            from training.model import Model

            model = self.model or Model.load()
            known = {NUMBERS[symbol] for symbol in model.metadata.elements}
            if rows := [row for row in rows if known.issuperset(formulas[row][0])]:
                predictions = predict_assignments([formulas[row] for row in rows], model, None, prototype)
                numbers[rows] = [
                    [NUMBERS[lowest[site]] for site in prototype.sites] for lowest in predictions
                ]
        return numbers

    def _measure_distances(
        self, formulas: list[str], relaxed: pa.Table, prototype: Prototype, numbers: np.ndarray
    ) -> pa.Table:
        """`numbers` (n, sites) gives the compounds' end members. A row of zeros has none."""
        hull, options = self.reference.hull, self._relaxation_options
        if self.verification:
            relaxed = find_lowest_structures(relaxed, self.potential, **options)
        e_form = read_column(relaxed["e_form"])
        rows = np.flatnonzero(~np.isnan(e_form))
        names, has_members = [formulas[row] for row in rows], numbers[rows].all(axis=1) & self.competitors
        options |= {"model": self.model}
        phases = [find_end_members(prototype, numbers[rows[has_members]], hull, self.potential, **options)]
        if self.verification:
            phases.append(find_competitors(names, hull, self.potential, **options))
        results = measure_against_phases(names, e_form[rows], self.reference, pa.concat_tables(phases))
        unchecked = hull.e_above_hull(names, e_form[rows]).tolist()
        for result, distance, is_checked in zip(results, unchecked, has_members.tolist(), strict=True):
            checks = [END_MEMBERS] * is_checked + [
                COMPETITOR_SEARCH,
                DISTORTIONS,
                PHONONS,
            ] * self.verification
            if result["e_above_hull"] is not None:
                result.update(e_above_reference=distance, checks=",".join(checks) or None)
        return self._build_table(formulas, relaxed, dict(zip(rows.tolist(), results, strict=True)))

    def _build_table(
        self, formulas: list[str], relaxed: pa.Table, measured: dict[int, dict[str, Any]]
    ) -> pa.Table:
        """`measured` has the rows of `Hull.distances` for the compounds with an energy."""
        rows = [measured.get(row, {}) for row in range(len(formulas))]
        distances, unchecked = (
            np.array([row.get(key) for row in rows], float) for key in ("e_above_hull", "e_above_reference")
        )
        is_valid, cells = ~np.isnan(distances), relaxed.select(list(STRUCTURE_COLUMNS))
        known = self.reference.find_known_phases(formulas, lambda row: get_crystal(cells, row))
        matches = np.array(known.structure_matches, float)
        notes = [note or row.get("note") for note, row in zip(relaxed["note"].to_pylist(), rows, strict=True)]
        columns = {
            "formula": build_string_column(formulas),
            "e_form": build_column(read_column(relaxed["e_form"]), is_valid),
            "e_above_hull": build_column(distances, is_valid),
            "e_above_reference": build_column(unchecked, is_valid),
            "converged": relaxed["converged"],
            "space_group": relaxed["space_group"],
            "known_id": build_string_column(known.ids),
            "known_structure": build_column(matches == 1, ~np.isnan(matches)),
            "decomposition": build_map_column([row.get("decomposition", {}) for row in rows], float),
            "decomposition_ids": build_map_column([row.get("decomposition_ids", {}) for row in rows], str),
            "checks": build_string_column([row.get("checks") for row in rows]),
            "model_labelled": build_column(np.ones(len(rows), bool)),
            "potential": build_string_column([self.potential.model] * len(rows)),
            "scale": build_string_column([self.potential.scale] * len(rows)),
            "note": build_string_column(notes),
        }
        columns |= {name: relaxed[name] for name in VERIFICATION_COLUMNS if name in relaxed.column_names}
        return pa.table(columns | {name: cells[name] for name in STRUCTURE_COLUMNS})


def _concatenate_rows(tables: list[pa.Table]) -> pa.Table:
    """Columns that a table lacks are null in its rows."""
    names = max((table.column_names for table in tables), key=len)
    return pa.concat_tables(tables, promote_options="default").select(names)
