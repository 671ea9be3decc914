"""Whether the search for competitors restores stable ternary phases that were removed from the reference.

In random ternary systems, the stable ternary phases of up to 10 atoms are removed, and the library of
prototypes is built again without any phase of those systems. The shipped network was trained on them.
Times are CPU time on one thread, for a four-element compound, after one search that fills the caches.
"""

import os

import numpy as np
import pyarrow.parquet as pq
import torch
from harness import create_parser, print_figures, time_call

from dft.calculators.potential import Potential
from dft.core.elements import SYMBOLS, parse_formula
from dft.hull import Hull, load_reference
from recipes.prototype_library import build_library, load_phases
from screening.engine.table import read_column
from screening.stability.library import PrototypeLibrary
from screening.stability.search import find_competitors
from training.model import Model

TOLERANCE = 0.025  # eV/atom
TIMED_COMPOUNDS = ("KMgF2H", "LaTiO2N", "TlNSc2Zr", "CsSnBr2I", "LiAlPd2Ge")


def choose_removed_phases(hull: Hull, structures, count: int, seed: int) -> dict[frozenset[str], list[int]]:
    """By chemical system, the indices in `hull` of its stable ternary phases of up to 10 atoms."""
    small = set(pq.read_table(structures, columns=["id"], filters=[("n_sites", "<=", 10)])["id"].to_pylist())
    phases = {}
    for index, formula in enumerate(hull.formulas):
        if len(system := frozenset(parse_formula(formula))) == 3 and hull.ids[index] in small:
            phases.setdefault(system, []).append(index)
    systems = sorted(phases, key=sorted)
    return {
        systems[i]: phases[systems[i]] for i in np.random.default_rng(seed).choice(len(systems), count, False)
    }


def measure_restoration(hull: Hull, removed, library: PrototypeLibrary, model: Model) -> dict[str, float]:
    indices = [index for phases in removed.values() for index in phases]
    kept = np.setdiff1d(np.arange(len(hull)), indices)
    reduced = Hull.from_formulas([hull.formulas[index] for index in kept], hull.e_form[kept])
    # A composition that no prototype has, so that the search gets no hint.
    compounds = ["{}7{}11{}13".format(*sorted(system)) for system in removed]
    found = find_competitors(compounds, reduced, Potential(), model=model, library=library)
    restored = reduced.add(found["formula"].to_pylist(), read_column(found["e_form"]), hull.scale)
    formulas, e_form = [hull.formulas[index] for index in indices], hull.e_form[indices]
    before, after = (-each.e_above_hull(formulas, e_form) for each in (reduced, restored))
    return {
        "removed_phases": len(indices),
        "within_tolerance_without_the_search": float((before <= TOLERANCE).mean()),
        "restored": float((np.abs(after) <= TOLERANCE).mean()),
        "still_too_high": float((after > TOLERANCE).mean()),
        "too_low": float((after < -TOLERANCE).mean()),
        "restored_of_those_beyond_tolerance": float((np.abs(after) <= TOLERANCE)[before > TOLERANCE].mean()),
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--systems", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the search was tuned with seed 1")
    options = parser.parse_args()
    os.environ["HULLSCAN_WEIGHTS_DIRECTORY"] = str(options.data / "potentials")
    torch.set_num_threads(1)
    hull, model = load_reference(options.data / "reference" / "mp_hull.parquet").hull, Model.load()
    structures = options.data / "reference" / "mp_structures_2023.parquet"
    removed = choose_removed_phases(hull, structures, options.systems, options.seed)
    phases = [p for p in load_phases(structures) if frozenset(SYMBOLS[z] for z in p.elements) not in removed]
    figures = measure_restoration(hull, removed, PrototypeLibrary(build_library(phases)), model)
    seconds = [
        time_call(lambda formula=formula: find_competitors([formula], hull, Potential(), model=model))[1]
        for formula in ("NaCaF2H", *TIMED_COMPOUNDS)
    ]
    figures |= {
        "first_seconds": seconds[0],
        "mean_seconds": np.mean(seconds[1:]),
        "max_seconds": max(seconds[1:]),
    }
    print_figures(figures, options.json)
