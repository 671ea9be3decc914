"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print a list of JSON objects and nothing else.")]
ReferenceFile = Annotated[
    Path | None,
    typer.Option("--reference", envvar="HULLSCAN_REFERENCE", help="The competing phases of the hull."),
]
CampaignDirectory = Annotated[Path, typer.Option("--dir", help="The campaign's directory.")]
ModelFile = Annotated[
    Path | None, typer.Option("--model", help="A checkpoint.", show_default="the shipped model")
]
ForceOverwrite = Annotated[
    bool, typer.Option("--force", help="Replace --out even if this command did not write it.")
]
PotentialName = Annotated[
    str | None,
    typer.Option(
        "--potential",
        help="nequix-oam, 7net-l3i5, 7net-0, or an ASE calculator as module:callable.",
        show_default="nequix-oam",
    ),
]
EnergyScale = Annotated[
    str | None, typer.Option("--energy-scale", help="For an ASE calculator: mp-raw, mp2020 or another scale.")
]
Competitors = Annotated[
    bool, typer.Option("--competitors/--no-competitors", help="Add the prototype's end members to the hull.")
]
_PLACEMENT: dict[str, Any] = {"rich_help_panel": "Where it runs", "show_default": False}
ActorCount = Annotated[
    int | None,
    typer.Option("--actors", help="The number of Ray actors; 0 runs without Ray.", min=0, **_PLACEMENT),
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", help="The address of a Ray cluster to join.", **_PLACEMENT)
]
ShowDashboard = Annotated[
    bool, typer.Option("--dashboard", help="Start Ray with its dashboard.", **_PLACEMENT)
]

DEFAULT_DIRECTORY = Path("campaign")
