"""`hullscan status`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dft.core.errors import InputError
from dft.core.states import STATES
from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory
from screening.cli.output import print_rows
from screening.results.status import get_campaign_status

app = typer.Typer()

REFRESH_SECONDS = 2.0


@app.command("status")
def print_status(
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    campaign: Annotated[str | None, typer.Option(help="Only this campaign.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until the campaign has finished.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a campaign's progress, its time left, and why calculations failed."""
    from dft.store import open_store

    if watch and as_json:
        raise InputError("--watch draws on a terminal: it cannot be combined with --json")
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # a reason or a path stays on one line for grep
    with open_store(directory, create=False) as store:
        rows = get_campaign_status(store, campaign)
        if as_json:
            print_rows(rows, as_json=True)
        elif not watch:
            console.print(_render_status(rows))
        else:
            with (
                suppress(KeyboardInterrupt),
                Live(_render_status(rows), console=console, auto_refresh=False) as live,
            ):
                while not rows or any(row["state"] != "finished" for row in rows):
                    time.sleep(REFRESH_SECONDS)
                    rows = get_campaign_status(store, campaign)
                    live.update(_render_status(rows), refresh=True)


def _render_status(rows: Sequence[Mapping[str, Any]]) -> RenderableType:
    if not rows:
        return Text("No campaign has started here yet.")
    return Group(
        *(part for row in rows for part in (_render_summary(row), _render_rounds(row), _render_failures(row)))
    )


def _render_summary(row: Mapping[str, Any]) -> Group:
    planned = f" of {row['rounds']}" if row["rounds"] else ""
    detail = row["stop_reason"] if row["state"] == "finished" else row["stage"]
    total = sum(row[state] for state in STATES)
    lines: dict[str, RenderableType] = {
        "round": f"{row['round']}{planned}" + (f": {detail}" if detail else ""),
        "calculations": ", ".join(f"{row[state]:,} {state}" for state in STATES),
    }
    if pending := row["waiting"] + row["running"]:
        lines[""] = ProgressBar(total, total - pending, width=40)
    lines["finds"] = f"{row['finds']:,} of {row['results']:,} results within {row['threshold']} eV/atom"
    if row["new_finds"] or row["known_finds"]:
        lines["finds"] = f"{lines['finds']}: {row['new_finds']:,} new, {row['known_finds']:,} known"
    states = [f"{count:,} {state}" for state, count in row["competing_phase_calculations"].items() if count]
    if row["competing_phases"] or states:
        calculations = f"; calculations: {', '.join(states)}" if states else ""
        lines["competing phases"] = f"{row['competing_phases']:,} added to the hull{calculations}"
    if row["expected_finds_left"] is not None:
        lines["finds left"] = f"about {row['expected_finds_left']:,.0f}"
    if row["compounds_per_second"]:
        lines["screening"] = f"{row['compounds_per_second']:,.0f} compounds a second"
    if row["state"] == "running":
        seconds_left = row["seconds_left"]
        lines["time left"] = (
            "not known yet" if seconds_left is None else f"about {timedelta(seconds=round(seconds_left))}"
        )
    elif row["state"] == "interrupted":
        lines["to continue"] = "repeat the command that started it"
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    for label, value in [*lines.items(), *(("note", note) for note in row["notes"])]:
        grid.add_row(label, value)
    return Group(Text.assemble((row["campaign"], "bold"), f" ({row['state']})"), grid, "")


def _render_rounds(row: Mapping[str, Any]) -> Group:
    table = Table("round", "screened", "passed", "selected", "model error", box=None, pad_edge=False)
    for each in (each for each in row["by_round"] if each["screened"] or each["selected"]):
        counts = (each[key] for key in ("round", "screened", "passed", "selected"))
        error = "" if each["mae"] is None else f"{each['mae']:.3f} eV/atom"
        table.add_row(*("" if count is None else f"{count:,}" for count in counts), error)
    return Group(table, "") if table.rows else Group()


def _render_failures(row: Mapping[str, Any]) -> Group:
    lines = []
    for failure in row["failures"]:
        example = " in ".join(filter(None, [failure["formula"], failure["folder"]]))
        lines.append(Text.assemble((f"{failure['count']:,} failed: ", "red"), str(failure["reason"])))
        lines.append(Text(f"  such as {example}", style="dim", overflow="fold"))
    if other_count := row["failed"] - sum(failure["count"] for failure in row["failures"]):
        lines.append(Text(f"{other_count:,} failed for other reasons", style="red"))
    return Group(*lines)
