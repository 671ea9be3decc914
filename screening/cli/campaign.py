"""`hullscan init` and `hullscan run`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory
from screening.cli.output import list_filled_columns, print_rows

app = typer.Typer()


@app.command("init")
def init_campaign(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("campaign.yaml"),
) -> None:
    """Write a commented campaign file."""
    from dft.core.progress import console
    from screening.campaign.file import write_template

    write_template(file)
    console.print(f"Wrote {file}. Edit it, then: hullscan run {file}")


@app.command("run")
def start_campaign(
    file: Annotated[Path | None, typer.Argument(help="A campaign file.", show_default="the example")] = None,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    reference: Annotated[
        Path | None, typer.Option(help="The competing phases of the hull, instead of the file's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a campaign, or resume it after any interruption."""
    from screening.campaign.file import EXAMPLE, read_settings

    settings = read_settings(file or EXAMPLE, **({"reference": reference.absolute()} if reference else {}))
    from screening.campaign.run import run as run_campaign  # slow, so after the file is validated

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # treat a batch system's SIGTERM as Ctrl-C
    rows = run_campaign(settings, directory)
    keys = list(rows[0]) if rows else ["c_over_a"]
    columns = [*keys[: keys.index("c_over_a") + 1], "e_above_hull", "calculator"]
    columns += list_filled_columns(rows, ["known_id", "distortion", "dynamically_stable", "checks"])
    if not as_json:
        rows = [
            row | {"calculator": row["calculator"] + " (model-labelled)" * row["model_labelled"]}
            for row in rows
        ]
    print_rows(
        rows, as_json=as_json, columns=[*columns, "decomposition", *list_filled_columns(rows, ["note"])]
    )
