"""`hullscan import`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dft.core.errors import InputError
from dft.core.progress import console
from screening.cli.hull import EnergyColumn
from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory, ReferenceFile
from screening.cli.output import print_rows

if TYPE_CHECKING:
    from dft.entries.campaigns import ResultChange
    from dft.entries.importing import ImportSummary
    from dft.hull import Reference

app = typer.Typer()


@app.command("import")
def import_files(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="JSON, extxyz or table files, or directories of VASP runs.", show_default=False),
    ] = None,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Report the outcome, and change nothing.")
    ] = False,
    scale: Annotated[
        str | None, typer.Option(help="The energy scale, such as mp2020, of files that state none.")
    ] = None,
    column: EnergyColumn = "e_form",
    reference: ReferenceFile = None,
    rejected: Annotated[
        bool, typer.Option("--rejected", help="List the rejected entries, and no others.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Accept entries that are far below the reference's hull.")
    ] = False,
    is_listing: Annotated[bool, typer.Option("--list", help="List the imported sources.")] = False,
    remove: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Withdraw the entries of this file or directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Curate external data into a campaign's store, list what was imported, or withdraw it."""
    if bool(paths) + is_listing + (remove is not None) != 1:
        raise InputError("import takes exactly one of: the files to import, --list, --remove SOURCE")
    if is_listing:
        _print_sources(directory, as_json)
        return
    known = None
    if reference:
        from dft.hull import load_reference

        known = load_reference(reference)
    if remove is not None:
        _remove_source(directory, remove, known, dry_run, as_json)
        return

    from dft.entries.importing import import_entries

    # Verdicts are streamed, since there may be millions. A progress bar redirects sys.stdout.
    output, listed_count = sys.stdout, 0

    def print_verdict(verdict: dict[str, Any]) -> None:
        nonlocal listed_count
        if rejected and verdict["accepted"]:
            return
        if as_json:
            output.write((",\n" if listed_count else "[") + json.dumps(verdict))
        elif rejected:
            output.write(f"{verdict['source']}  {verdict['formula'] or ''}  {verdict['reason']}\n")
        listed_count += 1

    summary = import_entries(
        paths or [],
        directory,
        scale=scale,
        column=column,
        reference=known,
        report=print_verdict,
        dry_run=dry_run,
        force=force,
    )
    if as_json:
        print("]" if listed_count else "[]")
    _print_summary(summary, directory, dry_run, show_examples=not (rejected or as_json))


def _print_summary(summary: ImportSummary, directory: Path, dry_run: bool, show_examples: bool) -> None:
    from dft.core.scales import UNSTATED

    accepted, rejected = summary.accepted.total(), summary.rejected.total()
    outcome = f"stored in {directory}" if accepted and not dry_run else "nothing stored"
    console.print(f"{accepted + rejected:,} entries: {accepted:,} accepted, {rejected:,} rejected; {outcome}")
    for name, count in summary.accepted.most_common():
        note = " (they join no other hull: see --scale)" if name.startswith(UNSTATED) else ""
        console.print(f"{count:>10,} accepted on the scale {name}{note}")
    for kind, count in summary.rejected.most_common():
        example = f" (first: {summary.examples[kind]})" if show_examples else ""
        console.print(f"{count:>10,} rejected: {kind}{example}")
    if summary.removed_count:
        verb = "would be removed" if dry_run else "removed"
        console.print(f"{summary.removed_count:>10,} earlier entries of the same files {verb}")
    if rejected > len(summary.rejected) and show_examples:
        console.print("--rejected lists each with its reason.")
    _print_changes(summary.changes, dry_run)


def _print_changes(changes: Iterable[ResultChange], dry_run: bool) -> None:
    for change in changes:
        verb = "would change" if dry_run else "changes"
        line = f"This {verb} {change.changed_count:,} of {change.result_count:,} results of {change.campaign}"
        if change.changed_count:
            line += f", by up to {change.max_change:.3f} eV/atom"
            line += f"; its finds go from {change.finds_before:,} to {change.finds_after:,}"
            line += "" if dry_run else " at the next `hullscan run`"
        console.print(f"{line}.")


def _print_sources(directory: Path, as_json: bool) -> None:
    from dft.entries.sources import list_sources
    from dft.store import open_store

    with open_store(directory, create=False) as store:
        rows = list_sources(store)
    print_rows(rows, as_json=as_json)
    if not rows:
        console.print(f"{directory} has no imported entries.")


def _remove_source(
    directory: Path, source: str, reference: Reference | None, dry_run: bool, as_json: bool
) -> None:
    from dataclasses import asdict

    from dft.entries.sources import remove_source
    from dft.store import open_store

    with open_store(directory, create=False) as store:
        summary = remove_source(store, source, reference=reference, dry_run=dry_run)
    if as_json:
        print_rows([asdict(summary)], as_json=True)
    names = summary.sources[0] if len(summary.sources) == 1 else f"{len(summary.sources):,} sources"
    console.print(f"{'Would remove' if dry_run else 'Removed'} {summary.removed_count:,} entries of {names}.")
    _print_changes(summary.changes, dry_run)
