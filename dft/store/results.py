"""The collection `results`: calculated candidates with their distances to the newest hull."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

from dft.store.documents import CampaignDocument, ResultDocument
from dft.store.repository import BATCH_SIZE, Fields, Query, Repository


class ResultRepository(Repository[ResultDocument]):
    def find_results(self, campaign: str) -> list[ResultDocument]:
        return self._find({"campaign": campaign})

    def stream_results(
        self, query: Query, limit: int | None = None, fields: Fields = None
    ) -> Iterator[ResultDocument]:
        """Nearest the hull first. A connection that breaks during the iteration raises its error.

        A result that a new hull leaves unchanged is not rewritten, so `hull` is taken from its campaign.
        """
        campaigns = Repository[CampaignDocument](self._collection.database.campaigns)
        versions = {
            found["_id"]: found["hull"] for found in campaigns._find({"hull": {"$ne": None}}, ["hull"])
        }
        for result in self._collection.find(query, fields, sort=[("e_above_hull", 1)], limit=limit or 0):
            if "hull" in result:
                result["hull"] = versions.get(result.get("campaign"), result["hull"])
            yield result

    def count_compounds(
        self, campaign: str, max_distance: float | None = None, known: bool | None = None
    ) -> int:
        """Count the compounds with a cell within `max_distance`; with `known`, the known or the new ones."""
        query: dict[str, Any] = {"campaign": campaign}
        query |= {} if max_distance is None else {"e_above_hull": {"$lte": max_distance}}
        query |= {} if known is None else {"known_id": {"$type": "string" if known else "null"}}
        distorted = self._call("distinct", "index", query | {"distortion": {"$type": "string"}})
        return len(distorted) + self._call("count_documents", query | {"index": {"$nin": distorted}})

    def find_on_scale(
        self, scale: str, *, model_labelled: bool, other_than: str | None = None
    ) -> list[ResultDocument]:
        """The energies of all campaigns' DFT results on `scale`; with `model_labelled`, of all results.

        The results of the campaign `other_than` are left out.
        """
        query: dict[str, Any] = {"scale": scale} | ({} if model_labelled else {"model_labelled": False})
        query |= {"campaign": {"$ne": other_than}} if other_than else {}
        return self._find(query, ["campaign", "index", "calculation", "formula", "e_form", "e_above_hull"])

    def filter_documents(self, documents: Iterable[ResultDocument], query: Query) -> Iterator[ResultDocument]:
        """Yield those of `documents`, which need not be stored, that match `query`."""
        for batch in batched(documents, BATCH_SIZE):
            yield from self._collection.database.aggregate(
                [{"$documents": {"$literal": batch}}, {"$match": query}]
            )

    def list_calculators(self) -> list[str]:
        return self._call("distinct", "calculator")
