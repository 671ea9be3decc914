"""Hull distances for a user's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dft.core.errors import InputError
from dft.hull.reference import check_energy_unit, get_table_scale, load_reference, locate_formula_errors
from dft.io.structures import JSON_SUFFIXES, XYZ_SUFFIXES, get_format_suffix
from dft.io.tables import read_table


def compute_file_distances(
    paths: Sequence[Path],
    reference: Path | str | None = None,
    *,
    column: str = "e_form",
    scale: str | None = None,
    together: bool = False,
) -> list[dict[str, Any]]:
    """Use `compute_table_distances` for one table without `scale`, else `compute_calculation_distances`."""
    is_table = not paths[0].is_dir() and get_format_suffix(paths[0]) not in (
        *JSON_SUFFIXES,
        *XYZ_SUFFIXES,
        ".xml",
    )
    if len(paths) == 1 and is_table and scale is None:
        return compute_table_distances(paths[0], reference, column=column, together=together)
    from dft.hull.calculations import compute_calculation_distances

    return compute_calculation_distances(paths, reference, column=column, scale=scale, together=together)


def compute_table_distances(
    path: Path | str, reference: Path | str | None = None, *, column: str = "e_form", together: bool = False
) -> list[dict[str, Any]]:
    """Compute the hull distance of each row of a table.

    Args:
        path: A table with a `formula` column and formation energies.
        reference: The argument of `load_reference`.
        column: The column of formation energies, in eV/atom.
        together: Whether the rows also compete with one another.

    Returns:
        The rows of `Hull.distances`, in the table's order.

    Raises:
        InputError: A table is unreadable, empty or not in eV/atom, or the scales differ.
    """
    path = Path(path)
    table = read_table(path, {"formula": str, column: float}, {"scale": str, "model_labelled": bool})
    if not len(table):
        raise InputError(f"{path}: has no rows")
    check_energy_unit(path, table, column)
    scale = get_table_scale(path, table)
    hull = load_reference(reference).hull
    if scale not in (None, hull.scale):
        raise InputError(
            f"{path}: its energies are on the scale {scale}, but the reference is on {hull.scale}"
        )
    formulas, e_form = table["formula"].to_pylist(), table[column].to_pylist()
    with locate_formula_errors(path, table):
        if together:
            if (
                "model_labelled" in table.column_names
                and len({*map(bool, table["model_labelled"].to_pylist())}) > 1
            ):
                raise InputError(f"{path}: model-labelled rows cannot compete with DFT results")
            hull = hull.add(formulas, e_form, hull.scale)
        return hull.distances(formulas, e_form, with_ids=True)
