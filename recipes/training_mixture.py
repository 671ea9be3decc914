"""The shipped model's training set: what is left out, and how often an epoch shows the rest."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from dft.hull import Hull, load_reference
from recipes.perovskite_examples import SPACE, PerovskiteLabels, load_perovskite_labels
from recipes.pretraining import weight_by_cost
from recipes.public_data import load_materials_project
from recipes.splits import TRAINING, hash_compositions, split_systems, tabulate_formulas, tabulate_graphs
from training.data.dataset import GraphDataset
from training.data.named_compounds import NAMED

# eV/atom. Further under the hull, a cell has collapsed in the potential or the reference lacks a phase.
MIN_HULL_DISTANCE = -0.35
MAX_EDGES = 1000  # the 7% of the Materials Project's graphs that are larger hold half of all its edges
# How often an epoch shows a compound, by its hull distance: only near the hull does a screen need precision.
DISTANCES, SAMPLE_WEIGHTS = (0.1, 0.25, 0.35, 0.6), (4, 2.5, 0.8, 0.3)
MATERIALS_WEIGHT = 0.6


@dataclass(frozen=True)
class Sources:
    data: Path  # the data sets
    labels: Path  # the labels that the recipe computes
    hull: Hull
    materials: GraphDataset  # the Materials Project's structures that may be trained on
    excluded: np.ndarray  # hashes of the compositions that only tests may see

    def load_perovskites(self) -> PerovskiteLabels:
        return load_perovskite_labels(self.data, self.hull, self.labels)


def load_sources(data: Path, work: Path, labels: Path) -> Sources:
    parts = load_materials_project(data, work)
    wbm = pq.read_table(data / "reference" / "wbm_relaxed.parquet", columns=["formula"])["formula"]
    tests = [tabulate_graphs(parts[name].graphs) for name in ("test", "perovskites")]
    tests.append(tabulate_formulas([*NAMED, *wbm.to_pylist()]))
    excluded = np.concatenate([hash_compositions(*table) for table in tests])

    numbers, amounts = tabulate_graphs(parts["training"].graphs)
    is_usable = ~np.isin(hash_compositions(numbers, amounts), excluded)
    is_usable &= (np.count_nonzero(numbers, axis=1) != len(SPACE.sites)) | (
        split_systems(numbers) == TRAINING
    )
    materials = parts["training"][is_usable & (parts["training"].graphs.edge_counts <= MAX_EDGES)]
    return Sources(
        data, labels, load_reference(data / "reference" / "mp_hull.parquet").hull, materials, excluded
    )


def build_mixture(sources: Sources, seed: int) -> GraphDataset:
    """ABC2D cells at the starting ratios and at their relaxed one, and the Materials Project's structures."""
    labels = sources.load_perovskites()
    is_excluded = np.isin(hash_compositions(labels.numbers, SPACE.amounts), sources.excluded)
    is_usable = (split_systems(labels.numbers) == TRAINING) & (labels.e_above_hull > MIN_HULL_DISTANCE)
    labels = labels[is_usable & ~is_excluded]
    # A pick is weighted as what the model took it for.
    distances = np.where(labels.is_picked, 0, labels.e_above_hull)
    weights = np.interp(distances, DISTANCES, SAMPLE_WEIGHTS)

    # Far from the hull, one of the starting ratios is enough.
    variants = np.arange(len(SPACE.variants))
    drawn = np.random.default_rng(seed).choice(variants, (len(labels), 1))
    is_shown = (distances < DISTANCES[2])[:, None] | (drawn == variants)
    rows, shown_variants = np.nonzero(is_shown)
    unrelaxed = labels[rows].build_unrelaxed_examples(shown_variants)
    is_cubic = labels.numbers[:, 2] == labels.numbers[:, 3]  # relaxed, these are the ABX3 prototype
    is_relaxed = is_cubic | (distances < DISTANCES[1])
    relaxed = labels[is_relaxed].build_relaxed_examples()
    return GraphDataset.join(
        [
            unrelaxed.scale_weights((weights / is_shown.sum(axis=1))[rows]),
            relaxed.scale_weights((weights * np.where(is_cubic, 0.6, 0.15))[is_relaxed]),
            weight_by_cost(sources.materials).scale_weights(MATERIALS_WEIGHT),
        ]
    )
