"""Store the result of a calculation, whether a worker produced it or it was imported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.entries.validation import validate_entry

if TYPE_CHECKING:
    from dft.store.store import Repositories


def ingest_entries(store: Repositories, entries: Sequence[Entry], **fields: Any) -> None:
    """Store `entries` and mark their calculations as done. A second entry for one changes nothing.

    Args:
        store: The campaign's database.
        entries: Validated results, whose ids are those of their calculations.
        **fields: Further fields to set in the calculations' documents.
    """
    store.entries.add_entries(entries)
    unfinished = {"_id": {"$in": [entry.id for entry in entries]}, "state": {"$ne": "done"}}
    store.calculations.update_matching(unfinished, fields | {"state": "done", "reason": None}, "finished")


def complete_waiting(store: Repositories, entries: Iterable[Entry]) -> int:
    """Complete exported jobs with the entries that were read from their directories.

    Args:
        store: The campaign's database.
        entries: Entries whose ids are those of their calculations.

    Returns:
        The number of calculations that were not done before.

    Raises:
        CalculationError: An entry is implausible, or has another composition than its job.
    """
    by_id = {entry.id: entry for entry in entries}
    unfinished = [found for found in store.calculations.find_by_ids(by_id) if found["state"] != "done"]
    for calculation in unfinished:
        entry = by_id[calculation["_id"]]
        result = validate_entry(entry, [Crystal.from_row(row) for row in calculation["starts"]])
        directory = str(Path(entry.source).absolute().parent)
        ingest_entries(store, [replace(result, source=calculation["calculator"])], folder=directory)
        store.launchpad.reset_firework(calculation | {"state": "done"}, "COMPLETED")
    return len(unfinished)
