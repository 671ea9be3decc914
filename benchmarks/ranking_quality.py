"""How true the whole-space list is: the real `hullscan screen`, scored against Nequix-OAM relaxations.

Rows of the list that have no label are relaxed here. `held_out` counts only the chemical systems that the
shipped model never saw; its top rows are those among the list's first 1,000. Errors are meV/atom.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import create_parser, print_figures

sys.path.insert(0, str(Path(__file__).parents[1]))  # the recipes are not installed

from dft.hull import Hull, load_reference
from recipes.labelling import Labeller
from recipes.perovskite_examples import SPACE, label_perovskites, load_perovskite_labels
from recipes.splits import TEST, split_systems
from training.trainer.evaluation import HALF_WIDTH_90

TOP_COUNT, NEAR_HULL, FIND = 1000, 0.05, 0.1  # eV/atom
# Schmidt et al., Sci. Adv. 7, eabi7948 (2021), by DFT: compounds under each distance, and of those under
# 0.1 eV/atom the share with H, C, N or O on the B site.
PAPER_COUNTS, PAPER_B_SHARE = {0.0: 325, 0.05: 2405, 0.1: 8681, 0.15: 21_333}, 0.66
LIGHT_ELEMENTS = ("H", "C", "N", "O")


def run_screen(reference: Path | None, model: Path | None) -> pa.Table:
    with tempfile.TemporaryDirectory() as directory:
        options = [f"--{name}={path}" for name, path in (("reference", reference), ("model", model)) if path]
        command = [sys.executable, "-m", "screening", "screen", f"--out={directory}/all.parquet", *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return pq.read_table(f"{directory}/all.parquet")


def load_true_distances(data: Path, hull: Hull, required: np.ndarray) -> tuple[np.ndarray, int]:
    """By index in the space, NaN where there is no label; and how many of `required` had to be relaxed."""
    labels = load_perovskite_labels(data, hull)
    indices, distances = SPACE.index(labels.numbers), np.full(SPACE.size, np.nan, np.float32)
    distances[indices[indices >= 0]] = labels.e_above_hull[indices >= 0]
    if len(missing := np.setdiff1d(required, indices)):
        numbers = SPACE.numbers(missing).astype(np.int64)
        with Labeller(data) as labeller:
            e_form = label_perovskites(labeller, numbers)["e_form"].to_numpy()
        distances[missing] = e_form - hull.energy(numbers, SPACE.amounts)
    return distances, len(missing)


def score_list(table: pa.Table, distances: np.ndarray, held_out_only: bool) -> dict[str, float]:
    def select_rows(indices: np.ndarray) -> np.ndarray:
        return (split_systems(SPACE.numbers(indices)) == TEST) | (not held_out_only)

    indices, finds = table["index"].to_numpy(), np.flatnonzero(distances < FIND)
    rows = select_rows(indices)
    top = rows & (np.arange(len(table)) < TOP_COUNT)
    errors = np.abs(table["e_above_hull"].to_numpy() - distances[indices])
    return {
        "top_rows": int(top.sum()),
        "top_near_hull": float((distances[indices[top]] <= NEAR_HULL).mean()),
        "top_mae": 1000 * float(np.nanmean(errors[top])),
        "passed": int(rows.sum()),
        "passed_mae": 1000 * float(np.nanmean(errors[rows])),
        "passed_coverage_90": float((errors <= HALF_WIDTH_90 * table["sigma"].to_numpy())[rows].mean()),
        "failed_relaxations": int(np.isnan(errors[rows]).sum()),
        "finds": int(select_rows(finds).sum()),
        "recall": float(np.isin(finds[select_rows(finds)], indices).mean()),
    }


def compare_with_paper(table: pa.Table, distances: np.ndarray) -> dict[str, Any]:
    predicted, relaxed = table["e_above_hull"].to_numpy(), distances[table["index"].to_numpy()]
    figures: dict[str, Any] = {
        f"under_{limit:g}": {
            "predicted": int((predicted < limit).sum()),
            "relaxed": int((relaxed < limit).sum()),
            "paper": count,
        }
        for limit, count in PAPER_COUNTS.items()
    }
    b_sites = np.array(table["B"].to_pylist())[predicted < FIND]
    symbols, counts = np.unique(b_sites, return_counts=True)
    return figures | {
        "b_site_light_share": {
            "predicted": round(float(np.isin(b_sites, LIGHT_ELEMENTS).mean()), 3),
            "paper": PAPER_B_SHARE,
        },
        "b_site_commonest": {str(symbols[row]): int(counts[row]) for row in np.argsort(-counts)[:6]},
        "first_rows": {
            formula: [round(float(x[row]), 3) for x in (predicted, relaxed)]
            for row, formula in enumerate(table["formula"].to_pylist()[:5])
        },
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--model", type=Path, help="a checkpoint, instead of the shipped one")
    options = parser.parse_args()
    file = options.data / "reference" / "mp_hull.parquet"
    tables = {"reference": run_screen(file, options.model), "direct": run_screen(None, options.model)}
    listed = np.concatenate([table["index"] for table in tables.values()])
    truth, relaxed_count = load_true_distances(options.data, load_reference(file).hull, listed)
    results: dict[str, Any] = {"relaxed_here": relaxed_count}
    for output, ranking in tables.items():
        for subset in ("all", "held_out"):
            scores = score_list(ranking, truth, subset == "held_out")
            results |= {f"{output}_{subset}_{name}": value for name, value in scores.items()}
        results |= {f"{output}_{name}": value for name, value in compare_with_paper(ranking, truth).items()}
    print_figures(results, options.json)
