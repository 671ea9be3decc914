"""One attempt at a claimed calculation, and the recording of its outcome."""

import errno
import json
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import bson

from dft.calculators.calculator import Calculator, create_calculator
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import CalculationError, InputError
from dft.processes.signals import StopRequest, StopRequested
from dft.store.documents import CalculationDocument
from dft.store.store import Repositories
from dft.workflows.job import compute_method_digest
from dft.workflows.state import HEARTBEAT_SECONDS, JobStates
from dft.workflows.steps import check_drop_limit, choose_start_structure, validate_entry

MAX_PROPERTY_BYTES = 100_000  # a larger one goes to a file: a document holds 16 MB
MAX_CONTINUATIONS = 30  # a relaxation that is still moving after so many wall times will not end
MAX_REASON_LENGTH = 1000
_DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT}


class DiskFullError(Exception):
    pass


@dataclass
class WorkerContext:
    """What a worker brings to its jobs, and what they tell it."""

    directory: Path
    stop: StopRequest = field(default_factory=StopRequest)
    calculator: Calculator | None = None  # its own, for the jobs of that method
    owner: dict[str, Any] | None = None  # the campaign's process, if it started this worker
    machine_error: Exception | None = None  # InputError or DiskFullError; not the job's fault
    job_count: int = 0  # that it has finished with
    consecutive_failures: int = 0  # of DFT runs
    chunk_size: int = 32  # calculations of a batch that it relaxes in one call; adapted to its speed


class Attempt:
    def __init__(self, store: Repositories, calculation: CalculationDocument, context: WorkerContext) -> None:
        self.store, self.states = store, JobStates(store)
        self.calculation, self.context = calculation, context
        self.starts = [Crystal.from_row(row) for row in calculation["starts"]]
        self.dft_code: Calculator | None = None  # once it has started
        # A directory for each attempt: the worker of an earlier one may be only silent, and still writing.
        identifier = calculation["_id"]
        name = f"{calculation['formula'][:40]}-{identifier[:12]}-{calculation['attempts']}"
        self.directory = context.directory / "calculations" / identifier[:2] / name

    def run_calculation(self) -> None:
        """Record the outcome. Whatever gave no result is raised again, so that FireWorks shows it too."""
        identifier = self.calculation["_id"]
        try:
            # An earlier attempt may have been interrupted between storing its entry and its state.
            stored = self.store.entries.get_entries([identifier] if self.calculation["attempts"] > 1 else [])
            with send_heartbeats(
                lambda: self.states.report_progress(self.calculation, self._read_geometry())
            ):
                if entry := stored.get(identifier) or self._compute_entry():
                    self.states.ingest_entry(identifier, entry)
                    self.context.consecutive_failures = 0
        except (Exception, StopRequested, KeyboardInterrupt) as error:
            self._record_error(error)
            raise
        finally:
            with suppress(OSError):
                self.directory.rmdir()  # if it is empty, as with replay

    def _compute_entry(self) -> Entry | None:
        """None if the calculation is dropped."""
        calculation, starts = self.calculation, self.starts
        with self.context.stop.allow_interruption():
            calculator = create_worker_calculator(calculation, starts[0].composition, self.context)
            self.directory.mkdir(parents=True, exist_ok=True)
            if calculator.is_dft:
                self.dft_code = calculator
                start, e_form = choose_start_structure(calculation, calculator)
        if calculator.is_dft:
            if reason := check_drop_limit(calculation, e_form):
                self.states.end_run(calculation, "dropped", reason, pre_relaxed_e_form=e_form)
                return None
            self.states.report_progress(
                calculation, start, folder=str(self.directory), pre_relaxed_e_form=e_form
            )
            starts = [start]
        with self.context.stop.allow_interruption():
            entry = self._find_lowest_entry(calculator, starts)
        return self._move_large_properties(entry)

    def _find_lowest_entry(self, calculator: Calculator, starts: list[Crystal]) -> Entry:
        entries, errors = [], []
        for start in starts:
            try:
                entries.append(validate_entry(calculator.calculate(start, self.directory), self.starts))
            except CalculationError as error:
                errors.append(error)
        if not entries:
            raise errors[0]
        return min(entries, key=lambda entry: entry.comparable_energy)

    def _move_large_properties(self, entry: Entry) -> Entry:
        properties = dict(entry.properties)
        for name, value in entry.properties.items():
            if len(bson.encode({name: value})) > MAX_PROPERTY_BYTES:
                file = self.directory / f"{name}.json"
                file.write_text(json.dumps(value))
                properties[name] = {"file": str(file)}
        return replace(entry, properties=properties)

    def _read_geometry(self) -> Crystal | None:
        return self.dft_code.read_last_geometry(self.directory) if self.dft_code else None

    def _record_error(self, error: BaseException) -> None:
        states, calculation, context = self.states, self.calculation, self.context
        # A batch system signals the program too, whose death may be noticed first.
        if context.stop.signal or isinstance(error, KeyboardInterrupt):
            states.report_progress(calculation, geometry := self._read_geometry())
            if context.stop.signal == signal.SIGTERM:
                # Only a worker's first job had the whole wall time to take a step in.
                is_stuck = geometry is None and not context.job_count
                fault = is_stuck or calculation["attempts"] >= MAX_CONTINUATIONS
                states.release_run(calculation, "stopped by SIGTERM, as at the wall time", fault=fault)
            else:
                states.release_run(calculation, "interrupted", fault=False)
        elif error is context.machine_error:
            states.release_run(calculation, format_reason(error), fault=False)
        elif _is_disk_full(error) or (self.dft_code and not has_disk_space(self.directory)):
            context.machine_error = DiskFullError(f"the disk of {context.directory} is full")
            states.report_progress(calculation, self._read_geometry())
            states.release_run(calculation, str(context.machine_error), fault=False)
        else:
            context.consecutive_failures += self.dft_code is not None
            if isinstance(error, CalculationError):
                states.end_run(calculation, "failed", format_reason(error))
            else:
                traceback.print_exception(error)
                states.release_run(calculation, f"{type(error).__name__}: {format_reason(error)}", fault=True)


def create_worker_calculator(
    calculation: CalculationDocument, elements: Iterable[str], context: WorkerContext
) -> Calculator:
    """Create the calculator of `calculation`, or set and raise `context.machine_error`."""
    try:
        calculator = context.calculator or create_calculator(
            calculation["calculator"], calculation["settings"]
        )
        calculator.check(elements)
        if compute_method_digest(calculator) != calculation["method"]:
            raise InputError(f"its {calculator.name} is not set up as it was when the job was submitted")
    except (ValueError, ImportError) as error:  # InputError, or settings from another release
        context.machine_error = InputError(f"this worker cannot run {calculation['formula']}: {error}")
        raise context.machine_error from error
    return calculator


@contextmanager
def send_heartbeats(report_progress: Callable[[], None]) -> Iterator[None]:
    """Call `report_progress` on a thread every `HEARTBEAT_SECONDS`, for the length of a `with` block."""
    ended = threading.Event()

    def report_periodically() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            report_progress()

    threading.Thread(target=report_periodically, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def has_disk_space(directory: Path) -> bool:
    """Found by writing: a quota does not show in the free space, and DFT only truncates its files."""
    try:
        with tempfile.TemporaryFile(dir=directory) as probe:
            probe.write(os.urandom(4 << 20))
            os.fsync(probe.fileno())
    except OSError as error:
        return not _is_disk_full(error)
    return True


def _is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS


def format_reason(error: BaseException) -> str:
    return " ".join(str(error).split())[:MAX_REASON_LENGTH]
