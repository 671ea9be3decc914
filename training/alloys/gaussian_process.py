"""A sparse Gaussian process over atoms: a two-body term and a SOAP term, as in a GAP. It also gives σ."""

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from training.alloys import soap
from training.alloys.binary import Binary, Neighbourhoods, Pair, Weights, stack_shared_columns
from training.alloys.prior import Regression, build_normal_equations, compute_cholesky, tune_prior

SPARSE_POINTS = 250  # of each element in each alloy; the paper has 500 per alloy
CANDIDATE_ATOMS = 4000  # from which an alloy's sparse points are selected
ZETA = 2
PAIR_CUTOFF = 9.0  # Å
PAIR_POINTS = np.linspace(2.0, PAIR_CUTOFF, 15)
JITTER = 1e-9
# The logarithm of (noise / prior deviation)² for the elements' energies, the two-body term and the SOAP term.
INITIAL_PRIOR = np.array([-12.0, -4.0, -8.0])
PRIOR_BOUNDS = [(-12.0, -12.0), (-14.0, 6.0), (-20.0, 4.0)]


def fit(alloys: list[Binary], e_forms: list[np.ndarray]) -> Weights:
    exponents, mixing = soap.compute_radial_basis()
    weights = {"exponents": exponents, "mixing": mixing}
    pairs = [alloy.pair for alloy in alloys]
    for index, alloy in enumerate(alloys):
        for species, points in enumerate(_choose_sparse_points(weights, alloy)):
            weights[f"points.{index}.{species}"] = points

    # Tuning takes each alloy with its own sparse points, which keeps its cost linear in the alloys.
    features = [_compute_features(weights, pairs, alloy) for alloy in alloys]
    regressions = []
    for index, (alloy, alloy_features, e_form) in enumerate(zip(alloys, features, e_forms, strict=True)):
        sparse = [weights[f"points.{index}.{species}"] for species in (0, 1)]
        whitening = block_diag(
            np.eye(_SIMPLE_FEATURE_COUNT), *(_compute_whitening(_compute_kernel(p, p)) for p in sparse)
        )
        sample_weights, prior_features = alloy.sample_weights, np.eye(3)[_list_terms(len(whitening))]
        whitened = (
            alloy_features[:, _build_alloy_columns(weights, pairs, index)]
            @ whitening
            * sample_weights[:, None]
        )
        regressions.append(Regression(whitened, e_form * sample_weights, prior_features, alloy.is_scored))
    prior = tune_prior(regressions, INITIAL_PRIOR, PRIOR_BOUNDS)
    squared_errors = np.concatenate(
        [
            errors**2 * complement
            for errors, _, complement in (r.compute_loo_errors(prior) for r in regressions)
        ]
    )
    noise = np.sqrt(squared_errors.mean())

    columns = _build_columns(weights, pairs)
    width = max(map(np.max, columns)) + 1
    whitening, blocks = np.zeros((width, width)), []
    for alloy, alloy_features, e_form, column_indices in zip(alloys, features, e_forms, columns, strict=True):
        kernels = (_compute_point_kernel(weights, pairs, number) for number in alloy.pair)
        local = block_diag(np.eye(_SIMPLE_FEATURE_COUNT), *map(_compute_whitening, kernels)) * np.exp(
            -prior[_list_terms(len(column_indices))] / 2
        )
        whitening[np.ix_(column_indices, column_indices)] = local
        blocks.append(
            (
                alloy_features @ local * alloy.sample_weights[:, None],
                e_form * alloy.sample_weights,
                column_indices,
            )
        )
    normal, right_side = build_normal_equations(blocks, np.ones(width))
    lower = compute_cholesky(normal)
    # The coefficients' posterior covariance is noise² · root.T @ root.
    root = solve_triangular(lower, whitening.T, lower=True, overwrite_b=True)
    coefficients = root.T @ solve_triangular(lower, right_side, lower=True)
    return weights | {"prior": prior, "noise": np.array([noise]), "coefficients": coefficients, "root": root}


def predict(weights: Weights, pairs: list[Pair], alloy: Binary) -> tuple[np.ndarray, np.ndarray]:
    return predict_from_features(weights, pairs, alloy.pair, _compute_features(weights, pairs, alloy))


def predict_from_features(
    weights: Weights, pairs: list[Pair], pair: Pair, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    column_indices = _build_columns(weights, pairs)[pairs.index(pair)]
    root = weights["root"][:, column_indices]
    blocks = np.split(features, range(1024, len(features), 1024))
    variance = np.concatenate([np.square(block @ root.T).sum(axis=1) for block in blocks])
    return features @ weights["coefficients"][column_indices], weights["noise"] * np.sqrt(1 + variance)


_SIMPLE_FEATURE_COUNT = 2 + 3 * len(PAIR_POINTS)  # the features before the SOAP term's


def _list_terms(width: int) -> np.ndarray:
    """Which term of the prior each of an alloy's features belongs to."""
    return np.searchsorted([2, _SIMPLE_FEATURE_COUNT], np.arange(width), side="right")


def _compute_features(weights: Weights, pairs: list[Pair], alloy: Binary) -> np.ndarray:
    """The simple features, and the mean kernel to each sparse point of the alloy's elements."""
    points = [_get_points(weights, pairs, number, alloy.pair) for number in alloy.pair]

    def compute_kernels(group: Neighbourhoods) -> np.ndarray:
        spectra = _compute_spectra(weights, group)
        values = np.zeros((len(spectra), sum(map(len, points))))
        first, second = np.split(values, [len(points[0])], axis=1)
        for species, part in enumerate((first, second)):
            part[group.centres == species] = _compute_kernel(
                spectra[group.centres == species], points[species]
            )
        return values

    return np.hstack(
        [compute_simple_features(alloy), alloy.average_over_atoms(soap.SETTINGS["r_cut"], compute_kernels)]
    )


def compute_simple_features(alloy: Binary) -> np.ndarray:
    """The elements' shares and the two-body sums."""
    return np.hstack([alloy.fractions, alloy.average_over_atoms(PAIR_CUTOFF, _compute_two_body)])


def _compute_two_body(group: Neighbourhoods) -> np.ndarray:
    r = group.distances[:, None]
    gaussians = np.exp(-0.5 * ((r - PAIR_POINTS) / (PAIR_POINTS[1] - PAIR_POINTS[0])) ** 2)
    return group.sum_by_pair(gaussians * (1 + np.cos(np.pi * r / PAIR_CUTOFF)) / r**2)


def _compute_spectra(weights: Weights, group: Neighbourhoods) -> np.ndarray:
    spectra = soap.compute_power_spectrum(weights["exponents"], weights["mixing"], group)
    return spectra / np.sqrt(np.einsum("ij,ij->i", spectra, spectra))[:, None]


def _compute_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left @ right.T) ** ZETA


def _compute_whitening(kernel: np.ndarray) -> np.ndarray:
    """Turns kernels to the sparse points into features whose coefficients have independent unit priors."""
    identity = np.eye(len(kernel))
    return solve_triangular(cholesky(kernel + JITTER * identity), identity)


def _choose_sparse_points(weights: Weights, alloy: Binary) -> list[np.ndarray]:
    """For each species, atoms spread over the training set by k-means++."""
    from sklearn.cluster import kmeans_plusplus

    order = alloy.sampling_order
    indices = order[: np.searchsorted(alloy.sizes[order].cumsum(), CANDIDATE_ATOMS) + 1]
    sample = Binary(alloy.pair, [alloy.structures[index] for index in indices])
    groups = list(sample.iterate_neighbourhoods(soap.SETTINGS["r_cut"]))
    spectra = np.concatenate([_compute_spectra(weights, group) for group in groups])
    centres = np.concatenate([group.centres for group in groups])
    points = []
    for species_spectra in (spectra[centres == 0], spectra[centres == 1]):
        _, distinct = np.unique(
            (species_spectra @ np.cos(np.arange(species_spectra.shape[1]))).round(10), return_index=True
        )
        count = min(SPARSE_POINTS, len(distinct))
        points.append(kmeans_plusplus(species_spectra[distinct], count, random_state=0, n_local_trials=1)[0])
    return points


def _find_element_alloys(pairs: list[Pair], number: int) -> list[tuple[int, str]]:
    """The alloys of an element, and the name under which each keeps that element's sparse points."""
    return [
        (index, f"points.{index}.{pair.index(number)}") for index, pair in enumerate(pairs) if number in pair
    ]


def _get_points(weights: Weights, pairs: list[Pair], number: int, target_pair: Pair) -> np.ndarray:
    """An element's sparse points from all alloys, in the features that the alloy `target_pair` has."""
    columns = stack_shared_columns([soap.get_layout(pair) for pair in pairs])
    parts = []
    for index, name in _find_element_alloys(pairs, number):
        points = np.zeros((len(weights[name]), max(map(np.max, columns)) + 1))
        points[:, columns[index]] = weights[name]
        parts.append(points[:, columns[pairs.index(target_pair)]])
    return np.concatenate(parts)


def _compute_point_kernel(weights: Weights, pairs: list[Pair], number: int) -> np.ndarray:
    element_alloys = _find_element_alloys(pairs, number)
    return np.vstack(
        [
            _compute_kernel(weights[name], _get_points(weights, pairs, number, pairs[index]))
            for index, name in element_alloys
        ]
    )


def _build_columns(weights: Weights, pairs: list[Pair]) -> list[np.ndarray]:
    def build_layout(a: int, b: int) -> list[tuple[object, int]]:
        counts = [
            sum(len(weights[name]) for _, name in _find_element_alloys(pairs, number)) for number in (a, b)
        ]
        two_body = [(bond, len(PAIR_POINTS)) for bond in ((a, a), (a, b), (b, b))]
        return [(a, 1), (b, 1), *two_body, (("soap", a), counts[0]), (("soap", b), counts[1])]

    return stack_shared_columns([build_layout(*pair) for pair in pairs])


def _build_alloy_columns(weights: Weights, pairs: list[Pair], index: int) -> np.ndarray:
    """Which of an alloy's features remain without the sparse points of other alloys."""
    element_alloys = [entry for number in pairs[index] for entry in _find_element_alloys(pairs, number)]
    is_own = [np.full(len(weights[name]), other == index) for other, name in element_alloys]
    return np.concatenate([np.full(_SIMPLE_FEATURE_COUNT, True), *is_own])
