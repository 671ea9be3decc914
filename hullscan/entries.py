"""Hull distances of the forms in which a notebook holds energies."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pandas import DataFrame

from dft.core.elements import parse_formula, write_formula
from dft.core.errors import InputError
from dft.hull import Reference, load_reference


def compute_entry_distances(
    entries: DataFrame | Mapping[Any, float] | Iterable[Any],
    reference_path: str | Path | None,
    together: bool,
) -> list[dict[str, Any]]:
    """The rows of `hullscan.compute_hull_distances`, for anything but a file."""
    reference = load_reference(reference_path)
    hull = reference.hull
    if isinstance(entries, DataFrame):
        if missing := {"formula", "e_form"} - set(entries.columns):
            raise InputError(f"the table has no column {min(missing)}")
        if others := set(entries.get("scale", ())) - {hull.scale}:
            raise InputError(
                f"the table has energies on the scale {others.pop()}, and the reference is on {hull.scale}"
            )
        if together and len(set(entries.get("model_labelled", ()))) > 1:
            raise InputError("model-labelled rows cannot compete with DFT results")
        entries = zip(entries["formula"], entries["e_form"], strict=True)
    phases = [
        _read_phase(entry, reference)
        for entry in (entries.items() if isinstance(entries, Mapping) else entries)
    ]
    formulas, e_form = [formula for formula, _ in phases], [energy for _, energy in phases]
    return (hull.add(formulas, e_form, hull.scale) if together else hull).distances(
        formulas, e_form, with_ids=True
    )


def _read_phase(entry: Any, reference: Reference) -> tuple[str, float]:
    if not hasattr(entry, "energy_per_atom"):
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise InputError(f"expected a pymatgen entry, or a compound and its e_form, not {entry!r:.80}")
        return _get_formula(entry[0]), entry[1]
    formula = _get_formula(entry.composition)
    amounts = parse_formula(formula)
    if missing := sorted(amounts.keys() - reference.elemental.keys()):
        raise InputError(
            f"{reference.path}: no total energy of pure {', '.join(missing)}, which {formula} needs; "
            "give formation energies, or a reference with the column energy"
        )
    zero = sum(reference.elemental[symbol] * amount for symbol, amount in amounts.items()) / sum(
        amounts.values()
    )
    return formula, entry.energy_per_atom - zero


def _get_formula(compound: Any) -> str:
    if isinstance(compound, str):
        return compound
    formula = (
        compound.get_chemical_formula() if hasattr(compound, "get_chemical_formula") else compound.formula
    )
    return write_formula(parse_formula(formula))
