"""Hull distances of a few formulas, or of any structures."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import (
    NUMBERS,
    write_formula,
)
from dft.core.errors import InputError
from screening.engine.inputs import Assignments, list_inputs, read_input
from screening.engine.scorer import create_scorer, to_host
from screening.engine.table import build_result_table
from screening.engine.targets import choose_target
from screening.spaces.catalogue import find_prototype
from screening.spaces.prototype import Prototype
from training.graphs.building import InvalidCrystalError
from training.model import Model

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import Composition, IStructure

    from dft.hull import Hull, Reference

    Input = str | Path | Crystal | IStructure | Composition | Atoms

Row = dict[str, Any]

_TIE_TOLERANCE = 1e-5  # eV/atom: symmetry-equivalent assignments differ by rounding errors alone


def predict(
    inputs: Input | Iterable[Input],
    model: Model,
    hull: Hull | None = None,
    prototype: str = "ABC2D",
    *,
    reference: Reference | None = None,
) -> list[Row]:
    """Predict the hull distances of formulas and structures.

    A formula whose elements are in the order of the prototype's sites is read in that order. For a formula in
    any other order, and for a `Composition`, the assignment of elements to sites with the lowest prediction
    is returned. A structure is taken as it is, without relaxation.

    Args:
        inputs: Formulas, pymatgen `Composition` objects, paths of structure files, pymatgen `Structure`
            objects, periodic ASE `Atoms` or `Crystal` objects, in any mixture.
        model: The network.
        hull: The competing phases. Without them, the model's own estimate of the hull distance is returned.
        prototype: The prototype for formulas: a built-in name or a structure file.
        reference: The phases in which to look the compounds up.

    Returns:
        One row for each formula or structure, in order, with the keys `formula`, one for each site (None for
        a structure), `c_over_a`, `e_above_hull`, `sigma` and `e_form` (eV/atom), `target`, `source`, and
        the `known_id` and `known_structure` of `Reference.find_known_phases`.

    Raises:
        InputError: A formula is invalid or does not fit the prototype, a structure is unreadable, disordered
            or not periodic, or the model does not know an element.
    """
    template = find_prototype(prototype)
    compounds = [
        compound
        for position, given in enumerate(list_inputs(inputs), 1)
        for compound in read_input(given, position, template)
    ]
    crystals = {row: c.content for row, c in enumerate(compounds) if isinstance(c.content, Crystal)}
    assignments = [compound.content for compound in compounds if isinstance(compound.content, list)]
    try:
        structures = iter(
            _predict_structures([*crystals.values()], model, hull, template) if crystals else ()
        )
    except InvalidCrystalError as error:
        raise InputError(f"{compounds[list(crystals)[error.position]].source}: {error}") from None
    formulas = iter(predict_assignments(assignments, model, hull, template) if assignments else ())
    rows: list[Row] = [
        next(structures if row in crystals else formulas)
        | {"source": compound.source, "known_id": None, "known_structure": None}
        for row, compound in enumerate(compounds)
    ]
    if reference is not None:
        known = reference.find_known_phases(
            [row["formula"] for row in rows], crystals.get if crystals else None
        )
        for row, known_id, is_match in zip(rows, *known, strict=True):
            row.update(known_id=known_id, known_structure=is_match)
    return rows


def predict_assignments(
    assignments: list[Assignments], model: Model, hull: Hull | None, prototype: Prototype
) -> list[Row]:
    """Return the row of `predict`, up to `target`, for the lowest assignment of each formula."""
    numbers = np.concatenate(assignments)
    scorer = create_scorer(prototype, np.unique(numbers), model, hull, len(numbers))
    columns = to_host(scorer.score(scorer.load_numbers(numbers)))
    lowest = []
    for start, stop in pairwise(accumulate(map(len, assignments), initial=0)):
        distances = columns["e_above_hull"][start:stop]
        lowest.append(start + np.argmax(distances <= distances.min() + _TIE_TOLERANCE))
    columns = {name: values[lowest] for name, values in columns.items()}
    table = build_result_table(scorer.space, columns, numbers[lowest]).drop_columns(["index", "variant"])
    return [row | {"target": scorer.target} for row in table.to_pylist()]


def _predict_structures(
    crystals: list[Crystal], model: Model, hull: Hull | None, prototype: Prototype
) -> list[Row]:
    target = choose_target(model, hull, np.concatenate([crystal.numbers for crystal in crystals]))
    prediction = model.predict(crystals)
    distances = prediction.mean[target].astype(float)
    compositions = [crystal.composition for crystal in crystals]
    if hull is not None and target == "e_form":
        numbers, amounts = np.zeros((2, len(crystals), max(map(len, compositions))), dtype=np.int64)
        for row, composition in enumerate(compositions):
            numbers[row, : len(composition)] = [NUMBERS[symbol] for symbol in composition]
            amounts[row, : len(composition)] = list(composition.values())
        distances -= hull.energy(numbers, amounts)
    lengths = np.linalg.norm([crystal.lattice for crystal in crystals], axis=2)
    nulls = [None] * len(crystals)
    columns = {
        "formula": map(write_formula, compositions),
        **dict.fromkeys(prototype.sites, nulls),
        "c_over_a": (lengths[:, 2] / lengths[:, 0]).tolist(),
        "e_above_hull": distances.tolist(),
        "sigma": prediction.sigma[target].tolist(),
        "e_form": prediction.mean["e_form"].tolist() if "e_form" in model.targets else nulls,
        "target": [target] * len(crystals),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
