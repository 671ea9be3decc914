"""Curate external data into a store."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dft.core.entry import MP2020, Entry
from dft.core.errors import CalculationError
from dft.core.progress import console, create_progress_bar
from dft.curation.staging import StagedRecord, Staging
from dft.entries.campaigns import ResultChange, ResultComparison, load_campaign_references
from dft.entries.duplicates import compute_fingerprint, resolve_entry_id
from dft.entries.ingestion import complete_waiting
from dft.entries.outliers import UNIT_HINT, find_outliers, reject_wrong_unit_file
from dft.entries.sources import find_earlier_sources, iterate_remaining_entries
from dft.entries.stored import FORCED

if TYPE_CHECKING:
    from dft.hull import Reference
    from dft.store import Store


@dataclass
class ImportSummary:
    """What an import did, or in a dry run would do."""

    accepted: Counter[str] = field(default_factory=Counter)  # by scale
    rejected: Counter[str] = field(default_factory=Counter)  # by kind of reason
    examples: dict[str, str] = field(default_factory=dict)  # the first rejection of each kind
    removed_count: int = 0  # stored entries that the new versions of their files no longer hold
    changes: list[ResultChange] = field(default_factory=list)


def import_entries(
    paths: Iterable[Path | str],
    destination: Store | Path | str | None,
    *,
    scale: str | None = None,
    column: str = "e_form",
    reference: Reference | None = None,
    report: Callable[[dict[str, Any]], None] | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> ImportSummary:
    """Import files. A file that was imported before replaces its earlier entries.

    Entries are checked against the reference of each campaign in the store. VASP runs that a campaign
    exported complete their jobs.

    Args:
        paths: Files, and directories of files or VASP runs.
        destination: A store or a campaign's directory. None is a dry run without a store.
        scale: The energy scale of files that state none.
        column: A table's column of formation energies in eV/atom.
        reference: A further reference to check the entries against.
        report: Called with each record's `source`, `formula`, `accepted`, `reason` and `scale`, in the order
            of the files. An accepted record with tolerated settings also has `warnings`.
        dry_run: Compare with the store, if there is one, and write nothing.
        force: Accept entries however far they lie below the references' hulls.

    Returns:
        The counts, and the effect on each campaign's results.

    Raises:
        InputError: A file is missing or cannot be parsed, or the store cannot be opened. Nothing is stored.
    """
    with ExitStack() as stack:
        staging = stack.enter_context(closing(Staging(paths, scale, column, allow_model_labelled=True)))
        if isinstance(destination, Path | str):
            from dft.store.store import has_database, open_store

            is_needed = not dry_run or has_database(Path(destination))
            destination = (
                stack.enter_context(open_store(destination, create=not dry_run)) if is_needed else None
            )
        campaigns = {} if destination is None else load_campaign_references(destination, reference)
        references = [] if force else list(dict.fromkeys(filter(None, [reference, *campaigns.values()])))
        comparison = None if destination is None else ResultComparison(destination, campaigns)
        importer = _Importer(staging, destination, dry_run=dry_run, force=force)
        with create_progress_bar(transient=True) as bar:
            task = bar.add_task("Curating", total=staging.count)
            for file, positions in staging.files.items():
                importer.reject_outliers(positions, references)
                for record in importer.import_file(file):
                    _count_record(record, importer.summary)
                    if report:
                        report(_describe_record(record))
                    bar.advance(task)
        importer.withdraw_replaced_entries()
        if comparison:
            importer.summary.changes = comparison.compare_results(
                importer.iterate_entries if dry_run else None
            )
        return importer.summary


def _count_record(record: StagedRecord, summary: ImportSummary) -> None:
    if record.reason:
        kind = record.reason.partition(":")[0]
        summary.rejected[kind] += 1
        summary.examples.setdefault(kind, f"{record.source}: {record.reason}")
    elif record.entry:
        summary.accepted[record.entry.scale] += 1


def _describe_record(record: StagedRecord) -> dict[str, Any]:
    _, source, formula, reason, entry = record
    verdict = {"source": source, "formula": formula, "accepted": not reason, "reason": reason}
    warnings = entry and not reason and entry.properties.get("warnings")
    return verdict | {"scale": entry and entry.scale} | ({"warnings": warnings} if warnings else {})


class _Importer:
    """New entries are written before replaced ones are withdrawn, so an interrupted import loses nothing."""

    def __init__(self, staging: Staging, store: Store | None, *, dry_run: bool, force: bool) -> None:
        self.summary = ImportSummary()
        self._staging, self._store, self._force = staging, store, force
        self._output = None if dry_run else store
        self._earlier: dict[Path, dict[str, set[str]]] = {}  # for each file, stored ids by source
        if store and (files := find_earlier_sources(store, staging.files)):
            for name, identifiers in store.entries.find_source_ids(files).items():
                self._earlier.setdefault(files[name], {})[name] = identifiers
        self._withdrawals: dict[str, set[str]] = {}  # ids by source
        self._removed: set[str] = set()
        staging.database.execute("CREATE TABLE kept (id PRIMARY KEY, position) WITHOUT ROWID")
        staging.database.execute("CREATE TABLE confirmed (id PRIMARY KEY) WITHOUT ROWID")

    def reject_outliers(self, positions: range, references: Sequence[Reference]) -> None:
        suspect_count = 0
        for batch in self._staging.read_batches(positions=positions):
            # The campaign checks the results of its own jobs, with its prediction for each.
            external = [record for record in batch if not self._get_job_id(record)]
            reasons = find_outliers(external, self._staging.elemental, references)
            self._staging.reject_records(reasons)
            suspect_count += sum(UNIT_HINT in reason for reason in reasons.values())
        reject_wrong_unit_file(self._staging, positions, suspect_count)

    def import_file(self, file: Path) -> Iterator[StagedRecord]:
        """Store the file's new entries, and yield each of its records with the final reason."""
        earlier = self._earlier.pop(file, {})
        unmatched: set[str] = set().union(*earlier.values())
        has_valid_record = False
        for batch in self._staging.read_batches(positions=self._staging.files[file]):
            entries, reasons = {}, {}
            for record in batch:
                if record.entry and not record.reason:
                    has_valid_record = True
                    if job_id := self._get_job_id(record):
                        reasons[record.position] = self._complete_job(replace(record.entry, id=job_id))
                    else:
                        entries[record.position] = self._mark_entry(record.entry)
            reasons |= self._store_entries(entries, str(file), unmatched)
            yield from (
                record._replace(reason=reasons.get(record.position, record.reason)) for record in batch
            )
        if has_valid_record:
            # Matched entries were recorded under the absolute path, which replaces any other spelling.
            self._withdrawals |= {
                name: unmatched if name == str(file) else ids for name, ids in earlier.items()
            }
        elif unmatched:
            console.print(
                f"Warning: {file} has no valid entry, so its {len(unmatched):,} earlier entries stay; "
                "--remove withdraws them"
            )

    def withdraw_replaced_entries(self) -> None:
        if self._store is None:
            return
        query = "SELECT 1 FROM confirmed WHERE id = ?"
        self._removed = {
            identifier
            for identifier in self._store.entries.find_exclusive_ids(self._withdrawals)
            if not self._staging.database.execute(query, (identifier,)).fetchone()
        }
        self.summary.removed_count = len(self._removed)
        if self._output:
            self._output.entries.withdraw_entries(self._withdrawals)

    def iterate_entries(self, scale: str) -> Iterator[Entry]:
        """Yield the imported entries of `scale` that the store would hold after a dry run."""
        assert self._store is not None
        yield from iterate_remaining_entries(self._store, scale, self._removed)
        for (position,) in self._staging.database.execute("SELECT position FROM kept"):
            if (entry := self._read_staged_entry(position)).scale == scale:
                yield self._mark_entry(entry)

    def _mark_entry(self, entry: Entry) -> Entry:
        return replace(entry, properties=entry.properties | {FORCED: True}) if self._force else entry

    def _read_staged_entry(self, position: int) -> Entry:
        entry = self._staging.read_range(position, position)[0].entry
        assert entry is not None
        return entry

    def _get_job_id(self, record: StagedRecord) -> str | None:
        """The calculation that a record completes, if it is a run that the campaign exported."""
        run_id = record.entry and record.entry.scale == MP2020 and record.entry.properties.get("run_id")
        return (
            run_id if run_id and self._store and self._store.calculations.get_document(run_id, []) else None
        )

    def _complete_job(self, entry: Entry) -> str | None:
        """The reason why the entry is not used, or None."""
        assert self._store is not None
        calculation = self._store.calculations.get_document(entry.id, ["state"])
        if calculation and calculation["state"] == "done":
            return "duplicate: its calculation already has a result"
        try:
            if self._output:
                complete_waiting(self._output, [entry])
        except CalculationError as error:
            return f"failed run: {error}"
        return None

    def _store_entries(self, entries: dict[int, Entry], source: str, unmatched: set[str]) -> dict[int, str]:
        """Write the new and the changed entries, and return each duplicate's reason by position.

        The ids that occur are removed from `unmatched`, the source's earlier entries.
        """
        database, store = self._staging.database, self._store
        fingerprints = {position: compute_fingerprint(entry) for position, entry in entries.items()}
        stored: dict[str, Entry | None] = dict.fromkeys(fingerprints.values())
        if store is not None:
            stored |= store.entries.get_entries(stored)

        def find_entry(identifier: str) -> Entry | None:
            if row := database.execute("SELECT position FROM kept WHERE id = ?", (identifier,)).fetchone():
                return self._read_staged_entry(row[0])
            if identifier in stored or store is None:
                return stored.get(identifier)
            return store.entries.get_entries([identifier]).get(identifier)

        new, changed, identifiers, reasons = [], [], [], {}
        for position, entry in entries.items():
            identifier, duplicate = resolve_entry_id(entry, fingerprints[position], find_entry)
            entry = replace(entry, id=identifier)
            if duplicate is None:
                new.append(entry)
            elif duplicate.id and identifier in unmatched and _is_correction(entry, duplicate):
                changed.append(entry)
            else:
                relation = "already stored from" if duplicate.id else "same as"
                reasons[position] = f"duplicate: {relation} {duplicate.source}"
            if position not in reasons:
                database.execute("INSERT INTO kept VALUES (?, ?)", (identifier, position))
            if duplicate:
                database.execute("INSERT OR IGNORE INTO confirmed VALUES (?)", (identifier,))
                identifiers.append(identifier)
            unmatched.discard(identifier)
        if self._output:
            self._output.entries.add_imported_entries(new, source)
            self._output.entries.add_source(identifiers, source)
            self._output.entries.update_entries(changed)
        return reasons


def _is_correction(entry: Entry, stored: Entry) -> bool:
    """Whether an entry differs from its stored duplicate in more than its position in the file."""
    documents = entry.to_document(), stored.to_document()
    first, second = (json.dumps(document | {"source": ""}, sort_keys=True) for document in documents)
    return first != second
