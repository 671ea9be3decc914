"""Hull distances for calculations in files: VASP runs, extended XYZ and pymatgen entries."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.core.plausibility import E_FORM_RANGE
from dft.core.scales import UNSTATED
from dft.curation.rules import resolve_formation_energy
from dft.curation.staging import Staging
from dft.hull.reference import Reference, load_reference


def compute_calculation_distances(
    paths: Sequence[Path | str],
    reference: Path | str | None = None,
    *,
    column: str = "e_form",
    scale: str | None = None,
    together: bool = False,
) -> list[dict[str, Any]]:
    """Compute the hull distance of each calculation, validated and corrected as in an import.

    Args:
        paths: VASP runs, directories of them, and files that `hullscan import` reads.
        reference: The argument of `load_reference`.
        column: The table column or extxyz key of formation energies, in eV/atom.
        scale: The energy scale of records that state none.
        together: Whether the calculations also compete with one another.

    Returns:
        One row of `Hull.distances` for each record, in order, with its `source` and `model_labelled`. A
        record that cannot be used has no energies, and the reason in `note`.

    Raises:
        InputError: A file is missing or unreadable, or `together` would mix a potential's energies with DFT.
    """
    rows: list[dict[str, Any]] = []
    with closing(Staging(paths, scale, column, allow_model_labelled=True)) as staging:
        phases = load_reference(reference)
        for batch in staging.read_batches():
            for _, source, formula, reason, entry in batch:
                row: dict[str, Any] = {
                    "formula": formula,
                    "e_form": None,
                    "e_above_hull": None,
                    "decomposition": {},
                }
                row |= {"note": reason, "decomposition_ids": {}, "source": source, "model_labelled": None}
                if entry and not reason:
                    row |= _resolve_energy(entry, phases, staging.elemental.get(entry.scale, {}))
                rows.append(row)
    usable = [row for row in rows if row["e_form"] is not None]
    hull, formulas, e_form = (
        phases.hull,
        [row["formula"] for row in usable],
        [row["e_form"] for row in usable],
    )
    if together:
        if len({row["model_labelled"] for row in usable}) > 1:
            raise InputError("model-labelled rows cannot compete with DFT results")
        hull = hull.add(formulas, e_form, hull.scale)
    for row, measured in zip(usable, hull.distances(formulas, e_form, with_ids=True), strict=True):
        row.update(measured)
    return rows


def _resolve_energy(entry: Entry, reference: Reference, elemental: dict[str, float]) -> dict[str, Any]:
    """The entry's `e_form`, or a `note`. `elemental` has the total energies of the inputs' own elements."""
    fields, scale = {"model_labelled": entry.model_labelled}, reference.hull.scale
    if entry.scale.partition(":")[0] != UNSTATED:
        if entry.scale != scale:
            return fields | {"note": f"its scale is {entry.scale}, but the reference is on {scale}"}
    elif entry.energy is not None and scale != UNSTATED:  # a formation energy is trusted, as in a table
        return fields | {
            "note": f"its total energy has no stated scale; if it is {scale}, give --scale {scale}"
        }
    e_form = resolve_formation_energy(entry, reference.elemental, elemental)
    if e_form is None:
        missing = ", ".join(sorted(entry.composition.keys() - reference.elemental.keys() - elemental.keys()))
        note = f"no total energy of pure {missing}: add those runs, or use a reference with the column energy"
        return fields | {"note": note}
    if not E_FORM_RANGE[0] <= e_form <= E_FORM_RANGE[1]:
        return fields | {"note": f"outlier: its formation energy is {e_form:.4g} eV/atom"}
    return fields | {"e_form": e_form}
