"""Linear regression under a Gaussian prior, and tuning that prior by the leave-one-out error."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize


def compute_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor, overwriting `matrix`. A diagonal jitter offsets rounding errors."""
    matrix[np.diag_indices_from(matrix)] *= 1 + 1e-15 * len(matrix)
    return cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """Invert a symmetric positive definite matrix, which is overwritten."""
    lower, _ = lapack.dpotri(compute_cholesky(matrix), lower=True, overwrite_c=True)
    return lower + np.tril(lower, -1).T


def build_normal_equations(
    blocks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Assemble one regression for several alloys from the features, targets and columns of each."""
    normal, right_side = np.diag(precision), np.zeros(len(precision))
    for features, targets, columns in blocks:
        normal[np.ix_(columns, columns)] += features.T @ features
        right_side[columns] += features.T @ targets
    return normal, right_side


@dataclass(frozen=True)
class Regression:
    """Minimises |features @ w − targets|² + Σ precision · w², with log(precision) = traits @ prior."""

    features: np.ndarray  # (rows, columns)
    targets: np.ndarray  # (rows,)
    prior_features: np.ndarray  # (columns, parameters of the prior)
    is_scored: np.ndarray  # (rows,) whether a row's leave-one-out error counts

    def compute_solver(self, prior: np.ndarray) -> np.ndarray:
        """(columns, rows) the matrix that turns targets into coefficients."""
        deviations = np.exp(-0.5 * self.prior_features @ prior)
        scaled = self.features * deviations
        rows, columns = scaled.shape
        if rows < columns:
            return deviations[:, None] * (scaled.T @ invert_matrix(scaled @ scaled.T + np.eye(rows)))
        return deviations[:, None] * (invert_matrix(scaled.T @ scaled + np.eye(columns)) @ scaled.T)

    def compute_loo_errors(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each scored row: its error in a fit without it, that error's gradient, and 1 − its leverage."""
        solver = self.compute_solver(prior)
        coefficients = solver @ self.targets
        solver, features = solver[:, self.is_scored], self.features[self.is_scored]
        complement = np.maximum(1 - np.einsum("ij,ji->i", features, solver), 1e-12)
        errors = (self.targets[self.is_scored] - features @ coefficients) / complement
        change = solver * (coefficients[:, None] - solver * errors) / complement
        return (
            errors,
            change.T @ (self.prior_features * np.exp(self.prior_features @ prior)[:, None]),
            complement,
        )


def tune_prior(
    regressions: Sequence[Regression], start: np.ndarray, bounds: Sequence[tuple[float, float]]
) -> np.ndarray:
    """The one prior that gives all these regressions the lowest mean square leave-one-out error."""

    def compute_loss(prior: np.ndarray) -> tuple[float, np.ndarray]:
        errors, gradients, _ = map(
            np.concatenate, zip(*(r.compute_loo_errors(prior) for r in regressions), strict=True)
        )
        squared_error = errors @ errors + 1e-20
        return np.log(squared_error), 2 * errors @ gradients / squared_error

    return minimise_loss(compute_loss, start, bounds)


def minimise_loss(
    compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    bounds: Sequence[tuple[float, float]],
) -> np.ndarray:
    """Minimise the logarithm of a squared error with L-BFGS-B, until a step improves the error by 0.1%."""
    options = {"ftol": 3e-4, "maxfun": 40}
    return minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
