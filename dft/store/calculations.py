"""The collection `calculations`. Only `dft.workflows.state` changes its documents."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import batched
from typing import Any

from dft.core.states import STATES
from dft.store.documents import CalculationDocument, CalculationState
from dft.store.repository import BATCH_SIZE, Fields, Query, Repository

BATCH_PREFIX = "batch-"  # of the ids of jobs that are batches
WITHOUT_STRUCTURES = {"starts": False, "relaxed_start": False, "geometry": False}
# The sort lets the server count in the index, without reading a document.
COUNT_STATES = ({"$sort": {"state": 1}}, {"$group": {"_id": "$state", "count": {"$sum": 1}}})


def get_job_id(calculation: CalculationDocument) -> str:
    """The id of the job, and of the Firework, that runs `calculation`: its batch's, or else its own."""
    return calculation.get("batch") or calculation["_id"]


class CalculationRepository(Repository[CalculationDocument]):
    def find_in_state(
        self, state: CalculationState, fields: Fields = None, **equal: Any
    ) -> list[CalculationDocument]:
        """Those in `state` whose other fields have the values `equal`."""
        return self._find({"state": state, **equal}, fields)

    def count_states(self, identifiers: Sequence[str] | None = None) -> dict[str, int]:
        """How many of these calculations, or of all, are in each state. Repeats count each time."""
        if identifiers is None:
            return {state: self._call("count_documents", {"state": state}) for state in STATES}
        states = {found["_id"]: found["state"] for found in self.find_by_ids(identifiers, ["state"])}
        return dict.fromkeys(STATES, 0) | Counter(states[key] for key in identifiers if key in states)

    def count_unfinished(self, identifiers: Iterable[str]) -> int:
        """How many of these distinct calculations are waiting or running."""
        unfinished = {"state": {"$in": ["waiting", "running"]}}
        batches = batched(identifiers, BATCH_SIZE)
        return sum(self._call("count_documents", {"_id": {"$in": batch}, **unfinished}) for batch in batches)

    def find_job_representatives(self, job_ids: Iterable[str]) -> list[CalculationDocument]:
        """For each of these jobs, one calculation in each state that it has, without the structures."""
        return [
            found
            for batch in batched(job_ids, BATCH_SIZE)
            for found in self._find_one_per_group(
                {"$or": [{"_id": {"$in": batch}}, {"batch": {"$in": batch}}]}, "$state"
            )
        ]

    def find_runs(self) -> list[CalculationDocument]:
        """One calculation of each current run, without the structures."""
        return self._find_one_per_group({"state": "running"}, "$run")

    def update_if(
        self, identifier: str, condition: Query, fields: Mapping[str, Any], timestamp: str | None = None
    ) -> bool:
        """Atomically set `fields`, and the field `timestamp` to the server's time, if `condition` holds."""
        return self.update_matching({"_id": identifier, **condition}, fields, timestamp)

    def update_matching(self, query: Query, fields: Mapping[str, Any], timestamp: str | None = None) -> bool:
        """As `update_if`, for each calculation that matches `query`. Returns whether there was any."""
        change = {"$set": fields} | ({"$currentDate": {timestamp: True}} if timestamp else {})
        return bool(self._call("update_many", query, change).matched_count)

    def start_run(
        self, job: Query, states: Sequence[str], run: str, worker: Mapping[str, Any], silent_since: datetime
    ) -> list[CalculationDocument]:
        """Give `worker` the calculations that match `job` and are in `states` or have long been silent."""
        free = [{"state": {"$in": states}}, {"state": "running", "heartbeat": {"$lte": silent_since}}]
        change = {
            "$set": {"state": "running", "run": run, "worker": worker, "suspected": None, "finished": None},
            "$inc": {"attempts": 1},
            "$currentDate": {"heartbeat": True, "started": True},
        }
        self._call("update_many", {**job, "$or": free}, change)
        return self._find({**job, "run": run})

    def mark_suspected(self, silent_since: datetime) -> None:
        silent = {"state": "running", "suspected": None, "heartbeat": {"$lte": silent_since}}
        self._call("update_many", silent, {"$currentDate": {"suspected": True}})

    def list_finish_times(self, limit: int) -> list[datetime]:
        """Of the latest calculations that have ended, newest first."""
        ended = {"state": {"$in": ["done", "failed", "dropped"]}, "finished": {"$ne": None}}
        found = self._find(ended, ["finished"], sort=[("finished", -1)], limit=limit)
        return [time for calculation in found if (time := calculation["finished"])]

    def count_campaign_states(self, campaign: str) -> dict[str, int]:
        groups = self._aggregate_campaign(campaign, *COUNT_STATES)
        return dict.fromkeys(STATES, 0) | {group["_id"]: group["count"] for group in groups}

    def list_ended_ids(self, campaign: str) -> list[str]:
        """The campaign's done and failed calculations, in the order in which they ended."""
        ended = {"$match": {"state": {"$in": ["done", "failed"]}}}, {"$project": {"finished": 1}}
        found = self._aggregate_campaign(
            campaign, *ended, {"$sort": {"finished": 1}}, {"$project": {"_id": 1}}
        )
        return [calculation["_id"] for calculation in found]

    def group_failures(self, campaign: str, limit: int) -> list[dict[str, Any]]:
        """The commonest `reason`s, each with its `count` and the `formula` and `folder` of one example."""
        # A reason often names its own run directory, which would make every failure a group of one.
        directory = {"$ifNull": ["$folder", "\0"]}
        reason = {"$replaceAll": {"input": "$reason", "find": directory, "replacement": "…"}}
        example = {"formula": {"$first": "$formula"}, "folder": {"$first": "$folder"}}
        return self._aggregate_campaign(
            campaign,
            {"$match": {"state": "failed"}},
            {"$group": {"_id": reason, "count": {"$sum": 1}, **example}},
            {"$sort": {"count": -1, "_id": 1}},
            {"$limit": limit},
            {"$project": {"_id": 0, "reason": "$_id", "count": 1, "formula": 1, "folder": 1}},
        )

    def _find_one_per_group(self, query: Query, field: str) -> list[CalculationDocument]:
        """One of the calculations that match `query` for each job and value of `field`."""
        key = {"job": {"$ifNull": ["$batch", "$_id"]}, "value": field}
        groups = self._aggregate({"$match": query}, {"$group": {"_id": key, "first": {"$first": "$_id"}}})
        return self.find_by_ids([group["first"] for group in groups], WITHOUT_STRUCTURES)

    def _aggregate_campaign(self, campaign: str, *stages: Query) -> list[dict[str, Any]]:
        """Over the whole collection, or if several campaigns share it, over those of one's candidates."""
        database = self._collection.database
        if Repository(database.campaigns)._call("count_documents", {}) == 1:
            return self._aggregate(*stages)
        join = {"from": "calculations", "localField": "calculation", "foreignField": "_id", "as": "joined"}
        own = {"$match": {"campaign": campaign}}, {"$lookup": join}, {"$unwind": "$joined"}
        return Repository(database.candidates)._aggregate(*own, {"$replaceWith": "$joined"}, *stages)
