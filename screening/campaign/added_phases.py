"""The phases that the reference lacks and the potential finds: end members, and the search's competitors."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dft.hull import Hull
from dft.io.tables import STRUCTURE_COLUMNS
from dft.store import Store
from dft.store.documents import CandidateDocument, CompetitorDocument, ResultDocument
from screening.campaign.context import CampaignContext
from screening.stability.compounds import COMPETITOR_SEARCH, END_MEMBERS
from screening.stability.end_members import find_end_members, list_distinct_systems
from screening.stability.phases import SAME_MINIMUM, SAME_PHASE, match_energies
from screening.stability.search import find_competitors


class AddedPhases:
    """A campaign's stored competitors, and the record of its checks, so that none is repeated.

    Both are deleted on first use if the potential or the reference has changed since they were stored.
    """

    def __init__(self, context: CampaignContext, store: Store) -> None:
        self.context, self.store, self.name = context, store, context.settings.name
        # The number of actors is not passed on, since a resumed campaign may not have started Ray.
        self.options: dict[str, Any] = {
            "actors": 0 if context.settings.actors == 0 else None,
            "keep_actors": context.keeps_actors,
            "progress": True,
            "elemental": context.elemental,
        }
        self._subjects: dict[str, set[str]] = {}

    @cached_property
    def documents(self) -> dict[str, CompetitorDocument]:
        self.store.competitors.delete_outdated(self.name, self._inputs)
        return {found["_id"]: found for found in self.store.competitors.find_competitors(self.name)}

    def get_subjects(self, kind: str) -> set[str]:
        """Return what the check `kind` has been done for."""
        if kind not in self._subjects:
            self.store.competitors.delete_outdated(self.name, self._inputs)
            self._subjects[kind] = self.store.checks.find_subjects(self.name, kind)
        return self._subjects[kind]

    def record_subjects(self, kind: str, subjects: Iterable[object]) -> None:
        new = set(map(str, subjects)) - self.get_subjects(kind)
        self.store.checks.add_subjects(self.name, kind, new, self._inputs)
        self._subjects[kind] |= new

    def list_unchecked_systems(self, indices: Sequence[int] | np.ndarray) -> list[str]:
        """List the systems of the compounds `indices` whose end members are still to be found."""
        if not self.context.settings.end_members or not len(indices):
            return []
        space, checked = self.context.space, self.get_subjects(END_MEMBERS)
        systems = list_distinct_systems(space.prototype, space.numbers(indices)).tolist()
        return [key for system in systems if (key := "-".join(map(str, system))) not in checked]

    def add_end_members(self, indices: Sequence[int] | np.ndarray) -> bool:
        """Store the end members of the compounds `indices`. Returns whether any system was new."""
        if not (systems := self.list_unchecked_systems(indices)):
            return False
        context, site_count = self.context, len(self.context.space.sites)
        numbers, checked = (
            np.array([key.split("-") for key in keys], int).reshape(-1, site_count)
            for keys in (systems, self.get_subjects(END_MEMBERS))
        )
        phases = find_end_members(
            context.space.prototype,
            numbers,
            self._reference_hull,
            context.potential,
            model=context.model,
            checked=checked,
            **self.options,
        )
        self._store_phases(phases, END_MEMBERS, systems)
        return True

    def search_competitors(self, formulas: Iterable[str]) -> None:
        """Store the phases that the search finds in the chemical systems of `formulas`."""
        searched, context = self.get_subjects(COMPETITOR_SEARCH), self.context
        if new := sorted(set(formulas) - searched):
            options: dict[str, Any] = self.options | {"model": context.model, "searched": searched}
            phases = find_competitors(new, self._reference_hull, context.potential, **options)
            self._store_phases(phases, COMPETITOR_SEARCH, new)

    def update_documents(self, changes: dict[str, CompetitorDocument]) -> None:
        self.store.competitors.update_documents(changes)
        for key, fields in changes.items():
            self.documents[key] |= fields

    def extend_hull(self, hull: Hull, without: Iterable[str] = ()) -> Hull:
        """Add the best estimate of each phase to a hull on the potential's scale. It judges no DFT result.

        The added phases' `ids` are those of their documents. The documents `without` are left out.
        """
        if hull.scale != self.context.potential.scale:
            return hull
        energies = {
            key: phase["e_form"]
            if phase["calculation"] and self.context.shares_scale
            else phase["potential_e_form"]
            for key, phase in self.documents.items()
        }
        excluded = set(without)
        keys = [key for key, energy in energies.items() if energy is not None and key not in excluded]
        if not keys:
            return hull
        formulas = [self.documents[key]["formula"] for key in keys]
        extended = hull.add(formulas, [cast(float, energies[key]) for key in keys], hull.scale)
        return replace(extended, ids=[*[None] * len(hull), *keys])

    def select_for_dft(
        self, finds: Sequence[ResultDocument], candidates: Iterable[CandidateDocument]
    ) -> list[CompetitorDocument]:
        """Return the phases without a calculation that the potential puts on the hull at one of `finds`.

        A phase that is one of `candidates`, or one of the reference's, has a DFT energy already.
        """
        pending = [phase for phase in self.documents.values() if not phase["calculation"]]
        if not pending or not finds:
            return []
        relaxed = [candidate for candidate in candidates if candidate.get("potential_e_form") is not None]
        own = Hull.from_formulas(*_get_potential_phases(relaxed))
        is_duplicate = np.zeros(len(pending), bool)
        for hull, tolerance in ((own, SAME_MINIMUM), (self._reference_hull, SAME_PHASE)):
            is_duplicate |= ~np.isnan(match_energies(*_get_potential_phases(pending), hull, tolerance))
        duplicates = [pending[row]["_id"] for row in np.flatnonzero(is_duplicate)]
        rows = self.extend_hull(self._reference_hull, duplicates).distances(
            [find["formula"] for find in finds], np.ones(len(finds)), with_ids=True
        )
        on_hull = {key for row in rows for key in row["decomposition_ids"].values()}
        return [phase for phase in pending if phase["_id"] in on_hull]

    @property
    def _reference_hull(self) -> Hull:
        assert self.context.potential_hull is not None
        return self.context.potential_hull

    @cached_property
    def _inputs(self) -> str:
        context, hull = self.context, self.context.potential_hull
        inputs = context.potential.identity(), sorted(context.elemental.items()), hull and hull.version
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]

    def _store_phases(self, phases: pa.Table, kind: str, subjects: list[str]) -> None:
        calculator, new = self.context.calculator, dict[str, CompetitorDocument]()
        for row in phases.to_pylist():
            key = f"{self.name}:{row['formula']}:{row['e_form']:.4f}"
            if key not in self.documents:
                new[key] = {
                    "_id": key,
                    "campaign": self.name,
                    "inputs": self._inputs,
                    "kind": kind,
                    "formula": row["formula"],
                    "crystal": {name: row[name] for name in STRUCTURE_COLUMNS},
                    "potential_e_form": row["e_form"],
                    "calculation": None,
                    "e_form": None if calculator.is_dft else row["e_form"],
                    "scale": calculator.scale,
                    "model_labelled": calculator.model_labelled,
                }
        self.store.competitors.insert_missing(new.values())
        self.documents.update(new)
        self.record_subjects(kind, subjects)


def _get_potential_phases(documents: Sequence[Any]) -> tuple[list[str], np.ndarray]:
    return [each["formula"] for each in documents], np.array([each["potential_e_form"] for each in documents])
