"""The public DFT sets as training examples. The shipped model and the benchmarks share these splits."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

from dft.core.crystal import Crystal
from dft.core.files import write_atomically
from training.data.dataset import GraphDataset, hash_compositions_to_unit, split_dataset
from training.data.named_compounds import is_named
from training.graphs import Graphs, build_graphs
from training.graphs.building import build_valid_graphs

IDEAL_POSITIONS = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 1], [1, 1, 0], [0, 1, 1]]) / 2


def read_rows(path: Path) -> list[dict[str, Any]]:
    return pq.read_table(path).to_pylist()


def load_materials_project(data: Path, work: Path) -> dict[str, GraphDataset]:
    """`training`, `validation` and `test`, split by composition, and `perovskites`, which is in none of them.

    `perovskites` is the five-atom cubic perovskites of three compositions in ten. Their polymorphs and the
    compounds that the paper names are left out altogether.
    """
    cache = work / "materials_project.safetensors"
    if not cache.exists():
        with write_atomically(cache) as temporary:
            save_file(_read_materials_project(data), temporary)
    arrays = load_file(cache)
    labels = {name: arrays.pop(name) for name in ("e_form", "e_above_hull")}
    is_perovskite = arrays.pop("is_perovskite")
    examples = GraphDataset.of(Graphs(**arrays), labels)
    draws = hash_compositions_to_unit(examples.graphs, seed=1)
    held_out = is_perovskite & (draws < 0.3)
    parts = split_dataset(examples[~np.isin(draws, draws[held_out])], validation=0.02, test=0.05)
    return dict(zip(("training", "validation", "test"), parts, strict=True)) | {
        "perovskites": examples[held_out]
    }


def _read_materials_project(data: Path) -> dict[str, np.ndarray]:
    perovskites = read_rows(data / "perovskites" / "mp_abx3_5atom.parquet")
    cubic = {row["id"] for row in perovskites if row["is_cubic_perovskite"]}
    crystals, columns = [], []
    for row in read_rows(data / "reference" / "mp_structures_2023.parquet"):
        crystal = Crystal.from_row(row)
        if row["e_form_mp2020_ev_atom"] is None or row["suspect"] or is_named(crystal.composition):
            continue
        distance = np.nan if row["hull_incomplete"] else row["e_above_hull_mp2020_ev_atom"]
        crystals.append(crystal)
        columns.append((row["e_form_mp2020_ev_atom"], distance, row["id"] in cubic and len(crystal) == 5))
    graphs, refused = build_valid_graphs(crystals)
    e_form, e_above_hull, is_perovskite = np.delete(
        np.array(columns, np.float32), list(refused), axis=0
    ).T.copy()
    return graphs.get_arrays() | {
        "e_form": e_form,
        "e_above_hull": e_above_hull,
        "is_perovskite": is_perovskite > 0,
    }


def load_castelli(data: Path, *, relaxed: bool = False, merged: bool = True) -> GraphDataset:
    """The 18,928 cubic perovskites of Castelli et al., by default with the atoms on their ideal positions."""
    rows = read_rows(data / "perovskites" / "castelli_cubic_perovskites.parquet")
    crystals = [Crystal.from_row(row) for row in rows]
    if not relaxed:
        crystals = [Crystal(4 * np.eye(3), crystal.numbers, IDEAL_POSITIONS) for crystal in crystals]
    return GraphDataset.of(
        build_graphs(crystals, merged=merged), {"e_form": [row["e_form_matminer"] for row in rows]}
    )


def find_castelli_single_anions(data: Path) -> np.ndarray:
    """A mask of the oxides and nitrides among them; the rest are mixed perovskites."""
    rows = read_rows(data / "perovskites" / "castelli_cubic_perovskites.parquet")
    return np.array([row["X1"] == row["X2"] == row["X3"] for row in rows])


def load_wbm_sample(data: Path) -> GraphDataset:
    """Compounds made by substitution in the Materials Project's, and calculated with its settings."""
    return _read_formation_energies(data / "reference" / "wbm_sample.parquet")


def load_wbm_relaxed(data: Path) -> GraphDataset:
    """10,000 such compounds, for testing only: the shipped model learns none of their compositions."""
    return _read_formation_energies(data / "reference" / "wbm_relaxed.parquet")


def _read_formation_energies(path: Path) -> GraphDataset:
    rows = read_rows(path)
    graphs = build_graphs([Crystal.from_row(row) for row in rows])
    return GraphDataset.of(graphs, {"e_form": [row["e_form_mp2020_ev_atom"] for row in rows]})


def load_oqmd_perovskites(data: Path) -> GraphDataset:
    """OQMD's cubic ABX3 perovskites, less the one failed calculation."""
    rows = read_rows(data / "perovskites" / "oqmd_abx3_5atom.parquet")
    rows = [row for row in rows if row["is_cubic_perovskite"] and row["formation_energy_per_atom"] < 10]
    graphs = build_graphs([Crystal.from_row(row) for row in rows])
    return GraphDataset.of(graphs, {"e_form": [row["formation_energy_per_atom"] for row in rows]})
