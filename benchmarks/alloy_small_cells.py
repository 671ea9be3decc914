"""What it costs to leave the smallest cells out of training: RMSE of MBTR with kernel ridge, in meV/atom.

Each fit has 1,000 structures and is tested on all others, as in the paper's figure 4. CuPt is DFT; the ten
alloys are model-labelled, and their figures are means over the alloys.
"""

import numpy as np
from alloy_labels import label_alloy
from harness import create_parser, print_figures

from screening.spaces.alloys import TEN_ALLOYS
from training.alloys.binary import SMALL_CELL
from training.alloys.dataset import AlloyDataset, read_alloy_table


def measure_errors(data: AlloyDataset) -> dict[str, float]:
    standard_split = data.split(1000)
    model = standard_split[0].fit("mbtr-krr")
    sizes = np.array([len(structure) for structure in data.structures])
    small, larger = (
        data.take(np.flatnonzero(sizes <= SMALL_CELL)),
        data.take(np.flatnonzero(sizes > SMALL_CELL)),
    )
    train, rest = larger.split(1000)
    model_without_small = train.fit("mbtr-krr", elemental=model.metadata.elemental)

    def compute_squared_errors(fitted, test):
        true = fitted.compute_formation_energies(test.structures, test.energies)
        return (1000 * (fitted.predict(test.structures).e_form - true)) ** 2

    return {
        "small cells in training: all tested": compute_squared_errors(model, standard_split[1]).mean() ** 0.5,
        "left out: all tested": np.concatenate(
            [
                compute_squared_errors(model_without_small, rest),
                compute_squared_errors(model_without_small, small),
            ]
        ).mean()
        ** 0.5,
        "left out: the small cells": compute_squared_errors(model_without_small, small).mean() ** 0.5,
        "left out: the worst small cell": compute_squared_errors(model_without_small, small).max() ** 0.5,
    }


if __name__ == "__main__":
    options = create_parser(__doc__).parse_args()
    cupt = measure_errors(
        read_alloy_table(options.data / "alloys" / "cupt_fcc_enumerated.parquet", vegard=True)
    )
    ten = [
        measure_errors(AlloyDataset(space.orderings, energies))
        for space, energies in map(label_alloy, TEN_ALLOYS)
    ]
    figures = {f"CuPt, {name}": value for name, value in cupt.items()}
    figures |= {f"ten alloys, {name}": float(np.mean([errors[name] for errors in ten])) for name in cupt}
    print_figures(figures, options.json)
