"""Entries stay on disk until every file is read: memory is constant, and bad input stores nothing."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import bson

from dft.core.elements import write_formula
from dft.core.entry import MP2020, Entry
from dft.core.progress import console, create_progress_bar
from dft.core.scales import UNSTATED, normalise_scale_name
from dft.curation import alexandria
from dft.curation.readers import list_input_files, read_records
from dft.curation.rules import RejectionError, get_functional, make_entry
from dft.io.record import Record


class StagedRecord(NamedTuple):
    position: int  # from 1, over all files
    source: str
    formula: str | None
    reason: str | None  # why it is rejected
    entry: Entry | None


class Staging:
    """Every record of some files, as an entry or a rejection. Use it with `contextlib.closing`.

    Args:
        paths: Files, and directories of files or VASP runs.
        scale: The energy scale of records that state none.
        column: A table's column of formation energies.
        allow_model_labelled: False rejects a potential's energies, for callers that do not keep that flag.

    Attributes:
        files: The positions of each file's records, by its resolved path.
        elemental: By scale, each element's lowest total energy in eV/atom.

    Raises:
        InputError: A path is missing, or a file cannot be parsed.
    """

    def __init__(
        self,
        paths: Iterable[Path | str],
        scale: str | None = None,
        column: str = "e_form",
        *,
        allow_model_labelled: bool = False,
    ) -> None:
        files = [file for path in paths for file in list_input_files(Path(path))]
        self.scale = scale and normalise_scale_name(scale)
        self.count = 0
        self.files: dict[Path, range] = {}
        self.elemental: dict[str, dict[str, float]] = {}
        self._allow_model_labelled = allow_model_labelled
        self._functionals: dict[str, str] = {}
        self._warnings: list[str] = []
        self.database = sqlite3.connect("")  # an unlinked file, which a crash does not leave behind
        self.database.execute("CREATE TABLE records (source, formula, reason, entry, pbe_offset)")
        try:
            with create_progress_bar(transient=True) as bar:
                task = bar.add_task("Reading", total=None)
                for file in files:
                    if (resolved := file.resolve()) in self.files:
                        continue
                    first = self.count + 1
                    for record in read_records(file, self.scale, column, warn=self._warnings.append):
                        self._add_record(record, file)
                        bar.advance(task)
                    self.files[resolved] = range(first, self.count + 1)
                    self._check_file_functional(self.files[resolved])
        except BaseException:
            self.close()
            raise
        self._find_elemental_energies()
        for warning, count in Counter(self._warnings).items():
            console.print(f"Warning: {warning}" + (f" ({count:,} entries)" if count > 1 else ""))

    def close(self) -> None:
        """Delete the temporary file."""
        self.database.close()

    def read_batches(self, size: int = 1000, positions: range | None = None) -> Iterator[list[StagedRecord]]:
        """Yield the records at `positions`, by default all, in lists of up to `size`."""
        positions = range(1, self.count + 1) if positions is None else positions
        for start in positions[::size]:
            yield self.read_range(start, min(start + size - 1, positions[-1]))

    def read_range(self, first: int, last: int) -> list[StagedRecord]:
        """Return the records from position `first` to `last`, inclusive."""
        rows = self.database.execute(
            "SELECT rowid, source, formula, reason, entry FROM records WHERE rowid BETWEEN ? AND ?",
            (first, last),
        )
        return [StagedRecord._make([*row, data and _decode_entry(data)]) for *row, data in rows]

    def reject_records(self, reasons: Mapping[int, str]) -> None:
        """Set the reason of the records at these positions. One that is already rejected keeps its own."""
        self.database.executemany(
            "UPDATE records SET reason = ?2 WHERE rowid = ?1 AND reason IS NULL", reasons.items()
        )

    def _add_record(self, record: Record, file: Path) -> None:
        document = offset = None
        try:
            with record.capture_errors():
                if not record.problem:
                    offset = self._check_entry_functional(record)
                    document = bson.encode(self._build_entry(record, file).to_document())
                    self._warnings += record.properties.get("warnings", [])
        except RejectionError as rejection:
            record.problem = str(rejection)
        if offset is not None and abs(offset) > alexandria.MAX_ENTRY_OFFSET:
            document = None
            record.problem = alexandria.describe_offset("its elemental energies are", offset)
        row = (record.source, write_formula(record.composition) or None, record.problem, document, offset)
        self.database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        self.count += 1

    def _check_entry_functional(self, record: Record) -> float | None:
        """The offset from PBE in eV/atom, if the record has one. It then replaces the file name's hint."""
        if record.elemental_energy is None or self.scale not in (None, MP2020):
            return None
        if (offset := alexandria.compute_pbe_offset(record.composition, record.elemental_energy)) is not None:
            record.run_type = "GGA"
        return offset

    def _check_file_functional(self, positions: range) -> None:
        """Where most of a file is not PBE, the entries that fit do so by coincidence."""
        in_file = "rowid BETWEEN ?1 AND ?2 AND pbe_offset IS NOT NULL"
        bounds = positions[0], positions[-1]
        fraction, mean = self.database.execute(
            f"SELECT avg(abs(pbe_offset) > ?3), avg(abs(pbe_offset)) FROM records WHERE {in_file}",
            (*bounds, alexandria.MAX_FILE_OFFSET),
        ).fetchone()
        if fraction is not None and fraction > 0.5:
            reason = alexandria.describe_offset("this file's elemental energies are on average", mean)
            self.database.execute(
                f"UPDATE records SET reason = ?3, entry = NULL WHERE {in_file} AND reason IS NULL",
                (*bounds, reason),
            )

    def _find_elemental_energies(self) -> None:
        # The formula of a pure element is its symbol.
        rows = self.database.execute(
            "SELECT entry FROM records WHERE length(formula) <= 2 AND entry NOT NULL"
        )
        for entry in (_decode_entry(data) for (data,) in rows):
            if len(entry.composition) == 1 and entry.energy is not None and not entry.model_labelled:
                lowest, (symbol,) = self.elemental.setdefault(entry.scale, {}), entry.composition
                lowest[symbol] = min(lowest.get(symbol, float("inf")), entry.energy + entry.correction)

    def _build_entry(self, record: Record, file: Path) -> Entry:
        if record.model_labelled and not self._allow_model_labelled:
            raise RejectionError("model-labelled: its energy is from a potential, not from DFT")
        # A file that names no scale gets one of its own, so that it shares a hull with no other energies.
        entry = make_entry(record, self.scale, unstated=f"{UNSTATED}:{file.name}")
        if (used := get_functional(record)) and used != self._functionals.setdefault(entry.scale, used):
            raise RejectionError(f"functional: {used}, but {entry.scale} is {self._functionals[entry.scale]}")
        return entry


def _decode_entry(data: bytes) -> Entry:
    return Entry.from_document(bson.decode(data))
