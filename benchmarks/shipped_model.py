"""The shipped model on held-out compounds of each kind, and on DFT results that it never saw.

`ranking_quality.py` scores its whole-space list. Errors are meV/atom.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import create_parser, print_figures

sys.path.insert(0, str(Path(__file__).parents[1]))  # the recipes are not installed

from dft.core.elements import NUMBERS
from dft.core.files import get_cache_directory
from dft.hull import load_reference
from recipes.perovskite_examples import SITE_GRAPHS, SPACE, PerovskiteLabels, load_perovskite_labels
from recipes.public_data import load_materials_project, load_wbm_relaxed
from recipes.splits import TEST, split_systems
from training.model import Model
from training.trainer.evaluation import HALF_WIDTH_90, evaluate_model

CUTOFF = 0.2  # eV/atom
HUBBARD_ANIONS, HUBBARD_METALS = ("O", "F"), ("V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W")


def contains_any(labels: PerovskiteLabels, symbols: tuple[str, ...]) -> np.ndarray:
    return np.isin(labels.numbers, [NUMBERS[symbol] for symbol in symbols]).any(axis=1)


def score_labels(model: Model, labels: PerovskiteLabels) -> dict[str, float]:
    """Of the formation energy at each compound's lowest variant."""
    prediction = model.predict_decorations(SITE_GRAPHS, labels.numbers)
    variants = prediction.mean["e_form"].argmin(axis=1)
    lowest = np.arange(len(labels)), variants
    errors = np.abs(prediction.mean["e_form"][lowest] - labels.e_form)
    return {
        "compounds": len(labels),
        "mae": round(1000 * float(errors.mean()), 1),
        "coverage_90": round(float((errors <= HALF_WIDTH_90 * prediction.sigma["e_form"][lowest]).mean()), 3),
        "side_of_c_over_a": round(
            float(((np.array(SPACE.variants)[variants] > 1) == (labels.c_over_a > 1)).mean()), 3
        ),
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument(
        "--work", type=Path, default=get_cache_directory() / "training", help="caches the graphs"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    shipped = Model.load(options.model)
    test = load_perovskite_labels(
        options.data, load_reference(options.data / "reference" / "mp_hull.parquet").hull
    )
    test = test[(split_systems(test.numbers) == TEST) & np.isfinite(test.e_form)]
    is_quaternary, is_near = SPACE.index(test.numbers) >= 0, test.e_above_hull < CUTOFF
    is_abc3 = test.numbers[:, 2] == test.numbers[:, 3]
    has_hubbard = contains_any(test, HUBBARD_ANIONS) & contains_any(test, HUBBARD_METALS)
    subsets = {
        "random": is_quaternary & test.is_random,
        "random_with_hubbard": is_quaternary & test.is_random & has_hubbard,
        "near": is_quaternary & is_near,
        "near_with_hubbard": is_quaternary & is_near & has_hubbard,
        "abc3": is_abc3,
        "abc3_near": is_abc3 & is_near,
    }
    results: dict[str, Any] = {name: score_labels(shipped, test[rows]) for name, rows in subsets.items()}
    dft = load_materials_project(options.data, options.work) | {"wbm": load_wbm_relaxed(options.data)}
    for part in ("perovskites", "test", "wbm"):
        row = evaluate_model(shipped, dft[part])[0]
        results[f"dft_{part}"] = {
            "compounds": row["structures"],
            "mae": round(1000 * row["mae"], 1),
            "coverage_90": round(row["coverage_90"], 3),
        }
    print_figures(results, options.json)
