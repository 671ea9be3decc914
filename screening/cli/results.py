"""`hullscan query` and `export`."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from dft.core.errors import InputError
from dft.core.progress import console
from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory, ForceOverwrite
from screening.cli.output import list_filled_columns, print_rows

app = typer.Typer()

TABLE_ROWS = 50
TABLE_COLUMNS = [
    "lattice",
    "n_atoms",
    "c_over_a",
    "e_above_hull",
    "band_gap",
    "magnetization",
    "round",
    "calculator",
    "known_id",
    "distortion",
    "dynamically_stable",
    "checks",
    "decomposition",
    "source",
    "note",
]
FILTERS: dict[str, tuple[Any, str]] = {
    "elements": (list[str], "Has all of these elements, as in K,F."),
    "without": (list[str], "Has none of these elements."),
    "site": (list[str], "A site holds one of these elements, as in A=K,Rb. Repeat it for other sites."),
    "formula": (str, "Has this composition, in any order of the elements."),
    "max_distance": (float, "The maximum distance above the hull, in eV/atom."),
    "min_gap": (float, "Has at least this band gap, in eV."),
    "max_gap": (float, "Has at most this band gap, in eV."),
    "magnetic": (bool, "Has a moment of over 0.1 μB/cell, or has none."),
    "known": (bool, "Has a composition that the reference lists, or a new one."),
    "round": (int, "Was chosen in this round."),
    "calculator": (str, "Is from this calculator."),
    "campaign": (str, "Belongs to this campaign."),
    "limit": (int, "The maximum number of results, nearest the hull first."),
}


def _add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer one option for each of FILTERS instead of the command's `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    for name, (kind, text) in FILTERS.items():
        flags = ["--known/--new"] * (name == "known")
        option = Annotated[kind | None, typer.Option(*flags, help=text, rich_help_panel="Filters")]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return command


def _parse_filters(options: dict[str, Any]) -> dict[str, Any]:
    sites: dict[str, list[str]] = {}
    for text in options.pop("site") or []:
        site, _, symbols = text.rpartition("=")
        if not site or not _split_symbols([symbols]):
            raise InputError(f"--site {text!r} is not of the form A=K,Rb")
        sites.setdefault(site.strip(), []).extend(_split_symbols([symbols]))
    return (
        options
        | {key: _split_symbols(options[key] or []) for key in ("elements", "without")}
        | {"sites": sites}
    )


def _split_symbols(lists: list[str]) -> list[str]:
    return ",".join(lists).replace(",", " ").split()


@app.command("query")
@_add_filter_options
def print_results(
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    imported: Annotated[
        bool,
        typer.Option("--imported", help="Not results, but the imported entries with their hull distances."),
    ] = False,
    reference: Annotated[
        Path | None,
        typer.Option(help="With --imported: the competing phases.", show_default="the campaign's"),
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """List results, nearest the hull first."""
    from dft.store import open_store
    from screening.query import get_site_names, query

    filters = _parse_filters(options)
    if reference and not imported:
        raise InputError("--reference needs --imported: results keep the hull of their campaign")
    find_rows: Callable[..., list[dict[str, Any]]] = query
    if imported:
        from screening.results.imported import query_imported

        find_rows = partial(query_imported, reference=reference)
    is_truncated = not as_json and filters["limit"] is None
    with open_store(directory, create=False) as store:
        rows = find_rows(store, **filters | ({"limit": TABLE_ROWS + 1} if is_truncated else {}))
        columns = ["formula", *get_site_names(store, filters["campaign"]), *TABLE_COLUMNS]
    shown = rows[:TABLE_ROWS] if is_truncated else rows
    filled = list_filled_columns(shown, columns)
    print_rows(shown, as_json=as_json, columns=filled)
    if not rows:
        console.print("No result matches.")
    if len(shown) < len(rows):
        console.print(f"These are the first {TABLE_ROWS}: --limit or --json gives more.")
    if not as_json and any(row["model_labelled"] for row in shown):
        console.print("Results from a potential are model-labelled, not DFT.")


@app.command("export")
@_add_filter_options
def export_to_file(
    out: Annotated[
        Path, typer.Option(help="The file to write, or a new directory for cif, poscar and vasp.")
    ],
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    format: Annotated[
        str | None,
        typer.Option(
            help="csv, parquet, extxyz, entries (pymatgen), cif, poscar, or vasp (input directories).",
            show_default="by the file's suffix",
        ),
    ] = None,
    waiting: Annotated[
        bool, typer.Option("--waiting", help="Not results, but input directories for the waiting VASP jobs.")
    ] = False,
    force: ForceOverwrite = False,
    **options: Any,
) -> None:
    """Write results as tables, structures, pymatgen entries or VASP inputs."""
    from dft.store import open_store
    from screening.results.export import export_results

    if waiting and (format not in (None, "vasp") or any(value is not None for value in options.values())):
        raise InputError("--waiting writes every waiting VASP job: it takes no filter and no other format")
    if waiting and out.is_file():
        raise InputError(f"{out} is a file: --waiting writes into a directory")
    with open_store(directory, create=False) as store:
        if waiting:
            from dft.workflows.exported import export_waiting

            console.print(f"{len(export_waiting(store, out)):,} input directories are in {out}")
            return
        count = export_results(store, out, format, force=force, **_parse_filters(options))
    hint = "; for the jobs that wait for VASP, add --waiting" if format == "vasp" and not count else ""
    console.print(f"Wrote {count:,} results to {out}{hint}")
