"""Access to one collection. Every operation waits out a lost connection, so each must be safe to repeat."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import batched
from typing import Any

from pymongo import ReplaceOne, UpdateOne
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, ConnectionFailure

from dft.store.schema import SCHEMA_VERSION

OUTAGE_SECONDS = 1800  # how long work waits for a server that has answered before
BATCH_SIZE = 5000  # documents: no query or write grows with the campaign
_DUPLICATE_KEY = 11000

Query = Mapping[str, Any]
Fields = Sequence[str] | Mapping[str, bool] | None  # a projection


def retry_on_disconnect[T](operation: Callable[[], T]) -> T:
    """Run `operation`, and again whenever the connection breaks, for up to `OUTAGE_SECONDS`."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return operation()
        except ConnectionFailure:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


class Repository[D: Mapping[str, Any]]:
    """Documents of the type `D`. Subclasses add the queries of their collection."""

    def __init__(self, collection: Collection[Any], *, versioned: bool = True) -> None:
        self._collection = collection
        self._stamp = {"schema": SCHEMA_VERSION} if versioned else {}

    def get_document(self, identifier: str, fields: Fields = None) -> D | None:
        return self._find_one({"_id": identifier}, fields)

    def find_by_ids(self, identifiers: Iterable[str], fields: Fields = None) -> list[D]:
        """The documents that exist, in any order."""
        batches = batched(identifiers, BATCH_SIZE)
        return [found for batch in batches for found in self._find({"_id": {"$in": batch}}, fields)]

    def upsert_documents(self, documents: Iterable[D]) -> None:
        """Write whole documents, each replacing the one with its `_id`."""
        self._write([ReplaceOne({"_id": d["_id"]}, {**d, **self._stamp}, upsert=True) for d in documents])

    def update_documents(self, changes: Mapping[str, D]) -> None:
        """Set some fields of existing documents, by `_id`."""
        self._write([UpdateOne({"_id": key}, {"$set": fields}) for key, fields in changes.items()])

    def insert_missing(self, documents: Iterable[D]) -> int:
        """Add the documents whose `_id` is not yet taken, and count them."""
        stamped = [{**document, **self._stamp} for document in documents]
        try:
            if stamped:
                self._call("insert_many", stamped, ordered=False)
        except BulkWriteError as error:
            if {failure["code"] for failure in error.details["writeErrors"]} != {_DUPLICATE_KEY}:
                raise
            return error.details["nInserted"]
        return len(stamped)

    def delete_documents(self, identifiers: Iterable[str]) -> None:
        for batch in batched(identifiers, BATCH_SIZE):
            self._call("delete_many", {"_id": {"$in": batch}})

    def get_server_time(self) -> datetime:
        """Ages are measured by this clock, because those of a cluster's nodes differ."""
        answer = retry_on_disconnect(lambda: self._collection.database.command("hello"))
        return answer["localTime"].replace(tzinfo=UTC)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return retry_on_disconnect(lambda: getattr(self._collection, method)(*arguments, **options))

    def _find(self, query: Query, fields: Fields = None, **options: Any) -> list[D]:
        return retry_on_disconnect(lambda: list(self._collection.find(query, fields, **options)))

    def _find_one(self, query: Query, fields: Fields = None, **options: Any) -> D | None:
        return self._call("find_one", query, fields, **options)

    def _update_one(self, query: Query, change: Query) -> bool:
        return bool(self._call("update_one", query, change).matched_count)

    def _aggregate(self, *stages: Query) -> list[dict[str, Any]]:
        return retry_on_disconnect(lambda: list(self._collection.aggregate(list(stages))))

    def _write(self, requests: list[Any]) -> None:
        if requests:
            self._call("bulk_write", requests)
