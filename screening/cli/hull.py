"""`hullscan hull`."""

from pathlib import Path
from typing import Annotated

import typer

from screening.cli.options import AsJson, ReferenceFile
from screening.cli.output import list_filled_columns, print_rows

app = typer.Typer()

EnergyColumn = Annotated[str, typer.Option(help="The column of formation energies, in eV/atom.")]


@app.command("hull")
def print_hull_distances(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH…",
            help="Tables with formula and e_form, VASP directories, or extxyz and JSON files with energies.",
        ),
    ],
    reference: ReferenceFile = None,
    column: EnergyColumn = "e_form",
    scale: Annotated[str | None, typer.Option(help="The energy scale of files that state none.")] = None,
    together: Annotated[
        bool, typer.Option("--together", help="Let the rows compete with one another too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give each row's signed distance to the convex hull, and what it decomposes to."""
    from dft.core.progress import console
    from dft.hull.table import compute_file_distances

    rows = compute_file_distances(paths, reference, column=column, scale=scale, together=together)
    optional = list_filled_columns(rows, [name for name in ("source", "note") if name in rows[0]])
    columns = ["formula", "e_form", "e_above_hull", "decomposition", *optional]
    print_rows(rows, as_json=as_json, columns=columns)
    if missing := [row for row in rows if row["e_above_hull"] is None]:
        first = f"{missing[0]['formula'] or missing[0]['source']}: {missing[0]['note']}"
        prefix = f"{paths[0]}: " * (len(paths) == 1)
        console.print(f"{prefix}no distance for {len(missing):,} of {len(rows):,} rows, such as {first}")
