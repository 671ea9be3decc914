"""The network's speed on ABC2D: the tuned path against the reference code, with equal weights, on one core.

Also its share of the matrix-multiply peak, and `predict` on arbitrary structures. Without pymatgen the
reference is skipped. The larger networks have random weights, which cost the same as trained ones.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from harness import create_parser, measure_best_time, print_figures, time_call

from dft.core.crystal import Crystal
from screening.spaces import SpaceSettings, build_space
from training.graphs import build_site_graph
from training.graphs.building import build_valid_graphs
from training.model import Model
from training.networks.architecture import PRESETS
from training.networks.layers import Linear
from training.networks.regressor import Regressor

SPACE = build_space(SpaceSettings())
SITE_GRAPHS = [build_site_graph(cell) for cell in SPACE.cells]
ORDERS = 6  # of one composition, which are adjacent in the space
# Compounds for the tuned path and for the reference: a few seconds of each.
COUNTS = {"compact": (9600, 100), "authors": (192, 12), "paper": (96, 6)}
# What the network class of hyllios/CGAT builds when it is given no sizes.
AUTHORS = {"edge_size": 128, "hidden_size": 256, "heads": 3, "attention": "scalar", "edge_update": "shell"}
ARCHITECTURES = PRESETS | {"authors": PRESETS["paper"].model_copy(update=AUTHORS)}


def create_random_model(preset: str) -> Model:
    shipped = Model.load()
    if preset == "compact":
        return shipped
    regressor = Regressor(ARCHITECTURES[preset], len(shipped.targets))
    regressor.element_vectors = shipped.regressor.element_vectors
    return Model(shipped.metadata.model_copy(update={"architecture": ARCHITECTURES[preset]}), regressor)


@torch.inference_mode()
def measure_peak_flops() -> float:
    """The best of torch's two libraries on a large float32 product."""
    rows, layer = torch.randn(2048, 1024), Linear(1024, 1024)
    products = (lambda: layer(rows), lambda: rows @ layer.weight.T)
    return 2 * rows.numel() * 1024 / min(measure_best_time(product, 8) for product in products)


def count_matmul_flops(model: Model, function: Callable[[], object]) -> int:
    """The operations that the dense layers really perform, not those that the tuned path has saved."""
    counts = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, out: counts.append(2 * out.numel() * layer.in_features))
        for layer in model.regressor.modules()
        if isinstance(layer, Linear)
    ]
    function()
    for hook in hooks:
        hook.remove()
    return sum(counts)


def measure_decorations(preset: str) -> dict[str, float]:
    model, (count, reference_count) = create_random_model(preset), COUNTS[preset]
    indices = SPACE.size // ORDERS // 2 * ORDERS + np.arange(count)
    full, half = (
        model.create_predictor(SITE_GRAPHS, SPACE.atomic_numbers, half=half) for half in (False, True)
    )

    def run_tuned_path(predictor=full) -> torch.Tensor:
        return predictor(torch.as_tensor(SPACE.numbers(indices)).long(), group_size=ORDERS)[0]

    # Alternating, so that both are timed under the same load.
    flops, timings = (
        count_matmul_flops(model, run_tuned_path),
        [(time_call(run_tuned_path)[1], measure_peak_flops()) for _ in range(5)],
    )
    seconds, peak = min(timing[0] for timing in timings), max(timing[1] for timing in timings)
    figures = {
        "weights": sum(weights.numel() for weights in model.regressor.parameters()),
        "mflop_a_compound": flops / count / 1e6,
        "tuned_compounds_a_second": count / seconds,
        "bfloat16_compounds_a_second": count / measure_best_time(lambda: run_tuned_path(half), 2),
        "peak_gflops": peak / 1e9,
        "share_of_peak": flops / seconds / peak,
    }
    if find_spec("pymatgen"):
        import reference_cgat

        def run_reference() -> np.ndarray:
            variants = range(len(SPACE.variants))
            return reference_cgat.predict_crystals(
                model, [SPACE.crystal(i, v) for i in indices[:reference_count] for v in variants]
            )

        figures["largest_difference"] = float(
            np.abs(run_reference() - run_tuned_path()[:reference_count].flatten(0, 1).numpy()).max()
        )
        figures["plain_compounds_a_second"] = reference_count / measure_best_time(run_reference, 2)
        figures["speedup"] = figures["tuned_compounds_a_second"] / figures["plain_compounds_a_second"]
    return {f"{preset}_{name}": value for name, value in figures.items()}


def measure_arbitrary_structures(file: Path, count: int) -> dict[str, float]:
    """Materials Project structures drawn at random. The reference takes every tenth."""
    import ase.io
    import pyarrow.parquet as pq
    import reference_cgat

    model, table = Model.load(), pq.read_table(file, columns=["lattice", "numbers", "frac_coords"])
    sampled = np.random.default_rng(0).choice(len(table), count, replace=False)
    crystals = sorted(map(Crystal.from_row, table.take(sampled).to_pylist()), key=len)
    _, overlapping = build_valid_graphs(crystals)  # a few in the data set; this also loads numba
    crystals = [crystal for position, crystal in enumerate(crystals) if position not in overlapping]
    count = len(crystals)
    _, seconds = time_call(lambda: model.predict(crystals))
    _, reference_seconds = time_call(lambda: reference_cgat.predict_crystals(model, crystals[5::10]))
    with tempfile.TemporaryDirectory() as directory:
        ase.io.write(path := Path(directory) / "all.extxyz", [crystal.to_ase() for crystal in crystals])
        command = [sys.executable, "-m", "screening", "predict", str(path), "--json"]
        _, command_seconds = time_call(
            lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), time.time
        )
        _, read_seconds = time_call(lambda: ase.io.read(path, ":"))
    return {
        "arbitrary_structures_a_second": count / seconds,
        "arbitrary_plain_structures_a_second": count / 10 / reference_seconds,
        "arbitrary_speedup": 10 * reference_seconds / seconds,
        "arbitrary_command_seconds": command_seconds,
        "arbitrary_command_speedup": (read_seconds + 10 * reference_seconds) / command_seconds,
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--presets", nargs="*", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--structures", type=int, default=10_000, help="arbitrary ones; 0 leaves them out")
    options = parser.parse_args()
    torch.set_num_threads(1)
    results = {
        name: value for preset in options.presets for name, value in measure_decorations(preset).items()
    }
    structures = options.data / "reference" / "mp_structures_2023.parquet"
    if options.structures and structures.exists() and find_spec("pymatgen"):
        results |= measure_arbitrary_structures(structures, options.structures)
    print_figures(results, options.json)
