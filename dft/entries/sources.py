"""The files and VASP runs that stored entries were imported from: list them, and withdraw their entries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.entries.campaigns import ResultChange, ResultComparison, load_campaign_references

if TYPE_CHECKING:
    from dft.hull import Reference
    from dft.store import Store


@dataclass(frozen=True)
class RemovalSummary:
    sources: list[str]
    removed_count: int  # entries that no other source holds
    changes: list[ResultChange]


def list_sources(store: Store) -> list[dict[str, Any]]:
    """List the imported files and runs.

    Returns:
        One row for each source and scale: `source`, `scale`, `entries`, and how many of those are
        `model_labelled`. A source is an absolute path, or the path as typed if version 0.2.0 imported it.
    """
    return store.entries.count_by_source()


def remove_source(
    store: Store, source: Path | str, *, reference: Reference | None = None, dry_run: bool = False
) -> RemovalSummary:
    """Withdraw the entries of a source. Those that another source also holds stay.

    Args:
        store: The campaign's database.
        source: A name from `list_sources`, a path to that file, a directory that contains sources, or a
            file name that only one source has. The file need not exist any more.
        reference: Used where a campaign's own reference cannot be read.
        dry_run: Report the effect and remove nothing.

    Returns:
        The matching sources, the number of entries removed, and the effect on each campaign.

    Raises:
        InputError: No source matches, or the file name is ambiguous.
    """
    names = _match_sources(str(source), list(dict.fromkeys(row["source"] for row in list_sources(store))))
    withdrawals = store.entries.find_source_ids(names)
    removed = store.entries.find_exclusive_ids(withdrawals)
    comparison = ResultComparison(store, load_campaign_references(store, reference))
    changes = comparison.compare_results(lambda scale: iterate_remaining_entries(store, scale, removed))
    if not dry_run:
        store.entries.withdraw_entries(withdrawals)
    return RemovalSummary(names, len(removed), changes)


def iterate_remaining_entries(store: Store, scale: str, removed: set[str]) -> Iterator[Entry]:
    """Yield the imported entries of `scale`, without structures, whose ids are not in `removed`."""
    return (
        entry for entry in store.entries.iterate_imported(scale, crystals=False) if entry.id not in removed
    )


def find_earlier_sources(store: Store, files: Iterable[Path]) -> dict[str, Path]:
    """Map the names of stored sources to those of the resolved `files` that they stand for."""
    files, earlier = set(files), {}
    for row in list_sources(store):
        path = Path(row["source"]).resolve()
        # Version 0.2.0 recorded a run's vasprun.xml, and not its directory.
        if path not in files and path.name.startswith("vasprun.xml"):
            path = path.parent
        if path in files:
            earlier[row["source"]] = path
    return earlier


def _match_sources(requested: str, names: list[str]) -> list[str]:
    if not requested.strip():
        raise InputError("--remove needs a source; `hullscan import --list` shows them")
    if requested in names:
        return [requested]
    path = Path(requested).expanduser().resolve()
    if matches := [name for name in names if Path(name).resolve().is_relative_to(path)]:
        return matches
    matches = [name for name in names if Path(name).name == requested]
    if len(matches) > 1:
        raise InputError(f"{requested}: {len(matches)} sources have this name: {', '.join(matches[:3])}")
    if not matches:
        raise InputError(
            f"{requested}: no imported entry is from there; `hullscan import --list` shows the sources"
        )
    return matches
