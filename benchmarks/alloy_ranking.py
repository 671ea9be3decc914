"""Structures per second when ranking all 10,850 fcc orderings of CuPt up to 12 atoms, against the libraries.

The peer takes a random sample structure by structure: DScribe or icet computes the same descriptor, and the
same weights turn it into an energy, in one batch. No library has a moment tensor potential, so there the
peer is hullscan's own path for structures off the lattices. Finding the orbits of clusters is timed
apart. icet gets the lighter job, 144 orbits against 964, to keep its set-up short.
"""

import numpy as np
from alloy_peers import (
    build_icet_cluster_space,
    build_primitive_cell,
    compute_dscribe_mbtr,
    compute_dscribe_soap,
)
from harness import create_parser, print_figures, time_call
from icet.tools import enumerate_structures

from dft.core.elements import NUMBERS
from screening.spaces.alloy_enumeration import enumerate_superstructures
from screening.spaces.alloys import AlloySpace
from training.alloys import gaussian_process, kernel_ridge, moment_tensor, network
from training.alloys.binary import Binary
from training.alloys.clusters import find_cluster_orbits
from training.alloys.dataset import read_alloy_table
from training.alloys.lattices import LATTICES, Ordering
from training.alloys.model import METHODS, AlloyModel

FCC, PAIR = LATTICES["fcc"], (NUMBERS["Cu"], NUMBERS["Pt"])
ICET_CUTOFFS = (5.0, 3.0, 2.0)


def compute_peer_energies(model: AlloyModel, orderings: list[Ordering]) -> np.ndarray:
    method, weights = model.metadata.method, model.weights
    crystals = [ordering.crystal() for ordering in orderings]
    if method == "mtp":
        return moment_tensor.predict(weights, [PAIR], Binary(PAIR, crystals))[0]
    if method != "soap-gp":
        terms = map(
            np.array, zip(*(compute_dscribe_mbtr(PAIR, crystal) for crystal in crystals), strict=True)
        )
        return (kernel_ridge if method == "mbtr-krr" else network).predict_from_terms(
            weights, [PAIR], PAIR, list(terms)
        )
    kernels = []
    for crystal in crystals:
        spectra = compute_dscribe_soap(PAIR, crystal)
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
        products = [spectra[crystal.numbers == z] @ weights[f"points.0.{n}"].T for n, z in enumerate(PAIR)]
        kernels.append(
            np.hstack([(part**gaussian_process.ZETA).sum(axis=0) for part in products]) / len(crystal)
        )
    # DScribe has no two-body term, so the peer gets that from the shared geometry.
    features = np.hstack([gaussian_process.compute_simple_features(Binary(PAIR, orderings)), kernels])
    return gaussian_process.predict_from_features(weights, [PAIR], PAIR, features)[0]


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--sample", type=int, default=40, help="structures that the peer computes")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    options = parser.parse_args()

    enumerated_count, seconds = time_call(
        lambda: sum(len(labels) for _, labels in enumerate_superstructures(FCC, 8))
    )
    count, peer_seconds = time_call(
        lambda: len(list(enumerate_structures(build_primitive_cell(FCC, 2.7, 29), range(1, 9), ["Cu", "Pt"])))
    )
    assert enumerated_count == count
    figures = {
        "enumerating up to 8 atoms: seconds": seconds,
        "enumerating up to 8 atoms: icet's seconds": peer_seconds,
    }
    figures["964 orbits: seconds"] = time_call(lambda: find_cluster_orbits(FCC))[1]

    space = AlloySpace("CuPt", ["fcc"], 12)
    rows = np.random.default_rng(0).choice(space.size, options.sample, replace=False)
    sample = [space.orderings[row] for row in rows]
    train, _ = read_alloy_table(options.data / "alloys" / "cupt_fcc_enumerated.parquet", vegard=True).split(
        1000
    )
    for method in options.methods:
        model = train.fit(method)
        predicted, seconds = time_call(lambda model=model: model.predict(space.orderings).e_form)
        if method == "ce":
            clusters, figures["144 orbits: icet's seconds"] = time_call(
                lambda: build_icet_cluster_space(FCC, 1, PAIR, ICET_CUTOFFS)
            )
            cells = [
                Ordering(ordering.supercell, ordering.numbers, 1).crystal().to_ase() for ordering in sample
            ]
            _, peer_seconds = time_call(
                lambda c=clusters, cells=cells: [c.get_cluster_vector(cell) for cell in cells]
            )
        else:
            compute_peer_energies(model, sample[:1])
            energies, peer_seconds = time_call(lambda model=model: compute_peer_energies(model, sample))
            figures[f"{method}: largest difference, eV/atom"] = float(abs(energies - predicted[rows]).max())
        figures[f"{method}: structures a second"] = space.size / seconds
        figures[f"{method}: the peer's"] = len(sample) / peer_seconds
        figures[f"{method}: ratio"] = space.size / seconds * peer_seconds / len(sample)
    print_figures(figures, options.json)
