"""How much tilts and cis orderings lower five-atom perovskites: the source of a campaign's `MAX_TILT_GAIN`.

The sample is of charge-neutral ABC2D compounds with N, O, S or halogens on the anion sites, where the gains
are largest. Oxynitrides of Ti and Ta are left out, since the tests use them.
"""

import time

import numpy as np
from harness import create_parser, print_figures

from dft.calculators.potential import Potential
from dft.hull import load_reference
from screening.engine.relax import relax_decorations
from screening.spaces import SpaceSettings, build_space
from screening.stability.distortions import find_lowest_tilts

ANIONS = ["N", "O", "F", "S", "Cl", "Br", "I"]
THRESHOLD, MAX_DISTANCE = 0.1, 1.6  # eV/atom

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--compounds", type=int, default=400)
    options = parser.parse_args()
    hull, potential = load_reference(options.data / "reference" / "mp_hull.parquet").hull, Potential()
    space = build_space(SpaceSettings(sites={"C": ANIONS, "D": ANIONS}, charge_neutral=True))
    numbers = space.numbers(np.random.default_rng(0).permutation(space.size)[: 10 * options.compounds])
    is_excluded = np.isin(numbers, [22, 73]).any(axis=1) & (np.sort(numbers[:, 2:]) == [7, 8]).all(axis=1)
    numbers = numbers[~is_excluded]
    relaxed = relax_decorations(space.prototype, numbers, potential)
    distances = relaxed["e_form"].to_numpy() - hull.energy(numbers, space.amounts)
    rows = np.flatnonzero((distances > THRESHOLD) & (distances <= MAX_DISTANCE))[: options.compounds]
    start_time = time.process_time()
    gains = find_lowest_tilts(relaxed.take(rows), potential)["energy_gain"].to_numpy()
    figures = {"compounds": len(rows), "cpu_seconds_each": (time.process_time() - start_time) / len(rows)}
    figures |= {f"gain_percentile_{p}": float(np.percentile(gains, p)) for p in (50, 90, 99)}
    excess = distances[rows][distances[rows] - gains <= THRESHOLD] - THRESHOLD
    figures["brought_within_threshold"] = len(excess)
    figures |= {f"their_excess_percentile_{p}": float(np.percentile(excess, p)) for p in (50, 90, 95, 100)}
    print_figures(figures, options.json)
