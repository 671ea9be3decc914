"""The queue of calculations."""

import json
from collections.abc import Iterable, Sequence
from itertools import batched
from math import ceil
from pathlib import Path

from dft.calculators.calculator import BatchCalculator, Calculator
from dft.calculators.potential import Potential
from dft.core.files import write_private
from dft.store import Store
from dft.store.documents import CalculationDocument
from dft.workflows.job import Job, compute_method_digest
from dft.workflows.state import JobStates
from dft.workflows.steps import pre_relax_jobs

LAUNCHPAD_FILE = "my_launchpad.yaml"
_JOBS_PER_WRITE = 5000
# A submission is split into at least this many batches, so that workers share it, unless they get too small.
_MIN_BATCH_COUNT, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4, 8, 1000


class Queue:
    """The calculations in a store.

    Args:
        store: The database.
        folder: The directory that gets `my_launchpad.yaml`, with which `lpad` and `rlaunch` find them.
    """

    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self.states = store, JobStates(store)
        store.launchpad.prepare_collections()
        launchpad = {"host": store.uri, "name": store.db.name, "uri_mode": True}
        write_private(folder / LAUNCHPAD_FILE, json.dumps(launchpad, indent=1))

    def submit(
        self, jobs: Iterable[Job], calculator: Calculator, potential: Potential | None = None
    ) -> list[str]:
        """Queue `jobs` for `calculator`. One that is known is not queued again, whoever asked for it.

        Args:
            jobs: One for each compound. If `calculator` is a potential, workers run them in batches.
            calculator: The calculator and its settings.
            potential: It pre-relaxes new DFT jobs in this process, so that workers need no weights.
                Without it, each worker does that with SevenNet.

        Returns:
            Each job's calculation id, in order.
        """
        method = compute_method_digest(calculator)
        shared: CalculationDocument = {
            "calculator": calculator.name,
            "method": method,
            "settings": calculator.model_dump(mode="json"),
            "external": not calculator.runs_here,
        }
        identifiers = []
        for chunk in batched(jobs, _JOBS_PER_WRITE):
            chunk_ids = [job.compute_id(method) for job in chunk]
            by_id = dict(zip(chunk_ids, chunk, strict=True))
            if potential and calculator.is_dft and calculator.needs_pre_relaxation:
                known = {found["_id"] for found in self.store.calculations.find_by_ids(by_id, [])}
                by_id |= pre_relax_jobs({key: by_id[key] for key in by_id if key not in known}, potential)
            batch_size = min(max(ceil(len(chunk) / _MIN_BATCH_COUNT), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
            self.states.add_requests(
                {key: shared | _describe_job(job) for key, job in by_id.items()},
                batch_size if isinstance(calculator, BatchCalculator) else None,
            )
            identifiers += chunk_ids
        return identifiers

    def count_states(self, identifiers: Sequence[str] | None = None) -> dict[str, int]:
        """How many of the calculations `identifiers`, or of all, are in each state."""
        return self.store.calculations.count_states(identifiers)

    def recover_runs(self, grace_seconds: float = 10) -> int:
        """Queue again the runs whose worker has gone, and count them. Cheap enough to call every second."""
        released = self.states.release_lost_runs()
        self.states.repair_fireworks(grace_seconds)
        return released

    def retry_failed(self) -> int:
        """Queue every failed calculation again from its first structures, and count them."""
        failed = self.store.calculations.find_in_state("failed")
        for calculation in failed:
            self.states.reopen_calculation(calculation, {"geometry": None})
        return len(failed)


def _describe_job(job: Job) -> CalculationDocument:
    request: CalculationDocument = {
        "formula": job.starts[0].formula,
        "starts": [start.to_row() for start in job.starts],
        "priority": float(job.priority),
        "drop_above": None if job.drop_above is None else float(job.drop_above),
        "pre_relax": job.pre_relax,
    }
    if job.relaxed_start:
        request |= {"relaxed_start": job.relaxed_start.to_row(), "pre_relaxed_e_form": job.relaxed_e_form}
    return request
