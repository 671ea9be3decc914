"""The search over a prototype's decorations, ranked by the graph network."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.entry import MP2020, Entry
from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.core.progress import console
from dft.hull import Hull
from dft.processes.pool import ProcessPool
from dft.store import Store
from dft.store.documents import (
    CampaignDocument,
    CandidateDocument,
    ModelDocument,
    ResultDocument,
    RoundDocument,
)
from dft.workflows import Job
from screening.campaign.acquisition import (
    CandidatePool,
    choose_candidates,
    count_random_candidates,
    describe_candidates,
    estimate_finds_above_cutoff,
)
from screening.campaign.added_phases import AddedPhases
from screening.campaign.campaign import RETRY_ADVICE, Campaign, Evaluation, Selection
from screening.campaign.checkpoints import get_current_error, load_current_model, save_checkpoint
from screening.campaign.checks import complete_hull, list_finds, verify_finds
from screening.campaign.competitors import Competitors
from screening.campaign.context import CampaignContext
from screening.campaign.distortions import DistortionSearch
from screening.campaign.evaluation import ReferenceEvaluator
from screening.campaign.fine_tuning import fine_tune_model
from screening.campaign.relaxed_pool import RelaxationCache, rank_by_relaxation
from screening.campaign.selection import compute_widest_cutoff
from screening.engine.screen import ScreeningResult, score_candidates, screen
from screening.spaces.legacy import LegacySpace
from screening.stability.compounds import END_MEMBERS
from training.model import Model

MAX_INITIAL_FAILURES = 5  # without one result: the setup is at fault, not the compounds


class PrototypeSearch:
    """A `SearchMethod`, whose protocol documents the methods."""

    def __init__(self, context: CampaignContext, store: Store) -> None:
        self.context, self.settings, self.calculator = context, context.settings, context.calculator
        self.round_count = self.settings.rounds
        self.wait_share = self.settings.wait_for or (0.9 if self.calculator.is_dft else 1.0)
        self.potential = context.potential
        self._added = AddedPhases(context, store)
        self._competitors, self._evaluator = Competitors(context), ReferenceEvaluator(self._added)
        self._engine_options: dict[str, Any] = {
            "actors": self.settings.actors,
            "keep_actors": context.keeps_actors,
            "progress": True,
        }

    def describe_campaign(self, campaign: Campaign, is_new: bool) -> CampaignDocument:
        context, space, notes = self.context, self.context.space, []
        if space.name not in context.model.prototypes and not context.relaxes_pool:
            notes.append(
                f"The starting model has no training data for the prototype {space.name}, so round 1 "
                f"gathers some: {count_random_candidates(context, 1)} of its compounds are sampled uniformly."
            )
        if context.model.scale != self.calculator.scale:
            notes.append(
                f"The starting model predicts on the scale {context.model.scale} and the results are on "
                f"{self.calculator.scale}, so it learns only their hull distances."
            )
        if isinstance(space, LegacySpace) and self.settings.space.charge_neutral:
            notes.append(
                "This campaign keeps the charge_neutral rule of hullscan 0.2.0, in which anions may take "
                "unusual charges. A campaign with a new name uses the current rule."
            )
        document: CampaignDocument = {
            "identity": context.compute_identity(),
            "settings": self.settings.model_dump(mode="json", exclude={"mongodb"}),
            "prototype": space.name,
            "sites": list(space.sites),
            "space_size": space.size,
            "notes": notes,
        }
        if is_new:
            document["model"] = save_checkpoint(campaign, context.model, {"round": 0})
        return document

    def select_candidates(self, campaign: Campaign, number: int) -> Selection:
        context, settings = self.context, self.settings
        console.print(f"Round {number} of {settings.rounds}: {context.space.size:,} compounds", style="bold")
        model, mae = load_current_model(campaign, context.model), get_current_error(campaign)
        hull = self._get_hull(campaign, model)
        cutoff, widest = settings.first_cutoff, compute_widest_cutoff(settings.threshold, mae)
        screening, pool = self._screen_space(campaign, number, model, cutoff)
        # An inaccurate model puts every compound near the mean, though many of them are finds.
        if settings.cutoff is None and len(pool.table) < settings.get_budget(number) and widest > cutoff:
            screening, pool = self._screen_space(campaign, number, model, cutoff := widest)
        with write_atomically(_get_prediction_path(campaign, f"round-{number}.parquet")) as temporary:
            pq.write_table(screening.table, temporary)
        fields: RoundDocument = {}
        if context.relaxes_pool:
            cache = RelaxationCache(
                context, _get_prediction_path(campaign, "relaxed"), **self._engine_options
            )
            phases = campaign.hull if context.shares_scale else context.potential_hull
            assert phases is not None
            self._added.add_end_members(pool.table["index"].to_numpy())
            pool = rank_by_relaxation(context, pool, cache, campaign.results, self._added.extend_hull(phases))
            fields["relaxed"] = cache.relaxed_count

        candidates = choose_candidates(context, number, pool, model, hull)
        stop_reason, expected = "no compound is left under the cutoff", float(pool.probabilities.sum())
        is_ranked = number > 1 and not count_random_candidates(context, number)
        if candidates and is_ranked and expected < settings.stop_below:
            candidates, stop_reason = [], f"only {expected:.2f} more finds are expected under the cutoff"
        indices = [candidate["index"] for candidate in candidates]
        self._added.add_end_members(indices)
        if settings.end_members and not self.calculator.is_dft:  # DFT has yet to calculate them
            candidates = [candidate | {"checks": END_MEMBERS} for candidate in candidates]
        seen = np.append(pool.seen, indices)
        finds_left = float(pool.probabilities[~np.isin(pool.table["index"], seen)].sum())
        fields |= {
            "model": model.digest,
            "hull": None if hull is None else hull.version,
            "cutoff": cutoff,
            "screened": screening.screened,
            "passed": screening.passed,
            "compounds_per_second": None if screening.resumed else screening.screened / screening.seconds,
            "recall": screening.recall,
            "expected_finds_left": finds_left
            + estimate_finds_above_cutoff(context, cutoff, seen, model, hull, mae),
        }
        shutil.rmtree(_get_prediction_path(campaign, "shards"), ignore_errors=True)
        console.print(f"{screening.passed:,} are under {cutoff} eV/atom; {len(candidates):,} are chosen")
        return Selection(candidates, fields, stop_reason)

    def create_jobs(self, candidates: Sequence[CandidateDocument]) -> list[Job]:
        space, reference, margin = self.context.space, self.context.reference, self.settings.drop_above
        sites = space.numbers([candidate["index"] for candidate in candidates])
        limits: list[float | None] = [None] * len(candidates)
        if margin is not None and self.calculator.is_dft and reference and reference.hull.scale == MP2020:
            limits = (reference.hull.energy(sites, space.amounts) + margin).tolist()
        groups = space.prototype.build_start_structures(sites)
        return list(map(_create_job, candidates, groups, limits, strict=True))

    def list_competitors(self, candidates: Iterable[CandidateDocument]) -> list[Crystal]:
        return self._competitors.find_within(candidate["elements"] for candidate in candidates)

    def describe_entry(self, candidate: CandidateDocument, entry: Entry) -> ResultDocument:
        if entry.crystal and entry.energy is not None and not candidate.get("distortion"):
            return {"c_over_a": self.context.space.prototype.measure_c_over_a(entry.crystal)}
        return {}

    def measure_results(self, campaign: Campaign, finished: list[tuple[ResultDocument, Entry]]) -> Evaluation:
        if self.context.reference is not None:
            return self._evaluator.evaluate_results(campaign, finished)
        unmeasured: ResultDocument = {"e_form": None, "decomposition": {}, "hull": None}
        return Evaluation(
            [result | unmeasured | {"e_above_hull": entry.comparable_energy} for result, entry in finished]
        )

    def check_results(self, campaign: Campaign, identifiers: list[str]) -> None:
        if campaign.results:
            return
        calculations = campaign.store.calculations.find_by_ids(identifiers, ["state", "reason"])
        reasons = [calculation["reason"] for calculation in calculations if calculation["state"] == "failed"]
        reasons += [
            candidate["rejection"] for candidate in campaign.store.candidates.find_rejected(campaign.name)
        ]
        if len(reasons) >= MAX_INITIAL_FAILURES:
            raise InputError(
                f"{len(reasons)} calculations failed and none gave a result ({reasons[0]}); {RETRY_ADVICE}"
            )

    def complete_hull(self, campaign: Campaign, workers: ProcessPool) -> None:
        complete_hull(campaign, self._added, workers)

    def learn_from_round(self, campaign: Campaign, number: int) -> RoundDocument:
        settings, newest = self.settings, [result for result in campaign.results if result["round"] == number]
        console.print(f"{len(newest):,} results, {self._describe_finds(newest)}")
        sampled = [result for result in newest if result["chosen"] == "sampled"]
        fields: RoundDocument = {"mae": self._compute_mae(newest), "sampled_mae": self._compute_mae(sampled)}
        if settings.strategy == "random" or (settings.strategy == "paper" and number > 1):
            return fields
        model = load_current_model(campaign, self.context.model)
        tuning = fine_tune_model(
            self.context, model, campaign.results, number, partial(self._get_hull, campaign)
        )
        if tuning is None:
            console.print("Not fine-tuned: the round has too few results to check a new model by.")
            return fields
        console.print(
            f"Fine-tuned: held-out error {tuning.error_before:.3f} → {tuning.error_after:.3f} eV/atom; "
            + ("adopted" if tuning.adopted else "not adopted")
        )
        checkpoint: ModelDocument = {"round": number, "parent": model.digest, "adopted": tuning.adopted}
        checkpoint |= {"held_out": tuning.held_out, "held_out_mae": tuning.error_after}
        return fields | {
            "tuned_model": save_checkpoint(campaign, tuning.model, checkpoint),
            "adopted": tuning.adopted,
            "held_out": tuning.held_out,
            "held_out_mae": tuning.error_after,
            "held_out_mae_before": tuning.error_before,
        }

    def finish_campaign(self, campaign: Campaign, workers: ProcessPool) -> str:
        if self.settings.distortions or self.settings.distortion_limit:
            self._queue_distortions(campaign)
            campaign.collect_results(workers)
        verify_finds(campaign, self._added, workers)
        console.print(f"In all, {self._describe_finds(campaign.results)}")
        return ""

    def _queue_distortions(self, campaign: Campaign) -> None:
        context, options = self.context, self._added.options
        model = load_current_model(campaign, context.model)
        hull = self._get_hull(campaign, model)

        def predict_distances(cutoff: float) -> pa.Table:
            engine = {key: options[key] for key in self._engine_options}
            return screen(context.space, model, hull, cutoff=cutoff, **engine).table

        def describe_compounds(indices: list[int]) -> list[CandidateDocument]:
            tables = {"distortion": score_candidates(context.space, model, hull, indices)} if indices else {}
            return describe_candidates(context, tables, model, hull)

        cache = RelaxationCache(context, _get_prediction_path(campaign, "relaxed"), **options)
        DistortionSearch(
            campaign, self._added, cache, predict_distances, describe_compounds
        ).queue_distortions()
        shutil.rmtree(cache.shard_directory, ignore_errors=True)

    def _describe_finds(self, results: list[ResultDocument]) -> str:
        finds = list_finds(results, self.settings.threshold)
        known_count = sum(bool(find.get("known_id")) for find in finds)
        counts = (
            f": {len(finds) - known_count:,} new, {known_count:,} known" if self.context.reference else ""
        )
        return f"{len(finds):,} within {self.settings.threshold} eV/atom of the hull{counts}"

    def _screen_space(
        self, campaign: Campaign, number: int, model: Model, cutoff: float
    ) -> tuple[ScreeningResult, CandidatePool]:
        """The pool's distances allow for the end members of at least its best compounds."""
        hull, budget = self._get_hull(campaign, model), self.settings.get_budget(number)
        screening = screen(
            self.context.space,
            model,
            hull,
            cutoff=cutoff,
            directory=_get_prediction_path(campaign, "shards"),
            **self._engine_options,
        )
        seen = np.array(campaign.store.candidates.list_earlier_indices(campaign.name, number), np.int64)
        pool = predicted = CandidatePool.of(self.context, screening.table, seen)
        while hull is not None and self.settings.end_members:
            pool = predicted.lower_hull(self.context, hull, self._added.extend_hull(hull), cutoff)
            indices = pool.table["index"].to_numpy()
            if not self._added.list_unchecked_systems(indices[: 2 * budget]):
                break
            self._added.add_end_members(indices[: 10 * budget])
        return screening, pool

    def _get_hull(self, campaign: Campaign, model: Model) -> Hull | None:
        """The hull on the model's scale that covers the whole space. Without one it predicts distances."""
        reference = self.context.reference
        if reference is None or model.scale != reference.hull.scale:
            return None
        return campaign.hull if self.context.shares_scale else reference.hull

    def _compute_mae(self, results: list[ResultDocument]) -> float | None:
        """Of the formation energy where that can be compared: a hull distance also moves with the hull."""
        pairs = [
            (result["predicted_e_form"], result["e_form"])
            if self.context.shares_scale and result["predicted_e_form"] is not None
            else (result["predicted"], result["e_above_hull"])
            for result in results
        ]
        return float(np.abs(np.diff(np.array(pairs, float))).mean()) if pairs else None


def _create_job(candidate: CandidateDocument, starts: list[Crystal], limit: float | None) -> Job:
    relaxed = candidate.get("relaxed_start")
    return Job(
        starts[::-1] if (candidate["c_over_a"] or 0) >= 1 else starts,  # the likelier side first
        priority=-(candidate.get("corrected", candidate["predicted"]) or 0),
        # Dropping among the sampled ones would bias the error that they are sampled to measure.
        drop_above=limit if candidate["chosen"] == "ranked" else None,
        relaxed_start=Crystal.from_row(relaxed) if relaxed else None,
        relaxed_e_form=candidate.get("potential_e_form"),
    )


def _get_prediction_path(campaign: Campaign, suffix: str) -> Path:
    """A campaign's name may be any text, and a file's name may not."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", campaign.name)[:40]
    if stem != campaign.name:
        stem += "-" + hashlib.sha256(campaign.name.encode()).hexdigest()[:8]
    return campaign.directory / "predictions" / f"{stem}-{suffix}"
