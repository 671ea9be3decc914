"""Fine-tuning on a campaign's results, and the check that decides whether the new model is used."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dft.hull import Hull
from screening.campaign.context import CampaignContext
from screening.engine.screen import score_candidates
from training.data.variants import compute_variant_penalties
from training.fine_tuning import fine_tune
from training.model import Model
from training.trainer.fitting import flatten_sigma, scale_sigma

HELD_OUT_FRACTION = 0.25
MIN_HELD_OUT, MAX_HELD_OUT = 3, 100
SIGMA_PRIOR_WEIGHT = 5  # the weight of the fitted σ, as a number of held-out results
# Training on a graph takes longer than the potential takes for a result, so those results are subsampled.
MAX_MODEL_LABELLED_GRAPHS = 2000
PAPER_STRATEGY_EPOCHS = 30  # the paper's protocol fits once, where the others add a few epochs each round

Result = Mapping[str, Any]  # a ResultDocument, whose keys are chosen at run time


@dataclass(frozen=True)
class FineTuningResult:
    model: Model
    error_before: float  # mean absolute error on the held-out results, eV/atom
    error_after: float
    held_out: int

    @property
    def adopted(self) -> bool:
        return self.error_after <= self.error_before


def fine_tune_model(
    context: CampaignContext,
    model: Model,
    results: Sequence[Result],
    round_number: int,
    get_hull: Callable[[Model], Hull | None],
) -> FineTuningResult | None:
    """Fine-tune `model` on `results`, and compare the two models on held-out results of this round.

    `get_hull` returns the hull for a model's predictions. The result is None if fewer than `MIN_HELD_OUT`
    results can be held out.
    """
    usable = [result for result in results if result["in_prototype"] and not result.get("distortion")]
    random, variants = np.random.default_rng([context.settings.seed, round_number]), context.space.variants
    training, held_out = split_results(usable, round_number, random)
    limit = MAX_MODEL_LABELLED_GRAPHS // len(variants)
    if context.calculator.model_labelled and context.settings.strategy != "paper" and len(training) > limit:
        training = [training[row] for row in random.choice(len(training), limit, replace=False)]
    if len(held_out) < MIN_HELD_OUT or not training:
        return None
    # On a scale of its own, a formation energy says nothing about the reference; a hull distance does.
    same_scale = context.shares_scale and model.scale == context.calculator.scale
    names = (
        [name for name in ("e_form", "e_above_hull") if name in model.targets]
        if same_scale
        else ["e_above_hull"]
    )

    penalties = compute_variant_penalties([result["c_over_a"] for result in training], variants)
    tuned = fine_tune(
        model,
        [context.space.crystal(result["index"], v) for result in training for v in range(len(variants))],
        {name: (np.array([[result[name]] for result in training]) + penalties).ravel() for name in names},
        scale=context.calculator.scale,
        prototype=context.space.name,
        out_of_domain=context.model.scale != context.calculator.scale
        or context.space.name not in context.model.prototypes,
        seed=context.settings.seed,
        epochs=PAPER_STRATEGY_EPOCHS if context.settings.strategy == "paper" else None,
    )

    def measure_errors(candidate_model: Model) -> tuple[float, float]:
        """Return the mean absolute error, and the one that the model's σ implies."""
        predicted = score_candidates(
            context.space,
            candidate_model,
            get_hull(candidate_model),
            [result["index"] for result in held_out],
        )
        errors = predicted[names[0]].to_numpy() - [result[names[0]] for result in held_out]
        return float(np.abs(errors).mean()), float(predicted["sigma"].to_numpy().mean() / np.sqrt(2))

    # σ was fitted to the training results, so it underestimates the error on new compounds.
    error, expected_error = measure_errors(tuned)
    factor = float(np.average([error / expected_error, 1], weights=[len(held_out), SIGMA_PRIOR_WEIGHT]))
    if factor > 1:
        # σ explains only 1/factor of the error. Scaled as it is, its spread would dominate the selection.
        tuned = flatten_sigma(tuned, 1 / factor)
        factor *= expected_error / measure_errors(tuned)[1]
    return FineTuningResult(scale_sigma(tuned, factor), measure_errors(model)[0], error, len(held_out))


def split_results(
    results: Sequence[Result], round_number: int, random: np.random.Generator
) -> tuple[list[Result], list[Result]]:
    """Split into training and held-out results. The latter are of this round, so no model has seen them.

    Other orderings of a held-out compound's elements stay out of the training too.
    """
    latest_systems = sorted(
        {tuple(result["elements"]) for result in results if result["round"] == round_number}
    )
    count = min(round(HELD_OUT_FRACTION * len(latest_systems)), MAX_HELD_OUT)
    held_out_systems = {latest_systems[index] for index in random.permutation(len(latest_systems))[:count]}
    training = [result for result in results if tuple(result["elements"]) not in held_out_systems]
    held_out = [r for r in results if tuple(r["elements"]) in held_out_systems and r["round"] == round_number]
    return training, held_out
