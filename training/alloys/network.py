"""MBTR with a deep network.

Each alloy has its own input layer and a linear shortcut, on the principal components of its MBTR. The
hidden layers are shared. The network is far smaller than the paper's, and trains on a CPU in seconds.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from training.alloys.binary import Binary, Pair, Weights
from training.alloys.mbtr import compute_mbtr
from training.alloys.prior import Regression, tune_prior

COMPONENT_COUNT = 96
WHITENING = 0.6  # exponent; 1 would scale every component to unit variance, even rounding noise
WIDTH = 48
HIDDEN_LAYERS = 3
MAX_STEPS = 500
WEIGHT_DECAY = 2.0  # on the weights' squares, against errors in units of the shortcut's own error


def fit(alloys: list[Binary], e_forms: list[np.ndarray]) -> Weights:
    weights: Weights = {}
    inputs, shortcuts = [], []
    for index, (alloy, e_form) in enumerate(zip(alloys, e_forms, strict=True)):
        terms = compute_mbtr(alloy)
        weights[f"projection.{index}"] = _fit_projection(terms)
        inputs.append(_project_inputs(weights, index, terms))
        features = inputs[-1] * alloy.sample_weights[:, None]
        prior_features = np.ones((features.shape[1], 1))
        shortcuts.append(Regression(features, e_form * alloy.sample_weights, prior_features, alloy.is_scored))
    prior = tune_prior(shortcuts, np.array([-8.0]), [(-16.0, 2.0)])
    units = np.array(
        [np.sqrt(np.mean(shortcut.compute_loo_errors(prior)[0] ** 2)) + 1e-9 for shortcut in shortcuts]
    )

    targets = [shortcut.targets / unit for shortcut, unit in zip(shortcuts, units, strict=True)]
    weights |= _train_network(inputs, [alloy.sample_weights for alloy in alloys], targets) | {"units": units}
    for index, (alloy, shortcut) in enumerate(zip(alloys, shortcuts, strict=True)):
        network_output = units[index] * _run_network(weights, index, inputs[index], np.tanh)
        weights[f"shortcut.{index}"] = shortcut.compute_solver(prior) @ (
            shortcut.targets - network_output * alloy.sample_weights
        )
    return weights


def predict(weights: Weights, pairs: list[Pair], alloy: Binary) -> tuple[np.ndarray, None]:
    return predict_from_terms(weights, pairs, alloy.pair, compute_mbtr(alloy)), None


def predict_from_terms(
    weights: Weights, pairs: list[Pair], pair: Pair, terms: list[np.ndarray]
) -> np.ndarray:
    index = pairs.index(pair)
    inputs = _project_inputs(weights, index, terms)
    network_output = weights["units"][index] * _run_network(weights, index, inputs, np.tanh)
    return inputs @ weights[f"shortcut.{index}"] + network_output


def _fit_projection(terms: list[np.ndarray]) -> np.ndarray:
    """(features + 1, components), the offset last. The terms count equally, and the variances add up to 1."""
    from sklearn.decomposition import PCA

    term_stds = np.concatenate([[np.sqrt(term.var(axis=0).sum()) + 1e-12] * term.shape[1] for term in terms])
    pca = PCA(min(COMPONENT_COUNT, len(terms[0]) - 1), svd_solver="full").fit(np.hstack(terms) / term_stds)
    component_stds = np.sqrt(pca.explained_variance_ + 1e-12)
    projection = (
        pca.components_.T * component_stds**-WHITENING / np.linalg.norm(component_stds ** (1 - WHITENING))
    )
    return np.vstack([projection / term_stds[:, None], -pca.mean_ @ projection])


def _project_inputs(weights: Weights, index: int, terms: list[np.ndarray]) -> np.ndarray:
    """The principal components, and a constant 1."""
    projection = weights[f"projection.{index}"]
    components = np.hstack(terms) @ projection[:-1] + projection[-1]
    return np.column_stack([components, np.ones(len(components))])


def _run_network(layers: Mapping[str, Any], index: int, inputs: Any, tanh: Callable[[Any], Any]) -> Any:
    """On tensors in training, and on arrays afterwards, so that predictions do not import PyTorch."""
    values = tanh(inputs @ layers[f"input.{index}"])
    for layer in range(HIDDEN_LAYERS - 1):
        weights = layers[f"hidden.{layer}"]
        values = values + tanh(values @ weights[:-1] + weights[-1])
    return values @ layers["output"]


def _train_network(
    inputs: list[np.ndarray], weights_by_alloy: list[np.ndarray], targets: list[np.ndarray]
) -> Weights:
    """The shortcut's column space is projected out of the errors, so the layers learn only the residual."""
    import torch

    normal = np.random.default_rng(0).normal
    start = {
        f"input.{index}": normal(size=(features.shape[1], WIDTH)) for index, features in enumerate(inputs)
    }
    start |= {f"hidden.{n}": normal(0, WIDTH**-0.5, (WIDTH + 1, WIDTH)) for n in range(HIDDEN_LAYERS - 1)}
    start["output"] = normal(0, WIDTH**-0.5, WIDTH)
    layers = {name: torch.tensor(values).float().requires_grad_() for name, values in start.items()}
    alloys = []
    for features, sample_weights, target in zip(inputs, weights_by_alloy, targets, strict=True):
        span = np.linalg.qr(features * sample_weights[:, None])[0]
        residual = target - span @ (target @ span)  # before single precision would round it away
        alloys.append([torch.tensor(array).float() for array in (features, sample_weights, residual, span)])
    optimiser = torch.optim.LBFGS(
        list(layers.values()), max_iter=MAX_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> torch.Tensor:
        optimiser.zero_grad()
        squares = [WEIGHT_DECAY * layer.square().sum() for layer in layers.values()]
        for index, (features, sample_weights, residual, span) in enumerate(alloys):
            errors = _run_network(layers, index, features, torch.tanh) * sample_weights - residual
            squares.append((errors - span @ (errors @ span)).square().sum())
        total = torch.stack(squares).sum()
        total.backward()
        return total

    optimiser.step(compute_loss)
    return {name: layer.detach().double().numpy() for name, layer in layers.items()}
