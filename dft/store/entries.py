"""The collection `entries`: calculated and imported energies."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import batched
from typing import Any, cast

from dft.core.entry import IMPORT_PREFIX, Entry
from dft.store.documents import EntryDocument
from dft.store.repository import BATCH_SIZE, Repository

_IMPORTED = {"_id": {"$regex": f"^{IMPORT_PREFIX}"}}
# Version 0.2.0 stored no `import_sources`. Its `source` is a path, followed by a position unless it is a run.
_PATH_MATCH = {"$regexFind": {"input": "$source", "regex": r"(?s)^.*?(?=: (?:row|entry|frame) \d+|$)"}}
_SOURCES = {"$ifNull": ["$import_sources", [{"$getField": {"field": "match", "input": _PATH_MATCH}}]]}


class EntryRepository(Repository[EntryDocument]):
    """An imported entry belongs to every source that holds it, and is deleted with the last of them."""

    def add_entries(self, entries: Iterable[Entry]) -> int:
        """Insert entries, and return the number that were new. A stored one is not changed."""
        return self.insert_missing(cast(EntryDocument, entry.to_document()) for entry in entries)

    def get_entries(self, identifiers: Iterable[str]) -> dict[str, Entry]:
        """Return the entries that exist, by id."""
        return {found["_id"]: Entry.from_document(found) for found in self.find_by_ids(identifiers)}

    def add_imported_entries(self, entries: Iterable[Entry], source: str) -> None:
        """Insert the entries that were read from the file or run `source`."""
        self.insert_missing(
            cast(EntryDocument, entry.to_document() | {"import_sources": [source]}) for entry in entries
        )

    def update_entries(self, entries: Iterable[Entry]) -> None:
        """Overwrite stored entries that have the same ids. Their `import_sources` are kept."""
        self.update_documents({entry.id: cast(EntryDocument, entry.to_document()) for entry in entries})

    def add_source(self, identifiers: Iterable[str], source: str) -> None:
        """Record that `source` also holds these stored entries."""
        self._set_sources(identifiers, {"$setUnion": [_SOURCES, {"$literal": [source]}]})

    def count_by_source(self) -> list[dict[str, Any]]:
        """Return `source`, `scale`, and the counts `entries` and `model_labelled`, sorted by source."""
        counts = {"entries": {"$sum": 1}, "model_labelled": {"$sum": {"$cond": ["$model_labelled", 1, 0]}}}
        groups = self._aggregate(
            {"$match": _IMPORTED},
            {"$project": {"sources": _SOURCES, "scale": 1, "model_labelled": 1}},
            {"$unwind": "$sources"},
            {"$group": {"_id": {"source": "$sources", "scale": "$scale"}, **counts}},
            {"$sort": {"_id": 1}},
        )
        return [group.pop("_id") | group for group in groups]

    def find_source_ids(self, sources: Iterable[str]) -> dict[str, set[str]]:
        """Return the ids of the entries of each of `sources`."""
        identifiers: dict[str, set[str]] = {source: set() for source in sources}
        for found in self._aggregate(
            {"$match": _IMPORTED},
            {"$project": {"sources": _SOURCES}},
            {"$unwind": "$sources"},
            {"$match": {"sources": {"$in": list(identifiers)}}},
        ):
            identifiers[found["sources"]].add(found["_id"])
        return identifiers

    def find_exclusive_ids(self, withdrawals: Mapping[str, Set[str]]) -> set[str]:
        """Return the ids that `withdraw_entries(withdrawals)` would delete."""
        exclusive = set()
        for batch in batched(set[str]().union(*withdrawals.values()), BATCH_SIZE):
            for found in self._aggregate(
                {"$match": {"_id": {"$in": batch}}}, {"$project": {"sources": _SOURCES}}
            ):
                if all(found["_id"] in withdrawals.get(source, ()) for source in found["sources"]):
                    exclusive.add(found["_id"])
        return exclusive

    def withdraw_entries(self, withdrawals: Mapping[str, Set[str]]) -> None:
        """Remove each source from the entries with its ids, and delete those that have no other source."""
        deleted = self.find_exclusive_ids(withdrawals)
        self.delete_documents(deleted)
        for source, identifiers in withdrawals.items():
            self._set_sources(identifiers - deleted, {"$setDifference": [_SOURCES, {"$literal": [source]}]})

    def _set_sources(self, identifiers: Iterable[str], expression: Mapping[str, Any]) -> None:
        for batch in batched(identifiers, BATCH_SIZE):
            self._call("update_many", {"_id": {"$in": batch}}, [{"$set": {"import_sources": expression}}])

    def iterate_imported(
        self, scale: str, *, model_labelled: bool = True, crystals: bool = True
    ) -> Iterator[Entry]:
        """Yield the imported entries of `scale`, read a batch at a time.

        Args:
            scale: The energy scale.
            model_labelled: Whether to include those from a potential.
            crystals: Whether to read the structures.
        """
        query: dict[str, object] = {"scale": scale} | ({} if model_labelled else {"model_labelled": False})
        fields, last = None if crystals else {"crystal": False}, IMPORT_PREFIX
        while batch := self._find(
            query | {"_id": {"$gt": last, "$regex": f"^{IMPORT_PREFIX}"}},
            fields,
            sort=[("_id", 1)],
            limit=BATCH_SIZE,
        ):
            yield from map(Entry.from_document, batch)
            last = batch[-1]["_id"]
