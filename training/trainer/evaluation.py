"""Error metrics of a model's predictions."""

from math import log, sqrt
from typing import Any

import numpy as np

from dft.core.elements import NUMBERS
from training.data.dataset import GraphDataset, hash_compositions_to_unit
from training.model import Model

# In units of σ, for a Laplace distribution.
HALF_WIDTH_90 = log(10) / sqrt(2)
ENERGY_TOLERANCE = 1e-4  # eV/atom; closer polymorphs are not compared


def evaluate_model(model: Model, dataset: GraphDataset) -> list[dict[str, Any]]:
    """Return one row of metrics for each target of `model` that `dataset` labels.

    The keys are `target`, `structures`, `mae`, `rmse` and `mae_by_element` (in the target's unit),
    `coverage_90` (the fraction within the 90% interval), `polymorph_order` and `unseen_elements`.
    """
    prediction = model.predict_graphs(dataset.graphs)
    rows = []
    for target in model.targets:
        has_label = ~np.isnan(dataset.get_labels(target))
        if not has_label.any():
            continue
        labelled, mean = dataset[has_label], prediction.mean[target][has_label]
        errors = np.abs(mean - labelled.get_labels(target)).astype(float)
        rows.append(
            {
                "target": target,
                "structures": len(labelled),
                "mae": float(errors.mean()),
                "rmse": float(np.sqrt((errors**2).mean())),
                "coverage_90": float((errors <= HALF_WIDTH_90 * prediction.sigma[target][has_label]).mean()),
                "polymorph_order": score_polymorph_order(
                    hash_compositions_to_unit(labelled.graphs), labelled.get_labels(target), mean
                ),
                "unseen_elements": sorted(labelled.elements - set(model.elements)),
                "mae_by_element": {
                    symbol: float(errors[labelled.contains_element(symbol)].mean())
                    for symbol in sorted(labelled.elements, key=NUMBERS.__getitem__)
                },
            }
        )
    return rows


def score_polymorph_order(compositions: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> float | None:
    """Return the fraction of correctly ordered pairs of equal composition. A tie counts as half."""
    order = np.argsort(compositions)
    compositions, true, predicted = compositions[order], true[order], predicted[order]
    correct_count, pair_count = 0.0, 0
    for offset in range(1, len(order)):
        same_composition = compositions[offset:] == compositions[:-offset]
        if not same_composition.any():
            break
        difference = true[offset:] - true[:-offset]
        counted = same_composition & (np.abs(difference) > ENERGY_TOLERANCE)
        agreement = np.sign(difference) * np.sign(np.round(predicted[offset:] - predicted[:-offset], 5))
        correct_count += float((agreement[counted] + 1).sum()) / 2
        pair_count += int(counted.sum())
    return correct_count / pair_count if pair_count else None
