"""Alloy structures with their energies: reading them, splitting them, and scoring a model on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dft.core.errors import InputError
from dft.io.tables import STRUCTURE_COLUMNS, read_table
from training.alloys.binary import SMALL_CELL, format_alloy_name
from training.alloys.lattice_mapping import map_structures
from training.alloys.lattices import Structure, get_elements
from training.alloys.model import AlloyModel
from training.alloys.vegard import scale_to_vegard_volume
from training.graphs.building import InvalidCrystalError
from training.sources import PROVENANCE_COLUMNS, StructureDataset, parse_table

UNKNOWN_SCALE = "unknown"


class AlloyDataset(StructureDataset[Structure]):
    """Structures of binary alloys with one label, their energy.

    Args:
        structures: n crystals or orderings.
        energies: Total or formation energies (n,), in eV/atom.
        scale: The name of the energy scale.
        model_labelled: Whether the energies come from a potential.
    """

    def __init__(
        self,
        structures: Sequence[Structure],
        energies: np.ndarray,
        scale: str = UNKNOWN_SCALE,
        model_labelled: bool = False,
    ) -> None:
        super().__init__(structures, {"energy": energies}, scale, model_labelled)

    @property
    def energies(self) -> np.ndarray:
        return self.labels["energy"]

    def take(self, rows: Sequence[int] | np.ndarray) -> AlloyDataset:
        """Return the subset at the indices `rows`."""
        rows = np.asarray(rows, dtype=int)
        structures = [self.structures[row] for row in rows]
        return AlloyDataset(structures, self.energies[rows], self.scale, self.model_labelled)

    def split(self, train: int | float, seed: int = 0) -> tuple[AlloyDataset, AlloyDataset]:
        """Split each alloy's structures at random into a training set and a test set.

        Args:
            train: The training size per alloy: an `int` is a count, and a `float` a fraction. Pure elements
                and cells of one or two atoms are always in the training set, and count towards its size.
            seed: The seed of the split.
        """
        keys = [get_elements(structure) for structure in self.structures]
        rows_by_pair = defaultdict(list)
        for row, key in enumerate(keys):
            if len(key) == 2:
                rows_by_pair[key].append(row)
        pure = {
            (key, round(energy, 9)) for key, energy in zip(keys, self.energies, strict=True) if len(key) == 1
        }
        held_out: list[int] = []
        for pair, rows in rows_by_pair.items():
            size = len(rows) + sum(key[0] in pair for key, _ in pure)
            test_size = size - (train if isinstance(train, int) else round(train * size))
            larger = [row for row in rows if len(self.structures[row]) > SMALL_CELL]
            held_out += np.random.default_rng(seed).permutation(larger)[: max(test_size, 0)].tolist()
        return self.take(np.setdiff1d(np.arange(len(self)), held_out)), self.take(sorted(held_out))

    def fit(self, method: str, **options: Any) -> AlloyModel:
        """Fit a model to this dataset. `method`, `options` and the errors are those of `AlloyModel.fit`."""
        labels: dict[str, Any] = {"scale": self.scale, "model_labelled": self.model_labelled}
        return AlloyModel.fit(method, self.structures, self.energies, **labels | options)


def read_alloy_table(
    path: Path | str,
    column: str | None = None,
    *,
    vegard: bool = False,
    volumes: Mapping[str, float] | None = None,
    lattice_only: bool = False,
) -> AlloyDataset:
    """Read alloy structures and their energies from a table.

    Args:
        path: A CSV or Parquet file with the columns `lattice` (Å), `numbers` and `frac_coords`.
        column: The column of energies, in eV/atom. Default: `energy`, else `e_form`.
        vegard: Scale each cell to Vegard's law.
        volumes: Elemental volumes for `vegard`, in Å³/atom. Default: the measured ones.
        lattice_only: Reject structures that are not on an ideal fcc, bcc or hcp lattice.

    Raises:
        InputError: A column is missing, a row is invalid, or the rows are on different energy scales.
    """
    names = [column] if column else ["energy", "e_form"]
    table = read_table(path, STRUCTURE_COLUMNS, dict.fromkeys(names, float) | PROVENANCE_COLUMNS)
    column = next((name for name in names if name in table.column_names), None)
    if column is None:
        raise InputError(f"{path}: no column {' or '.join(names)}: name the energies' column with --column")
    dataset = parse_table(table, Path(path), [column], default_scale=UNKNOWN_SCALE)
    energies = np.array(dataset.labels[column], dtype=float)
    if np.isnan(energies).any():
        raise InputError(f"{path}: row {table['row'][int(np.isnan(energies).argmax())]}: no {column}")
    try:
        scaled = scale_to_vegard_volume(dataset.structures, volumes) if vegard else dataset.structures
        structures = map_structures(scaled, lattice_only=lattice_only)
    except InvalidCrystalError as error:
        raise dataset.locate_error(error) from None
    return AlloyDataset(structures, energies, dataset.scale, dataset.model_labelled)


def compute_error_metrics(
    predicted: np.ndarray, true: np.ndarray, energy_range: float
) -> dict[str, float | None]:
    rmse = float(np.sqrt(np.mean((predicted - true) ** 2))) if len(true) else None
    return {
        "mae": float(np.abs(predicted - true).mean()) if len(true) else None,
        "rmse": rmse,
        "rmse_share_of_range": rmse / energy_range if rmse is not None and energy_range else None,
    }


def score(model: AlloyModel, train: AlloyDataset, test: AlloyDataset) -> list[dict[str, Any]]:
    """Compute a model's test errors.

    Args:
        model: The fitted model.
        train: Its training set, which only contributes to the energy range.
        test: The structures to predict.

    Returns:
        One row per alloy: `alloy`, `method`, `test` (the count), `mae` and `rmse` in eV/atom, and
        `rmse_share_of_range`, relative to the range of all its formation energies as in the paper.
    """
    structures = [*train.structures, *test.structures]
    e_form = model.compute_formation_energies(structures, np.concatenate([train.energies, test.energies]))
    predicted = model.predict(test.structures).e_form
    keys = [set(get_elements(structure)) for structure in structures]
    rows = []
    for pair in model.metadata.pairs:
        if set(pair) not in keys:
            continue
        in_alloy = np.array([key <= set(pair) for key in keys])
        in_test = in_alloy[len(train) :]
        metrics = compute_error_metrics(
            predicted[in_test], e_form[len(train) :][in_test], float(np.ptp(e_form[in_alloy]))
        )
        rows.append(
            {"alloy": format_alloy_name(pair), "method": model.metadata.method, "test": int(in_test.sum())}
            | metrics
        )
    return rows
