"""On a machine with a GPU: compare its results with the CPU's, then time screening, training and relaxation.

It needs neither Ray, pymatgen, ASE nor MongoDB, and runs on Python 3.12. Times are by the wall clock.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import create_parser, print_figures, time_call

from dft.core.devices import check_gpu
from dft.hull import load_reference
from dft.potentials.nequix import FILE_NAME, read_nequix_weights
from dft.potentials.relaxation import relax_crystals
from screening.engine.scorer import Scorer, to_host
from screening.engine.screen import screen
from screening.spaces import SpaceSettings, build_space
from training.data.dataset import GraphDataset
from training.graphs import Graphs, build_site_graph
from training.model import Model
from training.trainer.fitting import fit_model
from training.trainer.schedule import Schedule

SPACE = build_space(SpaceSettings())
time_by_wall_clock = partial(time_call, clock=time.perf_counter)


def sample_indices(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(SPACE.size, size=count)


def measure_screening(data: Path) -> dict[str, float]:
    model, hull = Model.load(), load_reference(data / "reference" / "mp_hull.parquet").hull
    scorers = (Scorer(SPACE, model, hull, device) for device in ("cpu", "cuda"))
    on_cpu, on_gpu = (to_host(scorer.score(scorer.load_indices(sample_indices(5000)))) for scorer in scorers)
    exact, filtered = (screen(SPACE, model, hull, exact=exact) for exact in (True, False))
    return {
        "screening_largest_difference": float(np.abs(on_cpu["e_above_hull"] - on_gpu["e_above_hull"]).max()),
        "exact_seconds": exact.seconds,
        "exact_passed": exact.passed,
        "filtered_seconds": filtered.seconds,
        "filtered_recall": float(np.isin(exact.table["index"], filtered.table["index"]).mean()),
    }


def measure_training(data: Path) -> dict[str, float]:
    """Train on the shipped model's own predictions, shifted by 0.1 eV/atom."""
    model, site_graphs = Model.load(), [build_site_graph(cell) for cell in SPACE.cells]
    numbers = SPACE.numbers(sample_indices(100_000)).astype(np.int64)
    means = Model.load(device="cuda").predict_decorations(site_graphs, numbers).mean
    labels = {target: mean.ravel() + 0.1 for target, mean in means.items()}
    examples = GraphDataset.of(Graphs.join(site_graphs).decorate(numbers), labels)

    small, losses = examples[np.arange(1024)], []
    for accelerator in ("cpu", "cuda"):  # the weights all but stay, so the losses must agree
        schedule = Schedule(epochs=1, learning_rate=1e-9, half=False)
        fit_model(
            model, small, schedule, accelerator=accelerator, on_epoch=lambda _, loss: losses.append(loss)
        )
    clock = []
    schedule = Schedule(epochs=4, batch_size=4096, learning_rate=1e-3)
    trained = fit_model(model, examples, schedule, on_epoch=lambda *_: clock.append(time.perf_counter()))
    errors = trained.predict_graphs(small.graphs).mean["e_form"] - small.get_labels("e_form")
    return {
        "training_relative_loss_difference": abs(losses[1] / losses[0] - 1),
        "training_error_left_of_0.1": float(np.abs(errors).mean()),
        "training_graphs_a_second": len(examples) / float(np.diff(clock).min()),
    }


def measure_relaxation(data: Path) -> dict[str, float]:
    weights = read_nequix_weights(data / "potentials" / FILE_NAME)
    cell, numbers = SPACE.prototype.cell(1.0), SPACE.numbers(sample_indices(50_000))
    cell = replace(cell, lattice=cell.lattice * (25 / cell.volume_per_atom) ** (1 / 3))
    starts = [replace(cell, numbers=row[cell.numbers]) for row in numbers]

    def relax_starts(device: str, count: int) -> np.ndarray:
        results = relax_crystals(weights, starts[:count], max_force=0.02, max_steps=50, device=device)
        return np.array([np.nan if result.failure else result.energy for result in results])

    differences = np.abs(relax_starts("cpu", 200) - relax_starts("cuda", 200))
    energies, seconds = time_by_wall_clock(partial(relax_starts, "cuda", len(starts)))
    return {
        "relaxation_largest_difference": float(np.nanmax(differences)),
        "relaxations_a_second": len(energies) / seconds,
        "relaxations_converged": float(np.isfinite(energies).mean()),
    }


if __name__ == "__main__":
    parts = {"screening": measure_screening, "training": measure_training, "relaxation": measure_relaxation}
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    check_gpu()
    if not torch.cuda.is_available():
        parser.error("torch finds no usable GPU")
    figures: dict[str, object] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    for name in options.parts:
        figures |= parts[name](options.data)
    print_figures(figures, options.json)
