"""A campaign round with the potential, stored and judged, against `hullscan relax` on the same compounds.

Both add the end members to the hull. They are real commands, timed by the wall clock. The round's time runs
from the start of `hullscan run` until its results are stored and judged, so it includes the start of MongoDB
and of the workers, the screen and the selection. The fine-tuning that follows is reported separately.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import create_parser, print_figures, time_call

from dft.store import open_store

ELEMENTS = "H Li Na K Mg Ca Sr Sc Ti Al Zn N O F"  # 24,024 compounds


def run_command(directory: Path, *arguments: object) -> float:
    """Run `hullscan` with `arguments`, and return its wall-clock seconds."""
    command = [sys.executable, "-m", "screening", *map(str, arguments)]
    return time_call(
        lambda: subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL), time.monotonic
    )[1]


def measure_rounds(directory: Path, reference: Path, count: int, model: str) -> dict[str, float]:
    settings = {
        "space": {"elements": ELEMENTS.split()},
        "reference": str(reference),
        "potential": {"model": model},
    }
    settings |= {"rounds": 1, "budget": count, "cutoff": 10, "actors": 0}
    settings |= {"verify": 0, "distortion_limit": 0}  # these follow the last round
    (directory / "campaign.yaml").write_text(json.dumps(settings))
    start_time = time.time()
    command_seconds = run_command(directory, "run", "campaign.yaml", "--dir", "campaign")
    with open_store(directory / "campaign") as store:
        indices = [candidate["index"] for candidate in store.candidates.find_candidates("campaign", 1)]
        energies = {result["index"]: result["e_form"] for result in store.results.find_results("campaign")}
        evaluation_time = store.rounds.get_round("campaign", 1)["evaluated"].timestamp()
        job_count = store.db.fireworks.count_documents({})

    screened = pq.read_table(directory / "campaign" / "predictions" / "campaign-round-1.parquet")
    compounds = screened.filter(np.isin(screened["index"], indices))
    pq.write_table(compounds, directory / "compounds.parquet")
    options = ["--reference", reference, "--potential", model, "--out", "relaxed.parquet"]
    relax_seconds = run_command(directory, "relax", "compounds.parquet", *options)
    relaxed = pq.read_table(directory / "relaxed.parquet")["e_form"].to_numpy()
    stored = np.array([energies.get(index, np.nan) for index in compounds["index"].to_pylist()])
    return {
        "compounds": len(indices),
        "jobs": job_count,
        "results": len(energies),
        "round_seconds": evaluation_time - start_time,
        "relax_seconds": relax_seconds,
        "ratio": (evaluation_time - start_time) / relax_seconds,
        "seconds_with_fine_tuning": command_seconds,
        "ratio_with_fine_tuning": command_seconds / relax_seconds,
        "fraction_within_1_mev": float(np.mean(np.abs(stored - relaxed)[np.isfinite(stored)] < 1e-3)),
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--compounds", type=int, default=20_000)
    parser.add_argument("--potential", default="nequix-oam")
    options = parser.parse_args()
    reference = (options.data / "reference" / "mp_hull.parquet").resolve()
    with tempfile.TemporaryDirectory() as temporary:
        figures = measure_rounds(Path(temporary), reference, options.compounds, options.potential)
    print_figures(figures, options.json)
