"""FireWorks' own collections, in which each job is a workflow of one Firework that only names it.

The documents are those that `LaunchPad` writes. Workflows of one Firework need no lock and no refresh of a
graph, so writing them directly saves most of the round trips.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from pymongo import IndexModel
from pymongo.database import Database

from dft.store.calculations import get_job_id
from dft.store.documents import CalculationDocument
from dft.store.repository import Query, Repository
from dft.store.schema import QUEUE_INDEXES, QUEUE_UNIQUE_KEYS

TASK = "{{dft.workflows.task.Calculate}}"
_OURS = {"spec.calculation": {"$exists": True}}

Document = dict[str, Any]


class LaunchPadRepository:
    def __init__(self, database: Database[Any]) -> None:
        self._database = database
        self._fireworks, self._workflows, self._launches, self._counters = map(
            self._open_collection, ("fireworks", "workflows", "launches", "fw_id_assigner")
        )

    def prepare_collections(self) -> None:
        """What `lpad reset` sets up, without erasing anything."""
        for name, key in QUEUE_UNIQUE_KEYS.items():
            self._open_collection(name)._call("create_index", key, unique=True)
        for name, keys in QUEUE_INDEXES.items():
            self._open_collection(name)._call("create_indexes", [IndexModel(key) for key in keys])
        if not self._counters._find_one({}):
            self._counters.insert_missing([{"_id": -1, "next_fw_id": 1, "next_launch_id": 1}])

    def reserve_ids(self, counter: str, count: int) -> range:
        """`count` new values of `next_fw_id` or `next_launch_id`."""
        first = self._counters._call("find_one_and_update", {}, {"$inc": {counter: count}})[counter]
        return range(first, first + count)

    def add_fireworks(self, calculations: Sequence[CalculationDocument], states: Sequence[str]) -> None:
        """Add a workflow for each calculation whose job has none. Give one calculation for each job."""
        now = datetime.now(UTC)
        workflows, fireworks = [], []
        for calculation, state in zip(calculations, states, strict=True):
            fw_id, job_id = calculation["fw_id"], get_job_id(calculation)
            name = calculation["formula"] + " and others" * ("batch" in calculation)
            shared = {"_id": job_id, "name": name, "state": state}
            graph = {"nodes": [fw_id], "links": {str(fw_id): []}, "parent_links": {}, "metadata": {}}
            times = {"created_on": now, "updated_on": now}
            workflows.append({**shared, **graph, **times, "fw_states": {str(fw_id): state}})
            spec = {
                "_tasks": [{"_fw_name": TASK}],
                "_priority": calculation["priority"],
                "_category": calculation["calculator"],
                "_add_launchpad_and_fw_id": True,
                "calculation": job_id,
                "method": calculation["method"],
            }
            history = {"launches": [], "archived_launches": [], **dict.fromkeys(times, now.isoformat())}
            fireworks.append({**shared, **history, "fw_id": fw_id, "spec": spec})
        self._workflows.insert_missing(
            workflows
        )  # first, so that no worker checks out a Firework without one
        self._fireworks.insert_missing(fireworks)

    def reset_firework(self, calculation: CalculationDocument, state: str) -> None:
        """As `lpad rerun_fws`, but in spite of the lock that a killed `rlaunch` leaves on its workflow."""
        job_id = get_job_id(calculation)
        firework = self._fireworks.get_document(job_id, ["launches"])
        if firework is None:
            self.add_fireworks([calculation], [state])
            return
        now = datetime.now(UTC).isoformat()
        self._launches._call(
            "update_many",
            {"launch_id": {"$in": firework["launches"]}, "state": "RUNNING"},
            {
                "$set": {"state": "FIZZLED"},
                "$push": {"state_history": {"state": "FIZZLED", "created_on": now}},
            },
        )
        self._set_workflow_state(job_id, calculation["fw_id"], state)
        archive = {
            "$set": {"state": state, "updated_on": now, "launches": []},
            "$addToSet": {"archived_launches": {"$each": firework["launches"]}},
        }
        self._fireworks._update_one({"_id": job_id}, archive)

    def raise_priority(self, job_id: str, priority: float) -> None:
        self._fireworks._update_one({"_id": job_id}, {"$max": {"spec._priority": priority}})

    def reserve_firework(self, query: Query) -> Document | None:
        """The ready Firework of the highest priority among those that match `query`."""
        change = {"$set": {"state": "RESERVED", "updated_on": datetime.now(UTC).isoformat()}}
        ready = {**query, "state": "READY"}
        return self._fireworks._call("find_one_and_update", ready, change, sort=[("spec._priority", -1)])

    def save_launch(self, identifier: str, launch: Mapping[str, Any], *, is_new: bool) -> None:
        """Store a launch, and give its state to the Firework unless that has been reset since it began."""
        launch_id = launch["launch_id"]
        self._launches._call("replace_one", {"launch_id": launch_id}, launch, upsert=True)
        change = {
            "$set": {"state": launch["state"], "updated_on": datetime.now(UTC).isoformat()},
            "$addToSet": {"launches": launch_id},
        }
        if self._fireworks._update_one(
            {"_id": identifier} | ({} if is_new else {"launches": launch_id}), change
        ):
            self._set_workflow_state(identifier, launch["fw_id"], launch["state"])

    def ping_launch(self, launch: Mapping[str, Any]) -> None:
        running = {"launch_id": launch["launch_id"], "state": "RUNNING"}
        self._launches._update_one(running, {"$set": {"state_history": launch["state_history"]}})

    def count_fireworks(self, state: str, limit: int, query: Query = _OURS) -> int:
        """How many that match `query` are in `state`, up to `limit`."""
        return self._fireworks._call("count_documents", {**query, "state": state}, limit=limit)

    def list_checked_out_ids(self) -> list[str]:
        return self._fireworks._call("distinct", "_id", _OURS | {"state": {"$in": ["RESERVED", "RUNNING"]}})

    def get_fireworks(self, identifiers: Sequence[str]) -> dict[str, Document]:
        return {found["_id"]: found for found in self._fireworks.find_by_ids(identifiers, {"spec": False})}

    def _set_workflow_state(self, identifier: str, fw_id: int, state: str) -> None:
        fields = {"state": state, f"fw_states.{fw_id}": state, "updated_on": datetime.now(UTC)}
        self._workflows._update_one({"_id": identifier}, {"$set": fields, "$unset": {"locked": 1}})

    def _open_collection(self, name: str) -> Repository[Document]:
        return Repository(self._database[name], versioned=False)
