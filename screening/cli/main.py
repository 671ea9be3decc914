"""The `hullscan` command."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from screening.cli import (
    alloy,
    campaign,
    hull,
    importing,
    node,
    predict,
    relax,
    report,
    results,
    screen,
    status,
    train,
    worker,
)
from screening.cli.failures import describe_failure

INTERRUPTED = 130

app = typer.Typer(
    help="Find stable crystals: rank a space with a graph network, check the best with DFT, and repeat.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (
    campaign,
    screen,
    predict,
    relax,
    status,
    results,
    report,
    hull,
    importing,
    train,
    worker,
    node,
    alloy,
):
    app.add_typer(commands.app)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"hullscan {version('hullscan')}")
        raise typer.Exit


@app.callback()
def read_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. Bad input and a full disk give one line on standard error, and the exit status 2."""
    try:
        app(prog_name="hullscan")
    except Exception as error:
        if (message := describe_failure(error)) is None:
            raise
        print(f"hullscan: {message}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as exit_request:
        if exit_request.code == INTERRUPTED:
            # The command has cleaned up. Unloading libraries whose import was interrupted can take minutes.
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
