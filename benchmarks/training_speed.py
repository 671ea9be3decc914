"""Training on merged graphs against full ones: samples per second per core, and the gradients' difference.

Also the time of a training step of the `compact` network with hullscan's Muon and with `torch.optim.Muon`.
"""

import time
from copy import deepcopy
from functools import partial

import numpy as np
import reference_cgat
import torch
from harness import create_parser, measure_best_time, print_figures, time_call

from dft.core.crystal import Crystal
from screening.spaces import SpaceSettings, build_space
from training.data.dataset import GraphDataset
from training.fine_tuning import BATCH_SIZE as FINE_TUNING_BATCH_SIZE
from training.graphs import build_graphs
from training.graphs.batch import Batch
from training.model import Model
from training.networks.architecture import PRESETS
from training.networks.regressor import has_half_precision
from training.trainer.fitting import create_model, fit_model
from training.trainer.learner import MAX_GRADIENT_NORM, Learner, compute_robust_loss
from training.trainer.schedule import Schedule

SCHEDULE = Schedule(batch_size=512, epochs=9)  # the paper's batch


def compute_gradient(model: Model, dataset: GraphDataset) -> torch.Tensor:
    loss = compute_robust_loss(
        *model.regressor(Batch.from_graphs(dataset.graphs, fused=True)), torch.as_tensor(dataset.values)
    )
    return torch.cat(
        [part.flatten() for part in torch.autograd.grad(loss, list(model.regressor.parameters()))]
    )


def measure_rate(model: Model, dataset: GraphDataset) -> float:
    """Whole steps, with batching and the optimiser, in the fastest epoch."""
    clock = []
    fit_model(model, dataset, SCHEDULE, on_epoch=lambda *_: clock.append(time.process_time()))
    return len(dataset) / np.diff(clock).min()


def measure_reference_rate(model: Model, crystals: list[Crystal]) -> float:
    """The paper's equations on ready batches of full graphs, in the same precision, with no optimiser."""
    builders = (reference_cgat.build_full_graph, reference_cgat.build_composition_graph)
    batches = [reference_cgat.Batch.from_data_list([*map(build, crystals)]) for build in builders]

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_half_precision(model.device)):
            outputs = reference_cgat.run_cgat(
                model.regressor.network, model.regressor.element_vectors, *batches
            )
        outputs.sum().backward()

    return len(crystals) / measure_best_time(step)


def compare_muon(dataset: GraphDataset, batch_size: int, repeats: int = 20) -> dict[str, float]:
    """Time a whole step with each optimiser: batching, forward and backward passes, and the update."""
    regressor = create_model(PRESETS["compact"], dataset, "random").regressor
    dataset = dataset[np.arange(batch_size)]

    def run_step(learner: Learner, optimizers: list[torch.optim.Optimizer]) -> None:
        batch = Batch.from_graphs(dataset.graphs, fused=True)
        learner.compute_loss(batch, torch.as_tensor(dataset.values)).backward()
        torch.nn.utils.clip_grad_norm_(learner.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    steps = []
    for use_torch in (False, True):
        learner = Learner(deepcopy(regressor), dataset, SCHEDULE)
        muon, adamw = learner.configure_optimizers()
        if use_torch:
            matrices, decay = muon.param_groups[0]["params"], SCHEDULE.weight_decay
            muon = torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
        steps.append(partial(run_step, learner, [muon, adamw]))
    # The two alternate, so that both are timed under the same load.
    seconds, torch_seconds = np.min([[time_call(step)[1] for step in steps] for _ in range(repeats)], axis=0)
    return {
        f"batch_{batch_size}_muon_step_ms": 1000 * seconds,
        f"batch_{batch_size}_torch_muon_step_ms": 1000 * torch_seconds,
        f"batch_{batch_size}_muon_speedup": torch_seconds / seconds,
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--muon-only", action="store_true", help="compare only the two optimisers")
    options = parser.parse_args()
    torch.set_num_threads(1)
    shipped, space, random = Model.load(), build_space(SpaceSettings()), np.random.default_rng(0)
    crystals = [space.crystal(index, index % 4) for index in random.integers(space.size, size=10_240)]
    labels = {target: random.normal(size=len(crystals)) for target in shipped.targets}
    merged, full = (GraphDataset.of(build_graphs(crystals, merged=merge), labels) for merge in (True, False))
    figures = compare_muon(merged, FINE_TUNING_BATCH_SIZE) | compare_muon(merged, Schedule().batch_size)
    if not options.muon_only:
        gradient, expected = (compute_gradient(shipped, dataset[np.arange(64)]) for dataset in (merged, full))
        merged_rate, full_rate = measure_rate(shipped, merged), measure_rate(shipped, full[np.arange(2048)])
        reference_rate = measure_reference_rate(shipped, crystals[: SCHEDULE.batch_size])
        figures |= {
            "merged_samples_a_second": merged_rate,
            "full_samples_a_second": full_rate,
            "speedup": merged_rate / full_rate,
            "plain_samples_a_second": reference_rate,
            "speedup_over_plain": merged_rate / reference_rate,
            "relative_gradient_difference": float((gradient - expected).norm() / expected.norm()),
        }
    print_figures(figures, options.json)
