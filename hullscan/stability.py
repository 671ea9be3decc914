"""The stability of compounds, without a campaign: screen, predict, relax, and measure against a hull."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ase import Atoms
    from pandas import DataFrame
    from pyarrow import Table
    from pymatgen.core import Composition, Structure

    from dft.hull import Reference

type Compound = str | Path | Composition | Structure | Atoms


def screen_space(
    prototype: str | Path = "ABC2D",
    elements: Iterable[str] | None = None,
    *,
    reference: str | Path | None = None,
    model: str | Path | None = None,
    cutoff: float = 0.2,
    top: int | None = None,
    exact: bool = False,
    relax: bool = False,
    potential: str | Mapping[str, Any] | None = None,
    competitors: bool = True,
    **constraints: Any,
) -> DataFrame:
    """Rank every way to put `elements` on the sites of `prototype`.

    Args:
        prototype: A built-in name, or a structure file.
        elements: The symbols that a site may take. By default H to Bi without the noble gases and Ce to Lu.
        reference: A file of competing phases; by default `HULLSCAN_REFERENCE`. Without either, the hull
            distance is the model's direct output.
        model: A checkpoint; by default the shipped one.
        cutoff: The highest predicted hull distance to keep, in eV/atom.
        top: Keep only so many of the lowest.
        exact: Score every compound with the full network, however large the space.
        relax: Relax all that pass `cutoff` and `top`. Without a reference, the Materials Project's is used.
        potential: As in `relax_structures`.
        competitors: As in `relax_structures`.
        **constraints: Further keys of a campaign file's `space`, such as `sites` or `exclude`.

    Returns:
        One row a compound, lowest first: `index`, `formula`, one column a site, `c_over_a`, `variant`,
        `e_above_hull`, `sigma`, `e_form` and `known_id`. Its `attrs` hold the `prototype` and the filter's
        `recall`. With `relax`, it has the columns of `relax_structures`: `e_above_hull` is then the
        potential's, and `predicted` the network's.

    Raises:
        InputError: A setting is wrong, or the model or the reference lacks an element.
    """
    from pydantic import ValidationError

    from dft.core.errors import InputError
    from screening.engine.inputs import list_inputs
    from screening.spaces import SpaceSettings, build_space
    from screening.stability.ranking import rank_space
    from training.model import Model

    if not relax and (potential or not competitors):
        raise InputError("potential and competitors have no effect without relax=True")
    symbols = None if elements is None else list(map(str, list_inputs(elements)))
    try:
        settings = SpaceSettings(prototype=str(prototype), elements=symbols, **constraints)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None
    space, network = build_space(settings), Model.load(model)
    phases, evaluator = _load_optional_reference(reference, relax), None
    if relax:
        from screening.stability.compounds import StabilityEvaluator, create_potential

        assert phases is not None
        evaluator = StabilityEvaluator(phases, create_potential(potential), competitors, network)
    result = rank_space(space, network, phases, evaluator, cutoff=cutoff, top=top, exact=exact)
    table = _convert_relaxed_table(result.table) if relax else result.table.to_pandas()
    table.attrs = {"prototype": str(prototype), "recall": result.recall}
    return table


def predict_stability(
    compounds: Compound | Iterable[Compound],
    *,
    prototype: str | Path = "ABC2D",
    reference: str | Path | None = None,
    model: str | Path | None = None,
) -> DataFrame:
    """Predict the hull distances of formulas or structures with the graph network.

    Args:
        compounds: Formulas, structure files, pymatgen `Structure` or `Composition` objects, or ASE `Atoms`.
        prototype: The built-in name or structure file that formulas are put on.
        reference: As in `screen_space`.
        model: A checkpoint; by default the shipped one.

    Returns:
        One row a compound, in order: `formula`, one column a site (empty for a structure), `c_over_a`,
        `e_above_hull`, `sigma`, `e_form`, `target` (the model's output that was used), `source`,
        `known_id` and `known_structure`.

    Raises:
        InputError: A formula does not fit the prototype, a structure is disordered or unreadable, or the
            model or the reference lacks an element.
    """
    from pandas import DataFrame

    from screening.engine.predict import predict
    from training.model import Model

    network, phases = Model.load(model), _load_optional_reference(reference)
    return DataFrame(
        predict(compounds, network, phases.hull if phases else None, str(prototype), reference=phases)
    )


def relax_structures(
    compounds: DataFrame | Compound | Iterable[Compound],
    *,
    prototype: str | Path | None = None,
    reference: str | Path | None = None,
    potential: str | Mapping[str, Any] | None = None,
    competitors: bool = True,
    verify: int = 0,
) -> DataFrame:
    """Relax compounds with the universal potential, each within its space group.

    Args:
        compounds: A table from `screen_space` or from this function, a table file, or anything that
            `predict_stability` takes.
        prototype: What formulas are put on. By default the table's own, or else ABC2D.
        reference: A file of competing phases on the potential's scale; by default `HULLSCAN_REFERENCE`, else
            the Materials Project's, downloaded once.
        potential: A model's name, by default `nequix-oam`, or the keys of a campaign file's `potential`.
        competitors: Add the end members of each compound's prototype to its hull.
        verify: So many compounds, nearest the hull first, get the checks and columns of `hullscan verify`.

    Returns:
        One row a compound, in order: `formula`, `e_form`, `e_above_hull`, `converged`, `space_group`,
        `known_id`, `decomposition`, `model_labelled`, `note`, the other columns of `hullscan relax`, and the
        relaxed `structure`. A compound that failed, that has an element which the potential or the
        reference lacks, or whose energy is known to be wrong, has no energies, and its `note` says why.

    Raises:
        InputError: A compound cannot be read, or the potential is unavailable or on another scale.
    """
    from pandas import DataFrame

    from dft.hull import load_reference
    from screening.engine.inputs import list_inputs
    from screening.engine.table_inputs import read_columns
    from screening.spaces.catalogue import find_prototype
    from screening.stability.compounds import StabilityEvaluator, create_potential, read_compounds

    if isinstance(compounds, DataFrame):
        prototype = prototype or compounds.attrs.get("prototype", "ABC2D")
        columns = compounds.astype(object).where(compounds.notna(), None).to_dict("list")
        inputs = read_columns(columns, range(1, len(compounds) + 1), "table", find_prototype(str(prototype)))
    else:
        prototype = prototype or "ABC2D"
        inputs = read_compounds(list_inputs(compounds), find_prototype(str(prototype)))
    evaluator = StabilityEvaluator(load_reference(reference), create_potential(potential), competitors)
    relaxed = (
        evaluator.verify_compounds(inputs, verify) if verify > 0 else evaluator.evaluate_compounds(inputs)
    )
    table = _convert_relaxed_table(relaxed)
    table.attrs = {"prototype": str(prototype)}
    return table


def compute_hull_distances(
    entries: str | Path | DataFrame | Mapping[Any, float] | Iterable[Any],
    *,
    reference: str | Path | None = None,
    together: bool = False,
) -> DataFrame:
    """Measure formation energies against a convex hull.

    Args:
        entries: A path that `hullscan hull` takes; a DataFrame with the columns `formula` and `e_form`;
            pairs or a mapping of a compound (formula, `Composition`, `Structure` or `Atoms`) and its
            formation energy in eV/atom; or pymatgen entries, whose corrected total energies need a reference
            with the column `energy`. All must be on the reference's energy scale.
        reference: A file of competing phases; by default `HULLSCAN_REFERENCE`, else the Materials
            Project's, downloaded once.
        together: Let the entries compete with one another too.

    Returns:
        One row an entry, in order: `formula`, `e_form`, `e_above_hull`, `decomposition` (each phase's share
        of the atoms), `note` and `decomposition_ids`. An entry with an element that the reference lacks has
        no distance.

    Raises:
        InputError: An entry cannot be read, or is on another scale than the reference.
    """
    from pandas import DataFrame

    from dft.hull.table import compute_file_distances
    from hullscan.entries import compute_entry_distances

    if isinstance(entries, str | Path):
        return DataFrame(compute_file_distances([Path(entries)], reference, together=together))
    return DataFrame(compute_entry_distances(entries, reference, together))


def _load_optional_reference(path: str | Path | None, is_required: bool = False) -> Reference | None:
    from screening.engine.targets import load_optional_reference

    return load_optional_reference(path or os.environ.get("HULLSCAN_REFERENCE") or None, is_required)


def _convert_relaxed_table(table: Table) -> DataFrame:
    """The three columns of the relaxed cell become one of pymatgen structures."""
    from numpy import fromiter

    from dft.core.crystal import Crystal
    from dft.io.tables import STRUCTURE_COLUMNS

    names = list(STRUCTURE_COLUMNS)
    frame = table.drop_columns(names).to_pandas(maps_as_pydicts="strict")
    structures = (
        row["numbers"] and Crystal.from_row(row).to_pymatgen() for row in table.select(names).to_pylist()
    )
    # From a list, pandas would unpack structures of equal length into a matrix of sites.
    frame["structure"] = fromiter(structures, object, len(table))
    return frame
