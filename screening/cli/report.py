"""`hullscan report`."""

from pathlib import Path
from typing import Annotated

import typer

from dft.core.errors import InputError
from dft.core.progress import console
from screening.cli.options import DEFAULT_DIRECTORY, CampaignDirectory, ForceOverwrite

app = typer.Typer()


@app.command("report")
def write_html_report(
    file: Annotated[
        Path | None,
        typer.Argument(help="A Parquet file of screen, relax or verify.", show_default="the campaign"),
    ] = None,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    out: Annotated[
        Path | None, typer.Option(help="The page to write.", show_default="DIR/report.html, or FILE as .html")
    ] = None,
    campaign: Annotated[str | None, typer.Option(help="Which campaign, if the store has several.")] = None,
    force: ForceOverwrite = False,
) -> None:
    """Write one self-contained HTML page about a campaign, a screen or a relaxation."""
    from screening.results.report.page import write_file_report, write_report

    if file:
        if campaign or directory != DEFAULT_DIRECTORY:
            raise InputError(
                f"{file}: --dir and --campaign select a campaign, so they do not apply to a file"
            )
        out = out or file.parent / f"{file.stem}.html"
        write_file_report(file, out, force=force)
    else:
        from dft.store import open_store

        out = out or directory / "report.html"
        with open_store(directory, create=False) as store:
            write_report(store, out, campaign, force=force, directory=directory)
    console.print(f"Wrote {out}")
