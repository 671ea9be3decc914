"""Bayesian cluster expansion: one expansion for each alloy and lattice, all under one prior."""

from collections.abc import Iterator

import numpy as np

from dft.core.errors import InputError
from training.alloys.binary import SMALL_CELL, Binary, Pair, Weights, format_alloy_name
from training.alloys.clusters import find_cluster_orbits
from training.alloys.lattices import LATTICES, Lattice, Supercell
from training.alloys.prior import Regression, tune_prior

# λ1 to λ4 of the paper's equation 2, its starting values.
INITIAL_PRIOR = np.array([10.0, 10.0, 5.0, 5.0])
PRIOR_BOUNDS = [(-5.0, 12.0), (-10.0, 25.0), (0.0, 10.0), (0.0, 30.0)]
MIN_STRUCTURES_PER_LATTICE = 5


def compute_cluster_functions(supercell: Supercell, species: np.ndarray) -> np.ndarray:
    """(orderings, orbits), the empty cluster first."""
    spins = (2 * species - 1).astype(np.int8)
    columns = [
        orbits.compute_functions(supercell, spins) for orbits in find_cluster_orbits(supercell.lattice)
    ]
    return np.hstack([np.ones((len(spins), 1)), *columns])


def compute_prior_features(lattice: Lattice, spacing: float) -> np.ndarray:
    """The prior's precision is exp(−λ1) for one site, and exp(−λ2 + λ3 r) n^λ4 for n sites r Å across.

    The paper prints −λ3 r. Its fitted values would then leave the widest clusters unregularised,
    against the purpose of the prior. The empty cluster shares the point cluster's wide prior.
    """
    prior_features = [(-1.0, 0.0, 0.0, 0.0)] * 2
    for size, orbits in enumerate(find_cluster_orbits(lattice)[1:], start=2):
        prior_features += [(0.0, -1.0, diameter * spacing, np.log(size)) for diameter in orbits.diameters]
    return np.array(prior_features)


def fit(alloys: list[Binary], e_forms: list[np.ndarray]) -> Weights:
    regressions = {
        name: regression
        for alloy, e_form in zip(alloys, e_forms, strict=True)
        for name, regression in _build_regressions(alloy, e_form)
    }
    prior = tune_prior(list(regressions.values()), INITIAL_PRIOR, PRIOR_BOUNDS)
    return {"prior": prior} | {name: r.compute_solver(prior) @ r.targets for name, r in regressions.items()}


def _build_regressions(alloy: Binary, e_form: np.ndarray) -> Iterator[tuple[str, Regression]]:
    for lattice in LATTICES.values():
        parts = [
            (indices, compute_cluster_functions(supercell, species), spacings)
            for supercell, (indices, species, spacings) in alloy.supercells.items()
            if supercell.lattice is lattice
        ]
        if parts:
            indices, functions, spacings = map(np.concatenate, zip(*parts, strict=True))
            sample_weights, is_scored = alloy.sample_weights[indices], alloy.is_scored[indices]
            # A lattice with only a few structures, such as a pure element's, gets no expansion.
            if is_scored.sum() >= MIN_STRUCTURES_PER_LATTICE:
                prior_features = compute_prior_features(lattice, spacings.mean())
                regression = Regression(
                    functions * sample_weights[:, None],
                    e_form[indices] * sample_weights,
                    prior_features,
                    is_scored,
                )
                yield _format_key(alloy.pair, lattice), regression


def predict(weights: Weights, pairs: list[Pair], alloy: Binary) -> tuple[np.ndarray, None]:
    e_form = np.empty(len(alloy))
    for supercell, (indices, species, _) in alloy.supercells.items():
        name = _format_key(alloy.pair, supercell.lattice)
        if name not in weights:
            raise InputError(
                f"the cluster expansion has no fit for {name}: "
                f"it needs {MIN_STRUCTURES_PER_LATTICE} structures of over {SMALL_CELL} atoms on this lattice"
            )
        e_form[indices] = compute_cluster_functions(supercell, species) @ weights[name]
    return e_form, None


def _format_key(pair: Pair, lattice: Lattice) -> str:
    return f"{lattice.name} {format_alloy_name(pair)}"
