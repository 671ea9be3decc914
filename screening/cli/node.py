"""`hullscan node`."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command("node")
def start_node(
    command: Annotated[
        list[str] | None, typer.Argument(help="After --: a command to run on the cluster, and to end with.")
    ] = None,
    join: Annotated[str | None, typer.Option(help="HOST:PORT of the head. Without it, be the head.")] = None,
    host: Annotated[
        str | None,
        typer.Option(
            help="The address by which other nodes reach this one.", show_default="a head: loopback"
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The head's port.")] = 6379,
    nodes: Annotated[
        int, typer.Option(min=1, help="Wait for this many nodes before the command starts.")
    ] = 1,
) -> None:
    """Make this machine a node of a Ray cluster."""
    from screening.cluster.node import run_node

    raise typer.Exit(run_node(command or (), join=join, host=host, port=port, nodes=nodes))
