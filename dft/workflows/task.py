"""The Firetask that every calculation's workflow consists of. Stored Fireworks hold its import path."""

import os
import time
from pathlib import Path
from typing import Any

from fireworks import FiretaskBase, explicit_serialize

from dft.processes.identity import describe_process
from dft.store.calculations import BATCH_PREFIX
from dft.store.store import Repositories
from dft.workflows.attempt import Attempt, WorkerContext
from dft.workflows.batch_attempt import run_batch
from dft.workflows.state import JobStates

_RLAUNCH_PAUSE_SECONDS = 30


@explicit_serialize
class Calculate(FiretaskBase):
    """Pre-relax, calculate and ingest the calculation or the batch that the spec names."""

    def run_task(self, fw_spec: dict[str, Any]) -> None:
        own_context = getattr(self.launchpad, "context", None)  # the stock rlaunch has none
        context, store = own_context or WorkerContext(Path.cwd()), Repositories(self.launchpad.db)
        worker = describe_process(os.getpid()) | {"owner": context.owner}
        try:
            states, job_id = JobStates(store), fw_spec["calculation"]
            if job_id.startswith(BATCH_PREFIX):
                if calculations := states.claim_batch(job_id, worker):
                    run_batch(store, calculations, context)
            elif calculation := states.claim_calculation(job_id, worker):
                Attempt(store, calculation, context).run_calculation()
        finally:
            if context.machine_error and not own_context:
                time.sleep(_RLAUNCH_PAUSE_SECONDS)  # or it would check out the same Firework again and again
