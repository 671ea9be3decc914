"""What each of CGAT's switches and sizes gains and costs, beside `compact`.

Each network learns the potential's labels from scratch, for a few epochs. The error, in meV/atom, is on the
validation compounds. It learns from one in six of the random ones.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from harness import create_parser, measure_best_time, print_figures
from tuned_path import ORDERS

sys.path.insert(0, str(Path(__file__).parents[1]))  # the recipes are not installed

from dft.core.entry import MP2020
from dft.hull import load_reference
from recipes.perovskite_examples import SITE_GRAPHS, SPACE, PerovskiteLabels, load_perovskite_labels
from recipes.splits import TRAINING, VALIDATION, split_systems
from training.train import resolve_settings
from training.trainer.fitting import create_model, fit_model

CHANGES = {
    "compact": {},
    "narrower": {"node_size": 64, "hidden_size": 64},
    "wider": {"node_size": 160, "hidden_size": 160},
    "two_steps": {"steps": 2},
    "five_steps": {"steps": 5},
    "three_heads": {"heads": 3},
    "scalar_attention": {"attention": "scalar"},
    "edge_attention": {"edge_update": "attention"},
}


def run_trial(
    changes: dict, epochs: int, training: PerovskiteLabels, validation: PerovskiteLabels
) -> dict[str, float]:
    architecture, schedule = resolve_settings("compact", changes | {"epochs": epochs})
    examples = training.build_unrelaxed_examples(np.arange(len(training)) % len(SPACE.variants))
    model = fit_model(create_model(architecture, examples, MP2020), examples, schedule)
    predicted = model.predict_decorations(SITE_GRAPHS, validation.numbers).mean["e_form"].min(axis=1)
    network = model.create_predictor(SITE_GRAPHS, SPACE.atomic_numbers)
    numbers = torch.as_tensor(SPACE.numbers(np.arange(320 * ORDERS))).long()
    return {
        "mae": round(1000 * float(np.abs(predicted - validation.e_form).mean()), 1),
        "compounds_a_second": round(
            len(numbers) / measure_best_time(lambda: network(numbers, group_size=ORDERS))
        ),
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    hull = load_reference(options.data / "reference" / "mp_hull.parquet").hull
    labels = load_perovskite_labels(options.data, hull)
    labels = labels[labels.is_random]
    parts = split_systems(labels.numbers)
    sets = labels[np.flatnonzero(parts == TRAINING)[::6]], labels[parts == VALIDATION]
    print_figures(
        {name: run_trial(changes, options.epochs, *sets) for name, changes in CHANGES.items()}, options.json
    )
