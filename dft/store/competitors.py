"""The collections `competitors` and `checks`: the phases that campaigns add, and where they looked."""

from collections.abc import Iterable

from dft.store.documents import CheckDocument, CompetitorDocument
from dft.store.repository import Repository


class CompetitorRepository(Repository[CompetitorDocument]):
    def find_competitors(self, campaign: str) -> list[CompetitorDocument]:
        return self._find({"campaign": campaign}, sort=[("_id", 1)])

    def find_in_hull(self, **equal: object) -> list[CompetitorDocument]:
        """The `formula` and `e_form` of those that are in a hull and whose fields have the values `equal`."""
        return self._find({"e_form": {"$ne": None}, **equal}, ["formula", "e_form"])

    def count_in_hull(self, campaign: str) -> int:
        return self._call("count_documents", {"campaign": campaign, "e_form": {"$ne": None}})

    def list_calculation_ids(self, campaign: str) -> list[str]:
        return self._call("distinct", "calculation", {"campaign": campaign, "calculation": {"$ne": None}})

    def delete_outdated(self, campaign: str, inputs: str) -> None:
        """Delete the campaign's competitors and checks whose digest is not `inputs`."""
        for repository in (CheckRepository(self._collection.database.checks), self):
            repository._call("delete_many", {"campaign": campaign, "inputs": {"$ne": inputs}})


class CheckRepository(Repository[CheckDocument]):
    def find_subjects(self, campaign: str, kind: str) -> set[str]:
        return {found["subject"] for found in self._find({"campaign": campaign, "kind": kind}, ["subject"])}

    def add_subjects(self, campaign: str, kind: str, subjects: Iterable[str], inputs: str) -> None:
        shared: CheckDocument = {"campaign": campaign, "kind": kind, "inputs": inputs}
        self.insert_missing(
            shared | {"_id": f"{campaign}:{kind}:{subject}", "subject": subject} for subject in subjects
        )
