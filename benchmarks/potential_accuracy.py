"""A potential against DFT on relaxed WBM structures, through `hullscan relax`.

Each cell starts 10% larger or smaller than its DFT volume. A failed relaxation counts as predicted unstable.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import create_parser, print_figures, time_call

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, help="use a seeded subset of this size")
    parser.add_argument("--potential", default="nequix-oam")
    options = parser.parse_args()
    directory, random = options.data / "reference", np.random.default_rng(0)
    wbm = pq.read_table(directory / "wbm_relaxed.parquet")
    wbm = wbm.take(np.sort(random.permutation(len(wbm))[: options.count]))
    lattices = np.array(wbm["lattice"].to_pylist()) * np.cbrt(random.choice([0.9, 1.1], (len(wbm), 1)))
    with tempfile.TemporaryDirectory() as temporary:
        starts, out = Path(temporary, "starts.parquet"), Path(temporary, "relaxed.parquet")
        pq.write_table(
            wbm.select(["numbers", "frac_coords"]).append_column("lattice", pa.array(lattices.tolist())),
            starts,
        )
        command = [
            sys.executable,
            "-m",
            "screening",
            "relax",
            starts,
            "--out",
            out,
            "--potential",
            options.potential,
        ]
        # The DFT distances are against the reference alone.
        command += ["--reference", directory / "mp_hull.parquet", "--no-competitors"]
        _, seconds = time_call(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), time.perf_counter
        )
        relaxed = pq.read_table(out)
    errors = relaxed["e_form"].to_numpy() - wbm["e_form_mp2020_ev_atom"].to_numpy()
    predicted, actual = relaxed["e_above_hull"].to_numpy() <= 0, wbm["e_above_hull_ev_atom"].to_numpy() <= 0
    figures = {
        "potential": options.potential,
        "structures": len(wbm),
        "without_energy": relaxed["e_form"].null_count,
        "mae_mev_per_atom": 1000 * float(np.nanmean(np.abs(errors))),
        "median_error_mev_per_atom": 1000 * float(np.nanmedian(np.abs(errors))),
        "f1": float(2 * (predicted & actual).sum() / (predicted.sum() + actual.sum())),
        "seconds": seconds,
    }
    print_figures(figures, options.json)
