"""From finished calculations to results: formation energies, a fresh hull, and the distances to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from dft.core.elements import parse_formula
from dft.core.entry import Entry
from dft.core.plausibility import E_FORM_RANGE
from dft.entries.stored import with_stored_entries
from dft.hull import Hull
from dft.hull.hull import find_elemental_energies
from dft.store.documents import CalculationDocument, CompetitorDocument, ResultDocument
from screening.campaign.added_phases import AddedPhases
from screening.campaign.campaign import Campaign, Evaluation
from screening.campaign.context import CampaignContext
from screening.campaign.known import add_phase_ids, measure_known_compound
from screening.stability.phases import align_energies

# eV/atom. A result this far below both the known phases and its own prediction is a failed calculation.
MAX_ENERGY_BELOW_HULL = 0.5
_MAX_COMPETITOR_ERROR = 1.0  # eV/atom; a DFT energy this far below the potential's is a failed calculation
_ROUNDING_ERROR = 1e-12  # eV/atom


class ReferenceEvaluator:
    """Measures a campaign's results against the known phases and one another.

    Every call builds a fresh hull and computes all distances as arrays. Documents are built only for the
    results that are new or whose distance has changed. The phases of `added` that have an
    energy from the campaign's calculator are in the hull too.
    """

    def __init__(self, added: AddedPhases) -> None:
        self.context, self.added = added.context, added
        self._elemental: dict[str, float] = {}
        self._unfinished: list[CalculationDocument] = []  # competing phases
        self._records: dict[str, _Record] = {}  # by candidate id; valid for the two values above

    def evaluate_results(
        self, campaign: Campaign, finished: list[tuple[ResultDocument, Entry]]
    ) -> Evaluation:
        """A result waits until the competing phases of its chemical system have ended.

        An implausible one is rejected for this campaign alone: its calculation and its entry stay, since
        others may use them.
        """
        # The states first: a phase that ends between the two reads only delays its results.
        competitors = campaign.store.calculations.find_by_ids(campaign.competitor_ids, ["formula", "state"])
        unfinished = [each for each in competitors if each["state"] != "done"]
        known, elemental = _build_known_hull(campaign, self.context)
        unfinished += self._read_added_phases(campaign, elemental)
        if (elemental, unfinished) != (self._elemental, self._unfinished):
            self._elemental, self._unfinished, self._records = elemental, unfinished, {}
        self._add_records(finished)
        records = [record for result, _ in finished if (record := self._records.get(result["_id"]))]

        known_distances = known.e_above_hull(*get_phases([record.result for record in records])).tolist()
        rejections = {
            record.result["_id"]: reason
            for record, distance in zip(records, known_distances, strict=True)
            if (reason := record.error or self._check_depth(record.result, distance))
        }
        records = [record for record in records if record.result["_id"] not in rejections]
        phases = get_phases([record.result for record in records])
        hull = self._add_competitors(known, phases).add(*phases, self.context.calculator.scale)
        changed = [
            record
            for record, distance in zip(records, hull.e_above_hull(*phases).tolist(), strict=True)
            if not abs(distance - record.distance) < _ROUNDING_ERROR
        ]
        measured, reference = add_hull_distances([r.result for r in changed], hull), self.context.reference
        assert reference is not None
        add_phase_ids(measured, reference)
        for record, result in zip(changed, measured, strict=True):
            record.measured = result
        results = [
            measure_known_compound(result, hull, reference)
            if result["known_id"] and len(result["decomposition"]) == 1 < len(result["elements"])
            else result
            for result in (record.measured for record in records)
        ]
        return Evaluation(results, hull, rejections)

    def _read_added_phases(
        self, campaign: Campaign, elemental: dict[str, float]
    ) -> list[CalculationDocument]:
        """Store the DFT energies of the added phases, and return the calculations that gave no usable one."""
        phases = {key: phase for phase in self.added.documents.values() if (key := phase["calculation"])}
        calculations = campaign.store.calculations.find_by_ids(phases, ["formula", "state"])
        failed = [calculation for calculation in calculations if calculation["state"] == "failed"]
        changes: dict[str, CompetitorDocument] = {}
        for key, (entry, _) in campaign.load_finished(list(phases)).items():
            phase, e_form = phases[key], None
            if entry.composition.keys() <= elemental.keys():
                e_form = entry.compute_formation_energy(elemental)
                if _check_range(e_form) or e_form < phase["potential_e_form"] - _MAX_COMPETITOR_ERROR:
                    e_form = None
                    failed.append({"_id": key, "formula": phase["formula"], "state": "failed"})
            if e_form != phase["e_form"]:
                changes[phase["_id"]] = {"e_form": e_form}
        self.added.update_documents(changes)
        return failed

    def _add_competitors(self, hull: Hull, results: tuple[list[str], list[float]]) -> Hull:
        """A phase that is one of `results` gets that one's energy, so that the two count as one."""
        phases = [phase for phase in self.added.documents.values() if phase["e_form"] is not None]
        if not phases:
            return hull
        formulas, e_form = get_phases(phases)
        aligned = align_energies(formulas, np.array(e_form), Hull.from_formulas(*results))
        return hull.add(formulas, aligned, hull.scale)

    def _add_records(self, finished: list[tuple[ResultDocument, Entry]]) -> None:
        """For those whose competing phases have all ended. Any that failed are named in the note."""
        unfinished = [(parse_formula(each["formula"]).keys(), each) for each in self._unfinished]
        new = [
            (result, entry)
            for result, entry in finished
            if not ((record := self._records.get(result["_id"])) and record.source is result)
        ]
        assert self.context.reference is not None
        known = self.context.reference.find_known_phases(
            [result["formula"] for result, _ in new],
            None if self.context.calculator.is_lookup else lambda row: new[row][1].crystal,
        )
        for (result, entry), known_id, known_structure in zip(new, *known, strict=True):
            missing = [phase for elements, phase in unfinished if elements <= entry.composition.keys()]
            if any(phase["state"] in ("waiting", "running") for phase in missing):
                continue
            if entry.energy is None or entry.composition.keys() <= self._elemental.keys():
                e_form = entry.compute_formation_energy(self._elemental)
                note = describe_missing_phases([phase["formula"] for phase in missing])
                error = self.context.calculator.describe_known_error(entry.composition) or _check_range(
                    e_form
                )
                fields: ResultDocument = {"known_id": known_id, "known_structure": known_structure}
                fields |= {"e_form": e_form, "note": note}
                self._records[result["_id"]] = _Record(result, result | fields, error)

    def _check_depth(self, result: ResultDocument, distance: float) -> str | None:
        """The reason to reject a result at `distance` from the known phases, if there is one."""
        if not distance < -MAX_ENERGY_BELOW_HULL or self.context.calculator.is_lookup:
            return None
        predictions = [result.get("predicted_e_form"), result.get("potential_e_form")]
        e_form = cast(float, result["e_form"])
        if any(value is not None and e_form >= value - MAX_ENERGY_BELOW_HULL for value in predictions):
            return None
        return f"absurd: over {MAX_ENERGY_BELOW_HULL} eV/atom below both the hull and the prediction"


@dataclass
class _Record:
    source: ResultDocument  # the campaign's document of the finished calculation
    result: ResultDocument  # with `e_form`, `note`, `known_id` and `known_structure`
    error: str | None  # a reason to reject it that does not depend on the hull
    measured: ResultDocument = field(default_factory=ResultDocument)  # with its last hull distance

    @property
    def distance(self) -> float:
        distance = self.measured.get("e_above_hull")
        return math.nan if distance is None else distance


def get_phases(
    results: Sequence[ResultDocument] | Sequence[CompetitorDocument],
) -> tuple[list[str], list[float]]:
    """The formulas and the formation energies."""
    return [result["formula"] for result in results], [cast(float, result["e_form"]) for result in results]


def add_hull_distances(results: Sequence[ResultDocument], hull: Hull) -> list[ResultDocument]:
    """Copies with `e_above_hull`, the decomposition, `hull`, and the hull's `note` unless they have one."""
    return [
        result | cast(ResultDocument, row) | {"hull": hull.version, "note": result["note"] or row["note"]}
        for result, row in zip(results, hull.distances(*get_phases(results), with_ids=True), strict=True)
    ]


def describe_missing_phases(names: Sequence[str]) -> str | None:
    return f"the hull lacks {', '.join(names)}, which failed" if names else None


def _build_known_hull(campaign: Campaign, context: CampaignContext) -> tuple[Hull, dict[str, float]]:
    """The hull before this campaign's results, and the elements' total energies on its scale."""
    assert context.reference is not None
    scale = context.calculator.scale
    computed = [entry for entry, _ in campaign.load_finished(campaign.competitor_ids).values()]
    elemental = find_elemental_energies(computed)
    if context.shares_scale:
        hull = with_stored_entries(context.reference, campaign.store).hull
        elemental |= (context.calculator.elemental or {}) | context.reference.elemental
    else:
        usable = [entry for entry in computed if entry.composition.keys() <= elemental.keys()]
        hull = Hull.from_entries(usable) if usable else Hull.from_formulas([], [], scale)
    # A potential's results belong to their own campaign: only DFT counts for the others.
    others = campaign.store.results.find_on_scale(scale, model_labelled=False, other_than=campaign.name)
    return hull.add(*get_phases(others), scale), elemental


def _check_range(e_form: float) -> str | None:
    if E_FORM_RANGE[0] <= e_form <= E_FORM_RANGE[1]:
        return None
    return f"absurd: the formation energy is outside {E_FORM_RANGE[0]:g} to {E_FORM_RANGE[1]:g} eV/atom"
