"""A campaign's stored state and its side of the queue, and the protocol of what it searches with.

Its state is what the store and its directory hold and nothing else, so it can be resumed at any point.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Protocol, cast

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.hull import Hull
from dft.processes.pool import ProcessPool
from dft.store import Store
from dft.store.documents import (
    CampaignDocument,
    CandidateDocument,
    HullDocument,
    ResultDocument,
    RoundDocument,
    RoundStage,
)
from dft.workflows import Job, Queue
from dft.workflows.job import create_competitor_job
from screening.campaign.waiting import wait_for_jobs

RETRY_ADVICE = "fix the cause, then use `hullscan worker --retry-failed`"
_CANDIDATE_ONLY = {"rejection", "relaxed_start"}
_RESULT_PROPERTIES = ("band_gap", "magnetization", "in_prototype")


@dataclass(frozen=True)
class Selection:
    """A round's candidates, the fields that its document gets, and why to stop if there are no candidates."""

    candidates: list[CandidateDocument]
    fields: RoundDocument
    stop_reason: str = ""


@dataclass(frozen=True)
class Evaluation:
    """The results, the hull that they were measured against, and by candidate id why others were rejected."""

    results: list[ResultDocument]
    hull: Hull | None = None
    rejections: dict[str, str] = field(default_factory=dict)


class SearchMethod(Protocol):
    """The space, the model and the hull of a campaign. A round's `number` counts from 1."""

    calculator: Calculator
    potential: Potential  # it relaxes the start structures of DFT jobs
    round_count: int
    wait_share: float  # of a round's jobs, after which the round goes on

    def describe_campaign(self, campaign: Campaign, is_new: bool) -> CampaignDocument:
        """Its settings, space and notes, and the `identity` that a resumed campaign must still have."""

    def select_candidates(self, campaign: Campaign, number: int) -> Selection:
        """Rank the space with the current model, and spend the round's budget."""

    def create_jobs(self, candidates: Sequence[CandidateDocument]) -> list[Job]: ...

    def list_competitors(self, candidates: Iterable[CandidateDocument]) -> list[Crystal]:
        """The known phases that the calculator must compute before `candidates` can be measured.

        A phase is the same object in every call, by which the campaign submits it only once.
        """

    def describe_entry(self, candidate: CandidateDocument, entry: Entry) -> ResultDocument:
        """The fields of a result that depend only on its own calculation. Called once for each."""

    def measure_results(self, campaign: Campaign, finished: list[tuple[ResultDocument, Entry]]) -> Evaluation:
        """Add energies and hull distances to the documents of the finished calculations.

        Unchanged documents are the same objects in every call, and must not be modified. Return the same
        object for an unchanged result, so that it is not compared with the stored one.
        """

    def check_results(self, campaign: Campaign, identifiers: list[str]) -> None:
        """Raise `InputError` if failures among these calculations make it pointless to go on."""

    def complete_hull(self, campaign: Campaign, workers: ProcessPool) -> None:
        """Add the competing phases that the results so far call for, and measure the results again."""

    def learn_from_round(self, campaign: Campaign, number: int) -> RoundDocument:
        """Score the round's predictions and update the model. Returns the fields for its document."""

    def finish_campaign(self, campaign: Campaign, workers: ProcessPool) -> str:
        """The work after the last round. Returns what to append to the reason for stopping."""


class Campaign:
    """A driver's view of one campaign. Its lease makes it the only writer, so it caches what it has read.

    `results` and `hull` are those of the last `evaluate_results`.
    """

    def __init__(self, name: str, method: SearchMethod, store: Store, directory: Path) -> None:
        self.name, self.method, self.store, self.directory = name, method, store, directory
        self.queue = Queue(store, directory)
        self.candidates = {found["_id"]: found for found in store.candidates.find_candidates(name)}
        self.results = store.results.find_results(name)
        self.hull: Hull | None = None
        self._competitor_ids: dict[Crystal, str] = {}
        self._finished: dict[str, tuple[ResultDocument, Entry]] = {}  # by candidate id
        self._entries: dict[str, tuple[Entry, str | None]] = {}  # by calculation id

    @property
    def competitor_ids(self) -> list[str]:
        return list(self._competitor_ids.values())

    def start_or_resume(self) -> None:
        """Raises `InputError` if the stored results depend on something that has changed."""
        stored = self.store.campaigns.get_document(self.name)
        document = self.method.describe_campaign(self, is_new=stored is None)
        for part, value in document["identity"].items():
            if stored and stored.get("identity", {}).get(part) != value:
                raise InputError(
                    f"the campaign {self.name!r} in {self.directory} began with another {part}: "
                    "change that back, or give this one a new name or directory"
                )
        notes = ["These results are model-labelled: they come from a potential, not from DFT."]
        document["notes"] = notes * self.method.calculator.model_labelled + document["notes"]
        document["potential"] = self.method.potential.model_dump(
            mode="json", include={"model", "arguments", "energy_scale"}
        )
        new: CampaignDocument = {"_id": self.name, "started": datetime.now(UTC)}
        running: CampaignDocument = {"state": "running", "stop_reason": None, "finished": None}
        self.store.campaigns.upsert_documents([(stored or new) | document | running])

    def set_state(self, state: Literal["queued", "finished"], reason: str | None = None) -> None:
        finished = datetime.now(UTC) if state == "finished" else None
        self.store.campaigns.update_documents(
            {self.name: {"state": state, "stop_reason": reason, "finished": finished}}
        )

    def get_stage(self, number: int) -> RoundStage:
        """A round that selected nothing is screened again, since the settings may have changed."""
        document = self.store.rounds.get_round(self.name, number)
        return document["stage"] if document.get("selected") else "screen"

    def update_round(self, number: int, fields: RoundDocument) -> None:
        self.store.rounds.update_round(self.name, number, fields)

    def select_candidates(self, number: int) -> str | None:
        """Store the round's candidates. Returns the reason to stop, if there are none."""
        self.update_round(number, {"stage": "screen", "started": datetime.now(UTC)})
        selection = self.method.select_candidates(self, number)
        candidates = [
            candidate
            | {
                "_id": f"{self.name}:{candidate['index']}",
                "campaign": self.name,
                "round": number,
                "calculation": None,
            }
            for candidate in selection.candidates
        ]
        # Any that a crash left behind were never queued, since the round had not left this stage.
        self.store.candidates.replace_round(self.name, number, candidates)
        self.candidates = {key: c for key, c in self.candidates.items() if c["round"] != number}
        self.candidates |= {candidate["_id"]: candidate for candidate in candidates}
        self.update_round(
            number,
            selection.fields | {"stage": "calculate" if candidates else "done", "selected": len(candidates)},
        )
        return None if candidates else selection.stop_reason

    def list_candidates(self, number: int | None = None) -> list[CandidateDocument]:
        """Those of the round `number`, or of all rounds."""
        return [candidate for candidate in self.candidates.values() if number in (None, candidate["round"])]

    def save_candidates(self, candidates: Sequence[CandidateDocument]) -> None:
        """Add or replace candidates. The next evaluation rebuilds their results."""
        self.store.candidates.upsert_documents(candidates)
        for candidate in candidates:
            self.candidates[candidate["_id"]] = candidate
            self._finished.pop(candidate["_id"], None)

    def submit_competitors(self, number: int | None = None) -> None:
        """Queue the competing phases of the round `number`, or of all, that this driver has not queued."""
        phases = self.method.list_competitors(self.list_candidates(number))
        new = [phase for phase in phases if phase not in self._competitor_ids]
        identifiers = self.queue.submit(map(create_competitor_job, new), self.method.calculator)
        self._competitor_ids.update(zip(new, identifiers, strict=True))

    def submit_round(self, number: int) -> list[str]:
        """Queue the round's candidates and their competing phases. Returns the candidates' calculations."""
        self.submit_competitors(number)
        method = self.method
        candidates = [c for c in self.list_candidates(number) if not c.get("distortion")]
        identifiers = self.queue.submit(method.create_jobs(candidates), method.calculator, method.potential)
        links = zip(candidates, identifiers, strict=True)
        self._update_candidates(
            {c["_id"]: {"calculation": key} for c, key in links if c["calculation"] != key}
        )
        return identifiers

    def collect_results(self, workers: ProcessPool, number: int | None = None) -> None:
        """Wait for enough of the jobs of the round `number`, or for all jobs, and evaluate what has ended."""
        candidates = self.list_candidates(number) if number else self._list_unfinished()
        identifiers = [key for candidate in candidates if (key := candidate["calculation"])]
        wait_for_jobs(self.queue, workers, self.competitor_ids, "Known phases")
        share = self.method.wait_share if number else 1
        wait_for_jobs(self.queue, workers, identifiers, "Calculating", share, self.evaluate_results)
        self.evaluate_results()
        self.method.check_results(self, identifiers)
        self.method.complete_hull(self, workers)

    def evaluate_results(self) -> None:
        """Read the newly finished calculations, measure all results, and write those that changed."""
        self._read_finished()
        finished = sorted(self._finished.values(), key=lambda pair: (pair[0]["index"], pair[0]["_id"]))
        evaluation = self.method.measure_results(self, finished)
        stored = {result["_id"]: result for result in self.results}
        changed = [r for r in evaluation.results if not _is_same_result(r, stored.pop(r["_id"], None))]
        self.store.results.upsert_documents(changed)
        self.store.results.delete_documents(stored)
        self.results, self.hull = evaluation.results, evaluation.hull
        if (hull := self.hull) is not None:
            version: HullDocument = {"_id": hull.version, "scale": hull.scale, "phases": len(hull)}
            version |= {"model_labelled": self.method.calculator.model_labelled, "created": datetime.now(UTC)}
            self.store.hulls.insert_missing([version])
            self.store.campaigns.update_documents({self.name: {"hull": hull.version}})
        self._update_candidates(
            {
                key: {"rejection": evaluation.rejections.get(key)}
                for key, candidate in self.candidates.items()
                if candidate.get("rejection") != evaluation.rejections.get(key)
            }
        )

    def load_finished(self, identifiers: list[str]) -> dict[str, tuple[Entry, str | None]]:
        """The entry and the run directory of each of these calculations that is done, by id."""
        unread = {key for key in identifiers if key not in self._entries}
        calculations = self.store.calculations.find_by_ids(unread, ["state", "folder"])
        directories = {found["_id"]: found["folder"] for found in calculations if found["state"] == "done"}
        for key, entry in self.store.entries.get_entries(directories).items():
            self._entries[key] = entry, directories[key]
        return {key: self._entries[key] for key in identifiers if key in self._entries}

    def _list_unfinished(self) -> list[CandidateDocument]:
        return [c for key, c in self.candidates.items() if key not in self._finished and c["calculation"]]

    def _read_finished(self) -> None:
        candidates = self._list_unfinished()
        done = self.load_finished([str(candidate["calculation"]) for candidate in candidates])
        for candidate in candidates:
            if found := done.get(str(candidate["calculation"])):
                entry, directory = found
                result = {key: value for key, value in candidate.items() if key not in _CANDIDATE_ONLY}
                result |= {key: entry.properties.get(key) for key in _RESULT_PROPERTIES}
                result |= {"calculator": self.method.calculator.name, "scale": entry.scale}
                result |= {"folder": directory, "model_labelled": entry.model_labelled}
                result |= self.method.describe_entry(candidate, entry)
                self._finished[candidate["_id"]] = cast(ResultDocument, result), entry

    def _update_candidates(self, changes: dict[str, CandidateDocument]) -> None:
        self.store.candidates.update_documents(changes)
        for key, fields in changes.items():
            self.candidates[key] |= fields


def _is_same_result(result: ResultDocument, stored: ResultDocument | None) -> bool:
    """Whether `stored` need not be rewritten: a new hull version alone is recorded with the campaign."""
    ignored = dict.fromkeys(("hull", "schema"))
    return result is stored or (stored is not None and {**result, **ignored} == {**stored, **ignored})
