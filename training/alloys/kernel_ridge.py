"""MBTR with kernel ridge regression."""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from dft.core.errors import InputError
from training.alloys.binary import Binary, Pair, Weights, stack_shared_columns
from training.alloys.mbtr import compute_mbtr, get_layout
from training.alloys.prior import invert_matrix, minimise_loss

MAX_STRUCTURES = 20_000  # their kernel takes 3.2 GB
MAX_TUNING_STRUCTURES = 1000  # per alloy
ROWS_PER_BATCH = 2048


def fit(alloys: list[Binary], e_forms: list[np.ndarray]) -> Weights:
    if (count := sum(map(len, alloys))) > MAX_STRUCTURES:
        raise InputError(f"{count:,} structures: kernel ridge regression takes at most {MAX_STRUCTURES:,}")
    terms = [compute_mbtr(alloy) for alloy in alloys]
    term_stds = (
        np.sqrt(np.mean([[term.var(axis=0).sum() for term in each] for each in terms], axis=0)) + 1e-12
    )
    widths, ridge = _tune_hyperparameters(alloys, terms, e_forms, term_stds)
    features = [_scale_terms(alloy_terms, widths) for alloy_terms in terms]
    columns = stack_shared_columns([get_layout(alloy.pair) for alloy in alloys])

    ends = np.cumsum([0, *map(len, alloys)])
    kernel = np.zeros((count, count), order="F")
    for i, j in zip(*np.triu_indices(len(alloys)), strict=True):
        block = _compute_kernel(features[i], columns[i], features[j], columns[j])
        kernel[ends[i] : ends[i + 1], ends[j] : ends[j + 1]] = block
    kernel[np.diag_indices(count)] += ridge / np.concatenate([alloy.sample_weights for alloy in alloys]) ** 2
    coefficients = cho_solve(cho_factor(kernel, overwrite_a=True), np.concatenate(e_forms))
    weights = {"widths": widths, "ridge": np.array([ridge])}
    for index, alloy_coefficients in enumerate(np.split(coefficients, ends[1:-1])):
        weights |= {f"features.{index}": features[index], f"coefficients.{index}": alloy_coefficients}
    return weights


def predict(weights: Weights, pairs: list[Pair], alloy: Binary) -> tuple[np.ndarray, None]:
    return predict_from_terms(weights, pairs, alloy.pair, compute_mbtr(alloy)), None


def predict_from_terms(
    weights: Weights, pairs: list[Pair], pair: Pair, terms: list[np.ndarray]
) -> np.ndarray:
    features = _scale_terms(terms, weights["widths"])
    columns = stack_shared_columns([get_layout(pair) for pair in pairs])
    e_form = np.zeros(len(features))
    for start, index in product(range(0, len(features), ROWS_PER_BATCH), range(len(pairs))):
        rows = slice(start, start + ROWS_PER_BATCH)
        kernel = _compute_kernel(
            features[rows], columns[pairs.index(pair)], weights[f"features.{index}"], columns[index]
        )
        e_form[rows] += kernel @ weights[f"coefficients.{index}"]
    return e_form


def _scale_terms(terms: list[np.ndarray], widths: np.ndarray) -> np.ndarray:
    return np.hstack([term / width for term, width in zip(terms, widths, strict=True)])


def _compute_kernel(
    left: np.ndarray, left_columns: np.ndarray, right: np.ndarray, right_columns: np.ndarray
) -> np.ndarray:
    """The Gaussian kernel of two alloys' features, which lie at these columns and are zero elsewhere."""
    _, in_left, in_right = np.intersect1d(left_columns, right_columns, return_indices=True)
    exponent = left[:, in_left] @ right[:, in_right].T
    exponent -= np.einsum("ij,ij->i", left, left)[:, None] / 2
    exponent -= np.einsum("ij,ij->i", right, right) / 2
    return np.exp(exponent, out=exponent)


def _tune_hyperparameters(
    alloys: list[Binary], terms: list[list[np.ndarray]], e_forms: list[np.ndarray], term_stds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each term's kernel width and the ridge, by the leave-one-out error within each alloy."""
    problems = []
    for alloy, alloy_terms, e_form in zip(alloys, terms, e_forms, strict=True):
        rows = alloy.sampling_order[:MAX_TUNING_STRUCTURES]
        squared_distances = [cdist(term[rows], term[rows], "sqeuclidean") for term in alloy_terms]
        problems.append(
            (np.array(squared_distances), e_form[rows], alloy.sample_weights[rows], alloy.is_scored[rows])
        )

    def compute_loss(log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        factors, ridge = np.exp(-2 * log_parameters[:-1]) / term_stds**2, np.exp(log_parameters[-1])
        total, gradient = 1e-20, np.zeros(len(log_parameters))
        for squared_distances, e_form, sample_weights, is_scored in problems:
            kernel = np.exp(-0.5 * np.tensordot(factors, squared_distances, 1))
            precision = invert_matrix(kernel + np.diag(ridge / sample_weights**2))
            coefficients, diagonal = precision @ e_form, precision.diagonal()
            errors = is_scored * coefficients / diagonal
            total += errors @ errors
            # The derivative of that sum by each element of the kernel (Rasmussen and Williams, 5.4.2).
            weighted = precision * (abs(errors) / np.sqrt(diagonal))
            kernel_gradient = 2 * (
                weighted @ weighted.T - np.outer(precision @ (errors / diagonal), coefficients)
            )
            gradient[:-1] += factors * np.tensordot(squared_distances, kernel_gradient * kernel)
            gradient[-1] += ridge * kernel_gradient.diagonal() @ sample_weights**-2
        return np.log(total), gradient / total

    log_parameters = minimise_loss(
        compute_loss,
        np.array([2.0] * len(term_stds) + [-12.0]),
        [(-1.0, 6.0)] * len(term_stds) + [(-20.0, 0.0)],
    )
    return term_stds * np.exp(log_parameters[:-1]), float(np.exp(log_parameters[-1]))
