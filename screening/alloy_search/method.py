"""An alloy's campaign: its structures' mixing energies, measured against a hull of themselves alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.core.progress import console
from dft.hull import Hull
from dft.hull.simplex import SAME_ENERGY
from dft.processes.pool import ProcessPool
from dft.store.documents import CampaignDocument, CandidateDocument, ResultDocument, RoundDocument
from dft.workflows import Job
from dft.workflows.job import compute_method_digest
from screening.campaign.campaign import RETRY_ADVICE, Campaign, Evaluation, Selection
from screening.campaign.evaluation import add_hull_distances, describe_missing_phases, get_phases
from screening.spaces.alloys import AlloySpace

THRESHOLD = 0.005  # eV/atom: a result this near the hull counts as a find


class AlloyEnumeration:
    """The `SearchMethod` that calculates every structure in one round. A search refines its selection."""

    def __init__(self, space: AlloySpace, calculator: Calculator, potential: Potential) -> None:
        """Raises `InputError` if `calculator` or, for DFT, `potential` cannot be used for the alloy."""
        calculator.check(space.elements)
        if reason := calculator.describe_known_error(dict.fromkeys(space.elements, 1.0)):
            raise InputError(f"{space.name}: {reason}")
        if calculator.is_dft and calculator.needs_pre_relaxation:
            potential.check(())  # only its weights: DFT also takes the elements that it lacks
        self.space, self.calculator, self.potential = space, calculator, potential
        self.round_count, self.wait_share = 1, 1.0
        # Its zero is its own pure structures, so its energies must stay out of other campaigns' hulls.
        self.scale = f"{calculator.scale} (mixing)"

    def describe_campaign(self, campaign: Campaign, is_new: bool) -> CampaignDocument:
        space = self.space
        return {
            "identity": {
                "alloy": space.name,
                "set of lattices": space.lattices,
                "max_atoms": space.max_atoms,
                "volume": space.volumes,
                "calculator": compute_method_digest(self.calculator),
                "model": None,
            },
            "settings": {
                "threshold": THRESHOLD,
                "calculator": self.calculator.name,
                "rounds": self.round_count,
            },
            "prototype": "+".join(space.lattices),
            "sites": [],
            "space_size": space.size,
            "notes": ["Formation energies are relative to the lowest pure structures on these lattices."],
        }

    def select_candidates(self, campaign: Campaign, number: int) -> Selection:
        return Selection(
            [self.describe_candidate(index, {"chosen": "all"}) for index in range(self.space.size)], {}
        )

    def describe_candidate(self, index: int, fields: Mapping[str, Any]) -> CandidateDocument:
        blank: dict[str, Any] = {"sites": {}, "c_over_a": None, "predicted": None, "sigma": None}
        elements = list(parse_formula(self.space.formula(index)))
        return cast(
            CandidateDocument,
            {**blank, **self.space.describe_structure(index), "elements": elements, **fields},
        )

    def create_jobs(self, candidates: Sequence[CandidateDocument]) -> list[Job]:
        # Small cells first: they hold the pure elements, and are the cheapest.
        indices = [candidate["index"] for candidate in candidates]
        return [Job([self.space.crystal(i)], priority=-float(self.space.n_atoms[i])) for i in indices]

    def list_competitors(self, candidates: Iterable[CandidateDocument]) -> list[Crystal]:
        return []

    def describe_entry(self, candidate: CandidateDocument, entry: Entry) -> ResultDocument:
        return {}

    def measure_results(self, campaign: Campaign, finished: list[tuple[ResultDocument, Entry]]) -> Evaluation:
        """There are no results until both pure elements have one."""
        space = self.space
        pure = [
            [e.comparable_energy for r, e in finished if r["formula"] == symbol] for symbol in space.elements
        ]
        if not all(pure):
            return Evaluation([])
        failed = [
            f"{candidate['lattice']} {candidate['formula']}"
            for candidate, _ in self._find_failed_elements(campaign)
        ]
        shared: ResultDocument = {"scale": self.scale, "note": describe_missing_phases(failed)}
        zeros = space.amounts / space.n_atoms[:, None] @ list(map(min, pure))
        results = [
            result | shared | {"e_form": entry.comparable_energy - float(zeros[result["index"]])}
            for result, entry in finished
        ]
        hull = Hull.from_formulas(*get_phases(results), self.scale)
        return Evaluation(add_hull_distances(results, hull), hull)

    def check_results(self, campaign: Campaign, identifiers: list[str]) -> None:
        if not campaign.results and (failed := self._find_failed_elements(campaign)):
            candidate, reason = failed[0]
            raise InputError(
                f"no calculation of pure {candidate['formula']} gave a result ({reason}); {RETRY_ADVICE}"
            )

    def complete_hull(self, campaign: Campaign, workers: ProcessPool) -> None:
        """An alloy's hull holds its own results alone."""

    def learn_from_round(self, campaign: Campaign, number: int) -> RoundDocument:
        newest = [result for result in campaign.results if result["round"] == number]
        pairs = [
            (result["predicted_e_form"], result["e_form"])
            for result in newest
            if "predicted_e_form" in result
        ]
        mae = float(np.abs(np.diff(np.array(pairs, float))).mean()) if pairs else None
        ground_count = sum(result["e_above_hull"] <= SAME_ENERGY for result in campaign.results)
        error = f"; predicted to {1000 * mae:.1f} meV/atom" if mae is not None else ""
        console.print(f"Round {number}: {len(newest):,} results{error}; {ground_count} ground states so far")
        return {"mae": mae}

    def finish_campaign(self, campaign: Campaign, workers: ProcessPool) -> str:
        return ""

    def _find_failed_elements(self, campaign: Campaign) -> list[tuple[CandidateDocument, str | None]]:
        """The pure structures whose calculation failed or was dropped, each with the reason."""
        candidates = campaign.list_candidates()
        pure = {c["calculation"] or "": c for c in candidates if c["formula"] in self.space.elements}
        calculations = campaign.store.calculations.find_by_ids(pure, ["state", "reason"])
        return [
            (pure[each["_id"]], each["reason"])
            for each in calculations
            if each["state"] in ("failed", "dropped")
        ]
