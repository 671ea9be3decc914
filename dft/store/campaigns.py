"""The collections that record a campaign's course: `campaigns`, `rounds`, `candidates` and `leases`."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pymongo
from pymongo.errors import PyMongoError

from dft.core.errors import InputError
from dft.store.documents import CampaignDocument, CandidateDocument, LeaseDocument, RoundDocument
from dft.store.repository import Fields, Repository


class CampaignRepository(Repository[CampaignDocument]):
    def find_campaigns(self, name: str | None = None) -> list[CampaignDocument]:
        """All campaigns, oldest first, or the one named. Raises `InputError` if there is no such one."""
        found = self._find({}, sort=[("started", 1)])
        selected = [campaign for campaign in found if name in (None, campaign["_id"])]
        if name is not None and not selected:
            raise InputError(
                f"no campaign is named {name!r}; the store has {[each['_id'] for each in found]}"
            )
        return selected


class RoundRepository(Repository[RoundDocument]):
    def find_rounds(self, campaign: str) -> list[RoundDocument]:
        return self._find({"campaign": campaign}, sort=[("round", 1)])

    def get_round(self, campaign: str, number: int) -> RoundDocument:
        """Empty if the round has not begun."""
        return self.get_document(f"{campaign}:{number}") or {}

    def update_round(self, campaign: str, number: int, fields: RoundDocument) -> None:
        """Set `fields` in one write, and create the round if it is new."""
        new: RoundDocument = {"campaign": campaign, "round": number, "started": datetime.now(UTC)}
        self.upsert_documents(
            [new | self.get_round(campaign, number) | fields | {"_id": f"{campaign}:{number}"}]
        )


class CandidateRepository(Repository[CandidateDocument]):
    def find_candidates(
        self, campaign: str, number: int | None = None, fields: Fields = None
    ) -> list[CandidateDocument]:
        """Those of the round `number`, or of all rounds."""
        return self._find({"campaign": campaign} | ({"round": number} if number else {}), fields)

    def list_earlier_indices(self, campaign: str, number: int) -> list[int]:
        """The distinct indices chosen before the round `number`, ascending."""
        earlier = self._find({"campaign": campaign, "round": {"$lt": number}}, ["index"])
        return sorted({candidate["index"] for candidate in earlier})

    def replace_round(self, campaign: str, number: int, candidates: Sequence[CandidateDocument]) -> None:
        self._call("delete_many", {"campaign": campaign, "round": number})
        self.insert_missing(candidates)

    def find_rejected(self, campaign: str) -> list[CandidateDocument]:
        return self._find({"campaign": campaign, "rejection": {"$type": "string"}})


class LeaseRepository(Repository[LeaseDocument]):
    def delete_unchanged(self, lease: LeaseDocument) -> None:
        self._call("delete_one", lease)

    def is_held_since(self, campaign: str, time: datetime) -> bool:
        return self._find_one({"_id": campaign, "seen": {"$not": {"$lt": time}}}) is not None

    def renew_lease(self, campaign: str, token: str) -> bool:
        """False if another driver has taken it. An unreachable database takes nothing away."""
        change: dict[str, Any] = {"$inc": {"beat": 1}, "$currentDate": {"seen": True}}
        with suppress(PyMongoError):
            return bool(self._collection.update_one({"_id": campaign, "token": token}, change).matched_count)
        return True

    def release_lease(self, campaign: str, token: str) -> None:
        with suppress(PyMongoError), pymongo.timeout(2):  # a lease that stays only expires
            self._collection.delete_one({"_id": campaign, "token": token})
