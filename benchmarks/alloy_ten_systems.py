"""One model for ten alloys against ten separate ones: mean absolute errors in meV/atom.

The 15,950 structures are the paper's, split 1000/595 in each alloy. The energies are model-labelled
(SevenNet-0), not DFT.
"""

import numpy as np
from alloy_labels import label_alloy
from harness import create_parser, print_figures, time_call

from screening.spaces.alloys import TEN_ALLOYS
from training.alloys.dataset import AlloyDataset, score
from training.alloys.model import METHODS


def compare_models(method: str, splits: list[tuple[AlloyDataset, AlloyDataset]]) -> dict[str, float]:
    separate = np.array([score(train.fit(method), train, test)[0]["mae"] for train, test in splits])
    union = AlloyDataset(
        [structure for train, _ in splits for structure in train.structures],
        np.concatenate([train.energies for train, _ in splits]),
    )
    model, seconds = time_call(lambda: union.fit(method))
    rows = [score(model, train, test)[0] for train, test in splits]
    combined = np.array([row["mae"] for row in rows])
    return {
        f"{method}: ten separate models": 1000 * separate.mean(),
        f"{method}: one model": 1000 * combined.mean(),
        f"{method}: largest loss in one alloy": 1000 * (combined - separate).max(),
        f"{method}: worst RMSE, % of range": 100 * max(row["rmse_share_of_range"] for row in rows),
        f"{method}: seconds to fit the one model": seconds,
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    options = parser.parse_args()
    splits = [
        AlloyDataset(space.orderings, energies).split(1000)
        for space, energies in map(label_alloy, TEN_ALLOYS)
    ]
    figures = {
        "labels": "model-labelled",
        "training structures": sum(len(train) for train, _ in splits),
        "test structures": sum(len(test) for _, test in splits),
    }
    for method in options.methods:
        figures |= compare_models(method, splits)
    print_figures(figures, options.json)
