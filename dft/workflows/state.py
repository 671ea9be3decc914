"""The one owner of a calculation's state.

    waiting ──► running ──► done | failed | dropped
       ▲───────────┘ interrupted

The calculation's document is the truth, and each transition is one atomic write to it that is safe to
repeat. Its Firework only mirrors that state, so that FireWorks can hand out the waiting ones. A mirror that
a crash left stale is harmless: at worst a worker checks it out and finds nothing to do.

A job is one calculation or a batch of them. A batch has one Firework, and its calculations share each run.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any

from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.entries.ingestion import ingest_entries
from dft.processes.identity import is_known_dead
from dft.store.calculations import BATCH_PREFIX, WITHOUT_STRUCTURES, get_job_id
from dft.store.documents import CalculationDocument, CalculationState
from dft.store.store import Repositories

HEARTBEAT_SECONDS = 20
SILENT_SECONDS = 90  # without a heartbeat, after which a run is suspected; as long again and it is lost
MAX_FAULTS = 3  # lost runs, crashes, and wall times that passed without one ionic step
_JOB_STATE_PRECEDENCE = ("failed", "dropped", "done", "waiting", "running")  # the last that a batch has
_FIREWORK_STATES = {"waiting": "READY", "done": "COMPLETED", "dropped": "COMPLETED", "failed": "FIZZLED"}
_REOPENED: CalculationDocument = {
    "state": "waiting",
    "reason": None,
    "finished": None,
    "folder": None,
    "faults": 0,
}


class JobStates:
    """Every transition. A `calculation` argument is the document as the caller last read it."""

    def __init__(self, store: Repositories) -> None:
        self._store, self._calculations, self._launchpad = store, store.calculations, store.launchpad

    def add_requests(
        self, requests: Mapping[str, CalculationDocument], batch_size: int | None = None
    ) -> None:
        """Queue the new calculations, by id, singly or in batches of `batch_size`, and amend the others."""
        known = {
            found["_id"]: found for found in self._calculations.find_by_ids(requests, WITHOUT_STRUCTURES)
        }
        new = [identifier for identifier in requests if identifier not in known]
        if batch_size:
            new.sort(key=lambda identifier: -requests[identifier]["priority"])
        jobs, documents = list(batched(new, batch_size or 1)), []
        initial = _REOPENED | {"attempts": 0, "submitted": datetime.now(UTC)}
        for job, fw_id in zip(jobs, self._launchpad.reserve_ids("next_fw_id", len(jobs)), strict=True):
            shared = initial | {"fw_id": fw_id}
            if batch_size:
                shared["batch"] = BATCH_PREFIX + uuid.uuid4().hex
            documents += [requests[identifier] | shared | {"_id": identifier} for identifier in job]
        if self._calculations.insert_missing(documents) < len(documents):
            self.add_requests(requests, batch_size)  # another campaign came between, and its jobs stand
            return
        # A crash may have left the ones that were already waiting without a Firework.
        waiting = documents + [found for found in known.values() if found["state"] == "waiting"]
        waiting.sort(key=lambda found: found["priority"])  # a batch takes its highest
        waiting = list({get_job_id(found): found for found in waiting}.values())
        self._launchpad.add_fireworks(waiting, [_get_firework_state(found) for found in waiting])
        for identifier, found in known.items():
            if found["state"] != "done":
                self._amend_request(found, requests[identifier])

    def claim_calculation(self, identifier: str, worker: Mapping[str, Any]) -> CalculationDocument | None:
        """Start a run, unless another worker has it. Claiming a failed or long silent one is a rerun."""
        return next(iter(self._start_run({"_id": identifier}, ["waiting", "failed"], worker)), None)

    def claim_batch(self, batch: str, worker: Mapping[str, Any]) -> list[CalculationDocument]:
        """Start one run of the batch's waiting and long silent calculations, and return them."""
        return self._start_run({"batch": batch}, ["waiting"], worker)

    def report_progress(
        self, calculation: CalculationDocument, geometry: Crystal | None = None, **fields: Any
    ) -> None:
        """A heartbeat, with the geometry from which a rerun on any machine would continue."""
        fields |= {} if geometry is None else {"geometry": geometry.to_row()}
        self._update_run(calculation, fields | {"suspected": None}, "heartbeat")

    def ingest_entry(self, identifier: str, entry: Entry, **fields: Any) -> None:
        """The one way in for a result. The first entry stays, and a second changes nothing."""
        ingest_entries(self._store, [replace(entry, id=identifier)], **fields)

    def record_outcomes(
        self, calculation: CalculationDocument, entries: Sequence[Entry], reasons: Mapping[str, str]
    ) -> None:
        """In the run of `calculation`'s batch, store `entries` and fail the ids in `reasons`."""
        ingest_entries(self._store, entries)
        for reason in set(reasons.values()):
            failed = {"_id": {"$in": [key for key in reasons if reasons[key] == reason]}}
            self._calculations.update_matching(
                _match_run(calculation) | failed, {"state": "failed", "reason": reason}, "finished"
            )

    def end_run(
        self, calculation: CalculationDocument, state: CalculationState, reason: str, **fields: Any
    ) -> bool:
        """End it without a result, as `failed` or `dropped`. The worker's launch updates the Firework."""
        return self._update_run(calculation, fields | {"state": state, "reason": reason}, "finished")

    def drop_waiting(self, calculation: CalculationDocument, reason: str, e_form: float | None) -> None:
        dropped = {"state": "dropped", "reason": reason, "pre_relaxed_e_form": e_form}
        if self._calculations.update_if(calculation["_id"], {"state": "waiting"}, dropped, "finished"):
            self._mirror_state(calculation | {"state": "dropped"})

    def release_run(self, calculation: CalculationDocument, reason: str, *, fault: bool) -> None:
        """Put an interrupted run back in the queue, or fail it at its `MAX_FAULTS`th fault."""
        faults = calculation["faults"] + fault
        if fault and faults >= MAX_FAULTS:
            reason = f"{reason} (given up after {calculation['attempts']} attempts)"
            if self.end_run(calculation, "failed", reason, faults=faults):
                self._mirror_state(calculation | {"state": "failed"})
        elif self._update_run(
            calculation, {"state": "waiting", "reason": reason, "faults": faults}, "heartbeat"
        ):
            self._mirror_state(calculation | {"state": "waiting"})

    def reopen_calculation(self, calculation: CalculationDocument, changes: CalculationDocument) -> None:
        """Make it wait again with `changes`, unless its state has changed since it was read."""
        changes = changes | _REOPENED
        if self._calculations.update_if(calculation["_id"], {"state": calculation["state"]}, changes):
            self._mirror_state(calculation | changes)

    def release_lost_runs(self) -> int:
        """Count them. A dead worker on this machine is known at once; one elsewhere, by its silence."""
        silent_since = self._get_time_ago(SILENT_SECONDS)
        running = self._calculations.find_runs()
        # In two steps, so that workers have time to report after the database itself was unreachable.
        self._calculations.mark_suspected(silent_since)
        lost = [
            run
            for run in running
            if (run["suspected"] and run["suspected"] <= silent_since) or is_known_dead(run["worker"])
        ]
        for run in lost:
            if is_known_dead(run["worker"].get("owner")):  # the whole campaign was killed
                self.release_run(run, "interrupted", fault=False)
            else:
                host = run["worker"]["machine"].split(":")[0]
                self.release_run(run, f"lost: its worker on {host} ended or fell silent", fault=True)
        return len(lost)

    def repair_fireworks(self, grace_seconds: float) -> None:
        """Update the Fireworks that a crash left stale, except those changed within `grace_seconds`."""
        job_ids = set(self._launchpad.list_checked_out_ids())
        if not self._launchpad.count_fireworks("READY", limit=1):
            waiting = self._calculations.find_in_state("waiting", ["batch"], external=False)
            job_ids.update(map(get_job_id, waiting))
        fireworks = self._launchpad.get_fireworks(list(job_ids))
        settled = datetime.now(UTC) - timedelta(seconds=grace_seconds)
        stale = [key for key in job_ids if key not in fireworks or _is_stale(fireworks[key], settled)]
        representatives = self._calculations.find_job_representatives(stale)
        representatives.sort(key=lambda found: _JOB_STATE_PRECEDENCE.index(found["state"]))
        for calculation in {get_job_id(found): found for found in representatives}.values():
            if calculation["state"] != "running":
                self._mirror_state(calculation)

    def _start_run(
        self, job: Mapping[str, str], states: Sequence[str], worker: Mapping[str, Any]
    ) -> list[CalculationDocument]:
        silent_since = self._get_time_ago(2 * SILENT_SECONDS)
        return self._calculations.start_run(job, states, uuid.uuid4().hex, worker, silent_since)

    def _amend_request(self, calculation: CalculationDocument, request: CalculationDocument) -> None:
        """A second request brings its own settings, and the higher priority and limit of the two."""
        limits = [limit for limit in (calculation["drop_above"], request["drop_above"]) if limit is not None]
        limit = max(limits) if len(limits) == 2 else None
        priority = max(calculation["priority"], request["priority"])
        changes: CalculationDocument = {"drop_above": limit, "priority": priority}
        changes |= {"settings": request["settings"], "external": request["external"]}
        if calculation | changes == calculation:
            return
        self._launchpad.raise_priority(get_job_id(calculation), priority)
        if calculation["state"] == "dropped":
            reopen = limit is None or (calculation["pre_relaxed_e_form"] or 0) <= limit
        elif calculation["state"] == "failed":
            reopen = request["settings"] != calculation["settings"]  # the command may have been the cause
        else:
            reopen = calculation["state"] == "waiting" and request["external"] != calculation["external"]
        if reopen:
            self.reopen_calculation(calculation, changes)
        else:
            self._calculations.update_if(calculation["_id"], {}, changes)

    def _update_run(
        self, calculation: CalculationDocument, fields: Mapping[str, Any], timestamp: str
    ) -> bool:
        return self._calculations.update_matching(_match_run(calculation), fields, timestamp)

    def _mirror_state(self, calculation: CalculationDocument) -> None:
        self._launchpad.reset_firework(calculation, _get_firework_state(calculation))

    def _get_time_ago(self, seconds: float) -> datetime:
        return self._calculations.get_server_time() - timedelta(seconds=seconds)


def _match_run(calculation: CalculationDocument) -> dict[str, Any]:
    """The query for its run's unfinished calculations. A worker that was given up for lost has none."""
    job = {"batch": calculation["batch"]} if "batch" in calculation else {"_id": calculation["_id"]}
    return job | {"state": "running", "run": calculation["run"]}


def _get_firework_state(calculation: CalculationDocument) -> str:
    is_held = calculation["state"] == "waiting" and calculation["external"]
    return "PAUSED" if is_held else _FIREWORK_STATES[calculation["state"]]


def _is_stale(firework: Mapping[str, Any], settled: datetime) -> bool:
    """Not if a user has paused it with `lpad`, or `qlaunch -r` has reserved it for a batch job."""
    # FireWorks writes this field sometimes as a date and sometimes as text.
    updated = datetime.fromisoformat(str(firework["updated_on"])).replace(tzinfo=UTC)
    is_abandoned = firework["state"] == "RESERVED" and not firework["launches"]
    return updated <= settled and (is_abandoned or firework["state"] in {"RUNNING", "COMPLETED", "FIZZLED"})
