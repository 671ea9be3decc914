"""Select a round's candidates from a screened space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dft.core.elements import count_atoms, write_formula
from dft.hull import Hull
from dft.io.tables import STRUCTURE_COLUMNS
from dft.store.documents import CandidateDocument
from screening.campaign.context import CampaignContext
from screening.campaign.selection import (
    compute_find_probability,
    sample_unseen_indices,
    select_diverse_candidates,
)
from screening.engine.screen import score_candidates
from training.model import Model

# Of the first round, when the model has no data for the prototype and so may rank it badly.
EXPLORATION_FRACTION = 0.5
TAIL_SAMPLE_SIZE = 4_000  # compounds sampled to represent those above the cutoff


@dataclass(frozen=True)
class CandidatePool:
    """The compounds under the cutoff that the campaign has not chosen yet, lowest first."""

    table: pa.Table
    probabilities: np.ndarray  # of being a find
    seen: np.ndarray  # the indices chosen in earlier rounds

    @classmethod
    def of(cls, context: CampaignContext, screening: pa.Table, seen: np.ndarray) -> CandidatePool:
        indices, threshold = screening["index"].to_numpy(), context.settings.threshold
        table = screening.filter(~np.isin(indices, seen) & ~find_excluded_compounds(context, indices))
        probabilities = compute_find_probability(
            table["e_above_hull"].to_numpy(), table["sigma"].to_numpy(), threshold
        )
        return cls(table, probabilities, seen)

    def lower_hull(self, context: CampaignContext, old: Hull, new: Hull, cutoff: float) -> CandidatePool:
        """Return the pool with its distances from `new` instead of `old`, and those under `cutoff` only."""
        space, table = context.space, self.table
        sites = space.numbers(table["index"].to_numpy())
        shifts = old.energy(sites, space.amounts) - new.energy(sites, space.amounts)
        distances = table["e_above_hull"].to_numpy() + shifts
        order = np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= cutoff)]
        table = table.set_column(table.column_names.index("e_above_hull"), "e_above_hull", [distances]).take(
            order
        )
        sigma = table["sigma"].to_numpy()
        return CandidatePool(
            table, compute_find_probability(distances[order], sigma, context.settings.threshold), self.seen
        )


def find_excluded_compounds(context: CampaignContext, indices: np.ndarray) -> np.ndarray:
    """Mark the compounds `indices` that have a calculator's known error, or that `skip_known` excludes."""
    atoms = np.sort(np.repeat(context.space.numbers(indices), context.space.amounts, axis=1), axis=1)
    compositions, inverse = np.unique(atoms, axis=0, return_inverse=True)
    counts = list(map(count_atoms, compositions.tolist()))
    is_excluded = np.fromiter((bool(context.calculator.describe_known_error(c)) for c in counts), bool)
    if context.skips_known and context.reference:
        is_excluded |= np.fromiter(
            map(bool, context.reference.find_known_phases(map(write_formula, counts)).ids), bool
        )
    return is_excluded[inverse]


def count_random_candidates(context: CampaignContext, round_number: int) -> int:
    """How many of the round's candidates are sampled uniformly from the whole space."""
    strategy, budget = context.settings.strategy, context.settings.get_budget(round_number)
    if strategy == "random" or (strategy == "paper" and round_number == 1):
        return budget
    if context.relaxes_pool:  # the potential ranks any prototype
        return 0
    is_unseen_prototype = round_number == 1 and context.space.name not in context.model.prototypes
    return int(EXPLORATION_FRACTION * budget) * is_unseen_prototype


def choose_candidates(
    context: CampaignContext, round_number: int, pool: CandidatePool, model: Model, hull: Hull | None
) -> list[CandidateDocument]:
    """Select the round's candidates from `pool` by the campaign's strategy, and return their documents."""
    settings, space = context.settings, context.space
    random = np.random.default_rng([settings.seed, round_number])
    explored = _sample_space(context, pool.seen, count_random_candidates(context, round_number), random)
    rows = np.flatnonzero(~np.isin(pool.table["index"], explored))
    budget = min(settings.get_budget(round_number) - len(explored), len(rows))
    ranked, sampled = rows[:budget], rows[:0]
    if settings.strategy == "probability":
        sampled = random.choice(rows, round(settings.random_share * budget), replace=False)
        rows = np.setdiff1d(rows, sampled)
        sites = space.numbers(pool.table["index"].to_numpy()[rows])
        ranked = rows[select_diverse_candidates(pool.probabilities[rows], sites, budget - len(sampled))]

    selections = {"ranked": pool.table.take(ranked), "sampled": pool.table.take(sampled)}
    if len(explored):
        selections["random"] = score_candidates(space, model, hull, explored)
    return describe_candidates(context, selections, model, hull)


def describe_candidates(
    context: CampaignContext, selections: dict[str, pa.Table], model: Model, hull: Hull | None
) -> list[CandidateDocument]:
    """Return the documents for rows of a screen, which `selections` has by the reason for choosing them."""
    provenance: CandidateDocument = {
        "model": model.digest,
        "predicted_hull": None if hull is None else hull.version,
    }
    return [
        provenance | {"chosen": reason} | _describe_candidate(context, row)
        for reason, table in selections.items()
        for row in table.to_pylist()
    ]


def estimate_finds_above_cutoff(
    context: CampaignContext, cutoff: float, seen: np.ndarray, model: Model, hull: Hull | None, mae: float
) -> float:
    """The expected number of finds among the compounds above the cutoff that are not in `seen`.

    The held-out error `mae`, if there is one, replaces σ, whose errors would dominate the tail.
    """
    sample = sample_unseen_indices(
        context.space.size, seen, TAIL_SAMPLE_SIZE, np.random.default_rng(context.settings.seed)
    )
    if not len(sample):
        return 0.0
    table = score_candidates(context.space, model, hull, sample)
    predicted = table["e_above_hull"].to_numpy()
    sigma = np.sqrt(2) * mae if mae else table["sigma"].to_numpy()
    probabilities = compute_find_probability(predicted, sigma, context.settings.threshold)
    is_counted = (predicted > cutoff) & ~find_excluded_compounds(context, sample)
    return float(probabilities[is_counted].sum()) * (context.space.size - len(seen)) / len(sample)


def _sample_space(
    context: CampaignContext, seen: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Up to `count` indices, sampled uniformly from those that are not in `seen` and are not excluded."""
    sample = seen[:0]
    while len(drawn := sample_unseen_indices(context.space.size, seen, count - len(sample), random)):
        sample, seen = (
            np.append(sample, drawn[~find_excluded_compounds(context, drawn)]),
            np.append(seen, drawn),
        )
    return sample


def _describe_candidate(context: CampaignContext, row: dict[str, Any]) -> CandidateDocument:
    sites = {site: row[site] for site in context.space.sites}
    candidate: CandidateDocument = {
        "index": row["index"],
        "formula": row["formula"],
        "sites": sites,
        "elements": sorted(set(sites.values())),
        "c_over_a": row["c_over_a"],
        "variant": row["variant"],
        "predicted": row["e_above_hull"],
        "predicted_e_form": row["e_form"],
        "sigma": row["sigma"],
    }
    if "corrected" in row:
        cell = {name: row[f"potential_{name}"] for name in STRUCTURE_COLUMNS}
        candidate |= {
            "potential": context.potential.model,
            "potential_e_form": row["potential_e_form"],
            "potential_e_above_hull": row["potential_e_above_hull"],
            "potential_space_group": row["potential_space_group"],
            "corrected": row["corrected"],
            "corrected_sigma": row["corrected_sigma"],
            "relaxed_start": cell if cell["lattice"] else None,
        }
    return candidate
