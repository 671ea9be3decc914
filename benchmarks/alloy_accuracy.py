"""Errors of the five surrogates and of CGAT on real DFT data for CuPt and AgPd, in meV/atom.

The test structures are a random sample, which neither the fits nor their hyperparameters see.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import create_parser, print_figures, time_call

from dft.core.elements import NUMBERS
from training.alloys.dataset import AlloyDataset, compute_error_metrics, read_alloy_table
from training.alloys.model import METHODS


def load_datasets(directory: Path) -> dict[str, tuple[AlloyDataset, AlloyDataset]]:
    """Training and test sets of formation energies."""
    cupt = read_alloy_table(directory / "cupt_fcc_enumerated.parquet", "e_form", vegard=True)
    relaxed = read_alloy_table(directory / "agpd_fcc_icet.parquet", "mixing_energy_per_atom")

    # The other rows of this file have the two elements' volumes swapped, or are far from equilibrium.
    path = directory / "agpd_enumerated.parquet"
    train, test = (
        read_alloy_table(path).take(np.flatnonzero(pq.read_table(path)["on_vegard_line"])).split(300)
    )
    # It has no pure rows. A parabola through the training energies estimates them.
    fractions = [
        np.array([np.mean(s.numbers == NUMBERS["Pd"]) for s in part.structures]) for part in (train, test)
    ]
    elemental_energies = np.polyval(np.polyfit(fractions[0], train.energies, 2), [0, 1])
    train, test = (
        AlloyDataset(part.structures, part.energies - np.interp(x, [0, 1], elemental_energies))
        for part, x in zip((train, test), fractions, strict=True)
    )
    return {"CuPt": cupt.split(1000), "AgPd relaxed": relaxed.split(400), "AgPd unrelaxed": (train, test)}


def predict_with_surrogate(method: str, train: AlloyDataset, test: AlloyDataset) -> np.ndarray:
    model = train.fit(method, elemental=dict.fromkeys(NUMBERS, 0.0))
    return model.predict(test.structures).e_form


def predict_with_cgat(train: AlloyDataset, test: AlloyDataset, epochs: int) -> np.ndarray:
    """The compact network, trained from scratch."""
    from training.data.dataset import GraphDataset
    from training.graphs import build_graphs
    from training.networks.architecture import Architecture
    from training.trainer.fitting import create_model, fit_model
    from training.trainer.schedule import Schedule

    dataset = GraphDataset.of(
        build_graphs([s.crystal() for s in train.structures]), {"e_form": train.energies}
    )
    schedule = Schedule(epochs=epochs, batch_size=32, learning_rate=3e-3)
    model = fit_model(create_model(Architecture(), dataset, train.scale), dataset, schedule)
    return model.predict([structure.crystal() for structure in test.structures]).mean["e_form"]


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, "cgat"])
    parser.add_argument("--epochs", type=int, default=20, help="of CGAT")
    options = parser.parse_args()
    figures = {}
    for name, (train, test) in load_datasets(options.data / "alloys").items():
        energy_range = float(np.ptp([*train.energies, *test.energies]))
        figures[name] = f"{len(train)} training, {len(test)} test, range {1000 * energy_range:.0f} meV/atom"
        for method in options.methods:
            predicted, seconds = time_call(
                lambda m=method, a=train, b=test: (
                    predict_with_cgat(a, b, options.epochs)
                    if m == "cgat"
                    else predict_with_surrogate(m, a, b)
                )
            )
            errors = compute_error_metrics(predicted, test.energies, energy_range)
            figures[f"{name}, {method}: MAE"] = 1000 * errors["mae"]
            figures[f"{name}, {method}: RMSE"] = 1000 * errors["rmse"]
            figures[f"{name}, {method}: RMSE, % of range"] = 100 * errors["rmse_share_of_range"]
            figures[f"{name}, {method}: seconds"] = seconds
    print_figures(figures, options.json)
