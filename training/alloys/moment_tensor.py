"""A moment tensor potential for several elements (Gubaev et al., 2019), fitted by Levenberg–Marquardt steps.

Each ordered pair of elements has its own radial functions, and each element its own linear coefficients.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import cho_solve

from training.alloys.binary import Binary, Neighbourhoods, Pair, Weights, stack_shared_columns
from training.alloys.contractions import build_basis
from training.alloys.prior import Regression, build_normal_equations, compute_cholesky, tune_prior

LEVEL = 16
RADIAL_FUNCTION_COUNT = (LEVEL + 2) // 4
POLYNOMIAL_COUNT = 8  # Chebyshev polynomials per radial function
MIN_DISTANCE, CUTOFF = 2.0, 7.0  # Å
RADIAL_PARAMETER_COUNT = 2 * 2 * RADIAL_FUNCTION_COUNT * POLYNOMIAL_COUNT  # per alloy; the linear ones follow
MAX_STEPS = 30
PRIOR_TUNING_STEPS = (0, 4, 10, 20)
# The logarithm of the prior's precision: of radial parameters, of linear ones, and its rise with the level.
INITIAL_PRIOR = np.array([-6.0, -10.0, 0.0])
PRIOR_BOUNDS = [(-14.0, 0.0), (-18.0, 0.0), (-0.5, 0.6)]


class AtomGroup:
    """A group of neighbourhoods, with the parts of its moments that no parameter changes."""

    def __init__(self, group: Neighbourhoods) -> None:
        self.group = group
        r = group.distances[:, None]
        envelope = ((CUTOFF - r) / (CUTOFF - MIN_DISTANCE)) ** 2 / 10  # a sum over neighbours is then near 1
        self.polynomials = (
            chebvander(2 * (r[:, 0] - MIN_DISTANCE) / (CUTOFF - MIN_DISTANCE) - 1, POLYNOMIAL_COUNT - 1)
            * envelope
        )
        self.powers = (group.vectors / r).T[:, None] ** np.arange(LEVEL // 2)[:, None]

    def compute_angular_terms(self) -> np.ndarray:
        """(moments, neighbours). Not kept: off the lattices every atom has its own."""
        x, y, z = build_basis(LEVEL).powers.T
        return self.powers[0, x] * self.powers[1, y] * self.powers[2, z]

    def compute_moments(self, parameters: np.ndarray, angular: np.ndarray) -> np.ndarray:
        radial = (
            parameters[:RADIAL_PARAMETER_COUNT].reshape(2, 2, RADIAL_FUNCTION_COUNT, POLYNOMIAL_COUNT)
            @ self.polynomials.T
        )
        moments = np.empty((len(self.group.centres), len(angular)))
        for centre in set(self.group.centres.tolist()):
            first, second = radial[centre][:, build_basis(LEVEL).radial] * angular
            rows = self.group.centres == centre
            moments[rows] = self.group.species[rows] @ (second - first).T + first.sum(axis=1)
        return moments

    def compute_functions(self, parameters: np.ndarray) -> np.ndarray:
        """(atoms, linear parameters)"""
        return self.group.sum_by_centre(
            build_basis(LEVEL).compute_functions(
                self.compute_moments(parameters, self.compute_angular_terms())
            )
        )

    def compute_gradients(self, parameters: np.ndarray) -> np.ndarray:
        """(atoms, radial parameters) the derivatives of each atom's energy."""
        angular = self.compute_angular_terms()
        linear = parameters[RADIAL_PARAMETER_COUNT:].reshape(2, -1)[self.group.centres]
        by_moment = build_basis(LEVEL).compute_gradients(self.compute_moments(parameters, angular), linear)
        gradients = np.empty((len(linear), 2, RADIAL_FUNCTION_COUNT, POLYNOMIAL_COUNT))
        ends = np.searchsorted(build_basis(LEVEL).radial, np.arange(RADIAL_FUNCTION_COUNT + 1))
        for shell in range(RADIAL_FUNCTION_COUNT):
            shell_moments = slice(ends[shell], ends[shell + 1])
            by_neighbour = by_moment[:, shell_moments] @ angular[shell_moments]
            gradients[:, 1, shell] = (by_neighbour * self.group.species) @ self.polynomials
            gradients[:, 0, shell] = by_neighbour @ self.polynomials - gradients[:, 1, shell]
        return self.group.sum_by_centre(gradients.reshape(len(gradients), -1))


@dataclass(frozen=True)
class _AlloyRows:
    """One alloy's rows of the least-squares problem, multiplied by their sample weights."""

    alloy: Binary
    targets: np.ndarray
    columns: np.ndarray
    atoms: list[AtomGroup]

    def compute_functions(self, parameters: np.ndarray) -> np.ndarray:
        return self._average_rows(atoms.compute_functions(parameters[self.columns]) for atoms in self.atoms)

    def linearise_problem(
        self, parameters: np.ndarray, functions: np.ndarray, start: np.ndarray, prior_features: np.ndarray
    ) -> Regression:
        """The regression for the parameters' distance from `start`, near `parameters`."""
        alloy_parameters = parameters[self.columns]
        gradients = self._average_rows(atoms.compute_gradients(alloy_parameters) for atoms in self.atoms)
        targets = self.targets + gradients @ (alloy_parameters - start[self.columns])[:RADIAL_PARAMETER_COUNT]
        return Regression(
            np.hstack([gradients, functions]), targets, prior_features[self.columns], self.alloy.is_scored
        )

    def _average_rows(self, values: Iterable[np.ndarray]) -> np.ndarray:
        group_features = zip((atoms.group for atoms in self.atoms), values, strict=True)
        return self.alloy.average_terms(group_features) * self.alloy.sample_weights[:, None]


class _LinearFit:
    """Given radial parameters, with the optimal linear parameters."""

    def __init__(self, problem: list[_AlloyRows], parameters: np.ndarray, precision: np.ndarray) -> None:
        self.functions = [rows.compute_functions(parameters) for rows in problem]
        linear = np.unique([rows.columns[RADIAL_PARAMETER_COUNT:] for rows in problem])
        blocks = [
            (functions, rows.targets, np.searchsorted(linear, rows.columns[RADIAL_PARAMETER_COUNT:]))
            for rows, functions in zip(problem, self.functions, strict=True)
        ]
        normal, right_side = build_normal_equations(blocks, precision[linear])
        self.parameters = parameters.copy()
        self.parameters[linear] = solved = cho_solve((compute_cholesky(normal), True), right_side)
        self.squared_error = sum(
            np.square(functions @ solved[column_indices] - targets).sum()
            for functions, targets, column_indices in blocks
        )

    def compute_cost(self, start: np.ndarray, precision: np.ndarray) -> float:
        return self.squared_error + precision @ (self.parameters - start) ** 2


def fit(alloys: list[Binary], e_forms: list[np.ndarray]) -> Weights:
    columns = _build_columns([alloy.pair for alloy in alloys])
    problem = [
        _AlloyRows(
            alloy,
            e_form * alloy.sample_weights,
            column_indices,
            list(map(AtomGroup, alloy.iterate_neighbourhoods(CUTOFF))),
        )
        for alloy, e_form, column_indices in zip(alloys, e_forms, columns, strict=True)
    ]
    start, prior_features = _create_initial_parameters(columns)
    prior, damping = INITIAL_PRIOR, 1e-4
    best = _LinearFit(problem, start, np.exp(prior_features @ prior))
    for step in range(MAX_STEPS):
        regressions = [
            rows.linearise_problem(best.parameters, functions, start, prior_features)
            for rows, functions in zip(problem, best.functions, strict=True)
        ]
        if step in PRIOR_TUNING_STEPS:
            prior = tune_prior(regressions, prior, PRIOR_BOUNDS)
        precision = np.exp(prior_features @ prior)
        blocks = (
            (regression.features, regression.targets, column_indices)
            for regression, column_indices in zip(regressions, columns, strict=True)
        )
        normal, right_side = build_normal_equations(blocks, precision)
        right_side -= normal @ (best.parameters - start)
        for _ in range(6):
            change = cho_solve(
                (compute_cholesky(normal + np.diag(damping * prior_features[:, 0])), True), right_side
            )
            trial = _LinearFit(problem, best.parameters + change, precision)
            if trial.compute_cost(start, precision) < best.compute_cost(start, precision):
                best, damping = trial, damping / 3
                break
            damping *= 5
        else:
            break  # converged: no damping lowers the cost
    return {"parameters": best.parameters, "prior": prior}


def predict(weights: Weights, pairs: list[Pair], alloy: Binary) -> tuple[np.ndarray, None]:
    parameters = weights["parameters"][_build_columns(pairs)[pairs.index(alloy.pair)]]
    energies = alloy.average_over_atoms(
        CUTOFF,
        lambda group: (
            AtomGroup(group).compute_functions(parameters) @ parameters[RADIAL_PARAMETER_COUNT:, None]
        ),
    )
    return energies[:, 0], None


def _build_columns(pairs: list[Pair]) -> list[np.ndarray]:
    functions = len(build_basis(LEVEL).outputs)
    return stack_shared_columns(
        [
            [
                *(
                    ((centre, other), RADIAL_FUNCTION_COUNT * POLYNOMIAL_COUNT)
                    for centre in pair
                    for other in pair
                ),
                *((centre, functions) for centre in pair),
            ]
            for pair in pairs
        ]
    )


def _create_initial_parameters(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The starting parameters, which are also the prior's mean, and the features of its precision."""
    # Shell μ starts as polynomial μ, with unlike neighbours counting against like ones.
    radial = np.array([[1.0, -0.5], [-0.5, 1.0]])[:, :, None, None] * np.eye(
        RADIAL_FUNCTION_COUNT, POLYNOMIAL_COUNT
    )
    start = np.zeros(np.max(columns) + 1)
    prior_features = np.zeros((len(start), 3))
    for column_indices in columns:
        start[column_indices[:RADIAL_PARAMETER_COUNT]] = radial.ravel()
        prior_features[column_indices[:RADIAL_PARAMETER_COUNT], 0] = prior_features[
            column_indices[RADIAL_PARAMETER_COUNT:], 1
        ] = 1
        prior_features[column_indices[RADIAL_PARAMETER_COUNT:], 2] = np.tile(build_basis(LEVEL).levels, 2)
    return start, prior_features
