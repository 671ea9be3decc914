"""One attempt at a batch: calculations that a calculator relaxes together, stored with bulk writes."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from dft.calculators.calculator import BatchCalculator
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import CalculationError
from dft.processes.signals import StopRequested
from dft.store.documents import CalculationDocument
from dft.store.store import Repositories
from dft.workflows.attempt import WorkerContext, create_worker_calculator, format_reason, send_heartbeats
from dft.workflows.state import JobStates
from dft.workflows.steps import validate_entry

CHUNK_SECONDS = 20  # of work between two writes, which an interruption loses


def run_batch(store: Repositories, calculations: list[CalculationDocument], context: WorkerContext) -> None:
    """Record the outcome of each of the claimed `calculations`. After an error the unfinished ones wait."""
    states, first = JobStates(store), calculations[0]
    groups = [[Crystal.from_row(row) for row in calculation["starts"]] for calculation in calculations]
    try:
        with send_heartbeats(lambda: states.report_progress(first)):
            with context.stop.allow_interruption():
                elements = {symbol for starts in groups for symbol in starts[0].composition}
                calculator = cast(BatchCalculator, create_worker_calculator(first, elements, context))
            offset = 0
            while chunk := groups[offset : offset + context.chunk_size]:
                start_time = time.monotonic()
                with context.stop.allow_interruption():
                    outcomes = _relax_groups(calculator, chunk)
                context.chunk_size = 1 + int(len(chunk) * CHUNK_SECONDS / (time.monotonic() - start_time))
                entries, reasons = [], {}
                for calculation, starts, outcome in zip(calculations[offset:], chunk, outcomes, strict=False):
                    try:
                        if isinstance(outcome, CalculationError):
                            raise outcome
                        entries.append(validate_entry(replace(outcome, id=calculation["_id"]), starts))
                    except CalculationError as error:
                        reasons[calculation["_id"]] = format_reason(error)
                states.record_outcomes(first, entries, reasons)
                offset += len(chunk)
    except (Exception, StopRequested, KeyboardInterrupt) as error:
        is_stopped = bool(context.stop.signal) or isinstance(error, KeyboardInterrupt)
        reason = "interrupted" if is_stopped else format_reason(error)
        states.release_run(first, reason, fault=not is_stopped and error is not context.machine_error)
        raise


def _relax_groups(
    calculator: BatchCalculator, groups: Sequence[Sequence[Crystal]]
) -> list[Entry | CalculationError]:
    """As `relax_lowest`, but an exception is traced to its group by bisection, and fails only that one."""
    try:
        return calculator.relax_lowest(groups)
    except Exception as error:
        if len(groups) == 1:
            traceback.print_exception(error)
            return [CalculationError(f"{type(error).__name__}: {error}")]
    middle = len(groups) // 2
    return _relax_groups(calculator, groups[:middle]) + _relax_groups(calculator, groups[middle:])
