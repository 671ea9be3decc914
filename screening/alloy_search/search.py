"""The search for an alloy's ground states: rank, calculate those near the hull, refit, and repeat."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.core.progress import console
from dft.hull.simplex import SAME_ENERGY
from dft.processes.pool import ProcessPool
from dft.store import open_store
from dft.store.documents import CampaignDocument, RoundDocument
from dft.workflows import local_workers
from dft.workflows.job import compute_method_digest
from screening.alloy_search.method import AlloyEnumeration
from screening.alloy_search.ranking import Ranking, choose_structures, count_missing_structures, rank
from screening.campaign.campaign import Campaign, Selection
from screening.campaign.evaluation import get_phases
from screening.campaign.lease import hold_lease
from screening.campaign.resuming import read_stored_campaigns, resolve_calculators
from screening.campaign.rounds import run_rounds
from screening.results.report.page import write_report
from screening.spaces.alloys import AlloySpace
from training.alloys.binary import SMALL_CELL
from training.alloys.dataset import AlloyDataset
from training.alloys.model import MIN_STRUCTURES, AlloyModel, check_method

ROW_KEYS = (
    "formula",
    "lattice",
    "n_atoms",
    "index",
    "e_form",
    "e_above_hull",
    "calculator",
    "model_labelled",
)


@dataclass(frozen=True)
class Search:
    """A search for the ground states of one binary alloy.

    Attributes:
        space: The alloy's structures.
        calculator: Its own `relaxation` setting decides whether they are relaxed.
        method: The surrogate: `ce`, `mbtr-krr`, `mbtr-dnn`, `soap-gp` or `mtp`.
        model: It ranks the first round, and later fits learn its errors. Without it that round is random.
        rounds: Each ranks the space, calculates and refits.
        budget: Calculations a round.
        cutoff: Only structures predicted this near the hull are calculated, in eV/atom.
        seed: For the random draws.
        potential: It relaxes each structure before DFT. Default: Nequix-OAM, or the one it began with.
    """

    space: AlloySpace
    calculator: Calculator
    method: str = "soap-gp"
    model: AlloyModel | None = None
    rounds: int = 4
    budget: int = 50  # calculations a round
    cutoff: float = 0.01  # eV/atom above the predicted hull
    seed: int = 0
    potential: Potential | None = None

    def run(
        self, folder: Path | str, *, name: str | None = None, workers: int = 1, mongodb: str | None = None
    ) -> list[dict[str, Any]]:
        """Run or resume the search.

        Args:
            folder: The campaign's directory. It gets NAME.html with the hull, NAME.safetensors with the last
                model, and NAME.parquet with that model's ranking of the whole space.
            name: The campaign's name; by default the alloy's.
            workers: Jobs at once on this machine; 0 leaves them to `hullscan worker`.
            mongodb: A database's URI, instead of the directory's.

        Returns:
            The calculated ground states in order of composition, with energies in eV/atom.

        Raises:
            InputError: The settings cannot give a model, or a pure element cannot be calculated.
        """
        directory, name = Path(folder), name or self.space.name
        self._check_settings(name)
        with ExitStack() as stack:
            stored = stack.enter_context(read_stored_campaigns(directory, mongodb))
            method = AlloySearch(
                self, *resolve_calculators(self.calculator, self.potential, stored.get(name))
            )
            store = stack.enter_context(open_store(directory, mongodb))
            stack.enter_context(hold_lease(store, name))
            campaign = Campaign(name, method, store, directory)
            campaign.start_or_resume()
            with local_workers(store, directory, workers, method.calculator) as pool:
                run_rounds(campaign, pool)
            write_report(store, directory / f"{name}.html", name, directory=directory)
        console.print(f"The hull is drawn in {directory / name}.html")
        ground_states = [result for result in campaign.results if result["e_above_hull"] <= SAME_ENERGY]
        ground_states.sort(key=lambda result: self.space.amounts[result["index"], 1] / result["n_atoms"])
        return [{key: result.get(key) for key in ROW_KEYS} for result in ground_states]

    def _check_settings(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}", name):
            raise InputError(
                f"--campaign {name!r}: use up to 80 letters, digits and _ . + -, since it names files"
            )
        check_method(self.method)
        if self.rounds < 1 or self.seed < 0 or not 0 <= self.cutoff < math.inf:
            raise InputError("rounds must be 1 or more, and cutoff and seed 0 or more")
        larger = int((self.space.n_atoms > SMALL_CELL).sum())
        if larger < MIN_STRUCTURES:
            raise InputError(
                f"too few structures to fit a model: raise --max-atoms from {self.space.max_atoms}"
            )
        if self.budget < (
            needed := self.space.size - larger + sum(count_missing_structures(self.space, [], []).values())
        ):
            raise InputError(
                f"too few structures: --budget is {self.budget}, and the first fit needs {needed}"
            )
        if self.model:  # it must know the alloy, and a cluster expansion every lattice
            firsts = np.unique(self.space.lattice_names, return_index=True)[1]
            mixed = np.flatnonzero(self.space.amounts.all(axis=1))[0]
            self.model.predict([self.space.orderings[index] for index in (*firsts, mixed)], vegard=True)


class AlloySearch(AlloyEnumeration):
    """The `SearchMethod` of a `Search`. Its model is refitted from the results whenever it is needed."""

    def __init__(self, search: Search, calculator: Calculator, potential: Potential) -> None:
        super().__init__(search.space, calculator, potential)
        self.search, self.round_count = search, search.rounds

    def describe_campaign(self, campaign: Campaign, is_new: bool) -> CampaignDocument:
        document, search = super().describe_campaign(campaign, is_new), self.search
        document["identity"]["model"] = search.model.digest if search.model else None
        document["settings"] |= {"method": search.method, "budget": [search.budget], "cutoff": search.cutoff}
        return document

    def select_candidates(self, campaign: Campaign, number: int) -> Selection:
        search, (model, ranking) = self.search, self._rank_space(campaign)
        known = self._find_calculated(campaign) if number == 1 else []
        calculated = known + [result["index"] for result in campaign.results]
        tried = known + campaign.store.candidates.list_earlier_indices(campaign.name, number)
        random = np.random.default_rng([search.seed, number])
        picks = choose_structures(
            self.space, ranking, calculated, tried, search.budget, search.cutoff, random
        )
        picks |= {index: {"chosen": "known"} for index in known}
        fields: RoundDocument = {}
        if model and ranking:
            fields = {
                "model": model.digest,
                "screened": self.space.size,
                "passed": int(ranking.is_near_hull(search.cutoff).sum()),
                "compounds_per_second": self.space.size / ranking.seconds,
            }
        candidates = [self.describe_candidate(index, reason) for index, reason in picks.items()]
        return Selection(candidates, fields, "no structure is left under the cutoff")

    def finish_campaign(self, campaign: Campaign, workers: ProcessPool) -> str:
        """Save the last fit and its ranking."""
        model, ranking = self._rank_space(campaign)
        if model is self.search.model or not (model and ranking):
            return ", with too few results to fit a model"
        model.save(campaign.directory / f"{campaign.name}.safetensors")
        with write_atomically(campaign.directory / f"{campaign.name}.parquet") as temporary:
            pq.write_table(ranking.table(), temporary)
        left_count = (ranking.is_near_hull(self.search.cutoff) & ~ranking.calculated).sum()
        return f", with {left_count:,} structures near the hull not calculated" if left_count else ""

    def _rank_space(self, campaign: Campaign) -> tuple[AlloyModel | None, Ranking | None]:
        """Refit if the results suffice. Otherwise the starting model, if any, ranks on its own scale."""
        space, initial = self.space, self.search.model
        indices, e_form = [result["index"] for result in campaign.results], get_phases(campaign.results)[1]
        is_enough = (space.n_atoms[indices] > SMALL_CELL).sum() >= MIN_STRUCTURES
        if not is_enough or any(count_missing_structures(space, indices, indices).values()):
            return initial, rank(space, initial) if initial else None
        # The ideal structures, with the energies after relaxation if there was one.
        structures = [space.orderings[index] for index in indices]
        dataset = AlloyDataset(structures, np.array(e_form), self.scale, self.calculator.model_labelled)
        model = dataset.fit(self.search.method, parent=initial)
        return model, rank(space, model, dict(zip(indices, e_form, strict=True)))

    def _find_calculated(self, campaign: Campaign) -> list[int]:
        """The structures that the store has a result for, whoever asked for it."""
        method = compute_method_digest(self.calculator)
        done = {
            found["_id"] for found in campaign.store.calculations.find_in_state("done", [], method=method)
        }
        jobs = self.create_jobs([{"index": index} for index in range(self.space.size if done else 0)])
        return [index for index, job in enumerate(jobs) if job.compute_id(method) in done]
