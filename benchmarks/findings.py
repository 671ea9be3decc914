"""The findings of Schmidt et al. (2021), on the public DFT sets. Errors are in meV/atom.

Each takes minutes on one core, but `materials_project` and `transfer` first need the pre-trained model,
which takes half an hour and is then kept in --work.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from findings_plots import plot_learning_curves, plot_periodic_tables
from harness import create_parser, print_figures

sys.path.insert(0, str(Path(__file__).parents[1]))  # the recipes are not installed

from dft.core.files import get_cache_directory
from recipes import public_data
from recipes.pretraining import pretrain_model
from training.data.dataset import GraphDataset, hash_compositions_to_unit, split_dataset
from training.model import Model
from training.train import resolve_settings
from training.trainer.evaluation import evaluate_model
from training.trainer.fitting import calibrate_sigma, create_model, fit_model, retarget_model

SHORT_EPOCHS, EPOCHS, LONG_EPOCHS = 10, 30, 50
BASELINES = {
    "vector_attention": {},
    "scalar_attention": {"attention": "scalar"},
    "roost": {"preset": "roost"},
    "elemnet": {"preset": "elemnet"},
}
CURVE_SIZES = (250, 500, 1000, 2000, 4000)
Figures = dict[str, Any]


def compute_scores(name: str, model: Model, test: GraphDataset) -> Figures:
    row = evaluate_model(model, test)[0]
    return {
        f"{name}_mae": 1000 * row["mae"],
        f"{name}_coverage_90": row["coverage_90"],
        f"{name}_polymorph_order": row["polymorph_order"],
    }


def train_on_castelli(
    options: Any, preset="compact", relaxed=False, hold_out=None, validation=0.04, **settings
) -> tuple[Model, GraphDataset]:
    """A model and its test set: a random fifth. The validation set, which only scales σ, is of the rest."""
    dataset = public_data.load_castelli(options.data, relaxed=relaxed, merged=preset != "elemnet")
    training, calibration, test = split_dataset(
        dataset, validation, 0.2, by_composition=False, hold_out=hold_out
    )
    architecture, schedule = resolve_settings(preset, {"epochs": EPOCHS} | settings)
    model = fit_model(create_model(architecture, training, "rpbe"), training, schedule)
    return calibrate_sigma(model, calibration) if validation else model, test


def measure_castelli(options: Any) -> Figures:
    """All four fifths go into training, so σ is not scaled."""
    model, test = train_on_castelli(options, validation=0, epochs=LONG_EPOCHS, weight_decay=0.1)
    return {"ideal_mae": 1000 * evaluate_model(model, test)[0]["mae"]}


def measure_elements(options: Any) -> Figures:
    """Ideal positions: the error by element, beside that of a model that never saw vanadium."""
    model, test = train_on_castelli(options)
    by_element = evaluate_model(model, test)[0]["mae_by_element"]
    model_without_vanadium, vanadium = train_on_castelli(options, hold_out="V")
    unseen = evaluate_model(model_without_vanadium, vanadium)[0]
    if options.plots:
        tables = {"Random split": by_element, "Compounds of V, with V held out": unseen["mae_by_element"]}
        plot_periodic_tables(tables, options.plots / "error-by-element.svg")
    worst = sorted(by_element, key=by_element.__getitem__, reverse=True)[:5]
    return compute_scores("ideal", model, test) | {
        "vanadium_seen_mae": 1000 * by_element["V"],
        "vanadium_held_out_mae": 1000 * unseen["mae"],
        "vanadium_held_out_coverage_90": unseen["coverage_90"],
        "worst_elements": {symbol: round(1000 * by_element[symbol]) for symbol in worst},
    }


def measure_relaxed(options: Any) -> Figures:
    return compute_scores("relaxed", *train_on_castelli(options, relaxed=True, epochs=SHORT_EPOCHS))


def measure_baselines(options: Any) -> Figures:
    """Ideal positions, with the same split and the same short training for each network."""
    figures = {}
    for name, choice in BASELINES.items():
        figures |= compute_scores(name, *train_on_castelli(options, epochs=SHORT_EPOCHS, **choice))
    return figures


def measure_materials_project(options: Any) -> Figures:
    model = pretrain_model(options.data, options.work)
    sets = public_data.load_materials_project(options.data, options.work)
    return compute_scores("materials_project", model, sets["test"]) | {
        "materials_project_tested": len(sets["test"])
    }


def compute_learning_curves(
    pretrained: Model, pool: GraphDataset, test: GraphDataset, scale: str
) -> dict[str, list[float]]:
    """Errors by training size, from scratch and from `pretrained` at a tenth of the learning rate."""
    order = np.random.default_rng(0).permutation(len(pool))
    errors: dict[str, list[float]] = {"from scratch": [], "pre-trained": []}
    for size in (size for size in CURVE_SIZES if size <= len(pool)):
        training, settings = pool[order[:size]], {"epochs": EPOCHS, "batch_size": min(128, size // 8)}
        architecture, schedule = resolve_settings("compact", settings)
        runs = {"from scratch": (create_model(architecture, training, scale), schedule)}
        if size < CURVE_SIZES[-1]:
            runs["pre-trained"] = retarget_model(pretrained, training, scale), schedule.for_fine_tuning()
        for kind, (start, schedule) in runs.items():
            errors[kind].append(1000 * evaluate_model(fit_model(start, training, schedule), test)[0]["mae"])
    return errors


def measure_transfer(options: Any) -> Figures:
    """Learning curves with and without pre-training. No test compound has a composition that it saw.

    The paper pre-trains on its own ternary perovskites among much else, and fine-tunes on the mixed ones.
    `mixed` does the same within Castelli's set; the others start from the Materials Project alone.
    """
    pretrained = pretrain_model(options.data, options.work)
    seen = hash_compositions_to_unit(
        public_data.load_materials_project(options.data, options.work)["training"].graphs
    )
    castelli_set = public_data.load_castelli(options.data)
    one_anion = public_data.find_castelli_single_anions(options.data)
    ternary, schedule = castelli_set[one_anion], resolve_settings("compact", {"epochs": EPOCHS})[1]
    cases = {
        "mixed": (
            fit_model(retarget_model(pretrained, ternary, "mixed"), ternary, schedule),
            castelli_set[~one_anion],
        ),
        "castelli": (pretrained, castelli_set),
        "oqmd": (pretrained, public_data.load_oqmd_perovskites(options.data)),
        "wbm": (pretrained, public_data.load_wbm_sample(options.data)),
    }
    curves = {}
    for name, (start, dataset) in cases.items():
        pool, _, test = split_dataset(dataset, 0, 0.2)
        curves[name] = compute_learning_curves(
            start, pool, test[~np.isin(hash_compositions_to_unit(test.graphs), seen)], name
        )
    if options.plots:
        plot_learning_curves(CURVE_SIZES, curves, options.plots / "learning-curves.svg")
    return {
        f"{name}_{kind}": dict(zip(CURVE_SIZES, np.round(mae, 1).tolist(), strict=False))
        for name, errors in curves.items()
        for kind, mae in errors.items()
    }


FINDINGS = {
    function.__name__.removeprefix("measure_"): function
    for function in (
        measure_castelli,
        measure_elements,
        measure_relaxed,
        measure_baselines,
        measure_materials_project,
        measure_transfer,
    )
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("finding", choices=FINDINGS)
    parser.add_argument(
        "--work", type=Path, default=get_cache_directory() / "training", help="the cache of slow steps"
    )
    parser.add_argument("--plots", type=Path, help="a directory for the plots")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_figures(FINDINGS[options.finding](options), options.json)
