"""ABC2D cells relaxed with Nequix-OAM: training examples, and the standard that scores a screen."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from ase.data import covalent_radii

from dft.core.elements import SYMBOLS
from dft.hull import Hull
from recipes.labelling import Labeller
from screening.spaces import SpaceSettings, build_space
from training.data.dataset import GraphDataset
from training.data.variants import compute_variant_penalties
from training.graphs import Graphs, build_graphs, build_site_graph

SPACE = build_space(SpaceSettings())
SITE_GRAPHS = [build_site_graph(cell) for cell in SPACE.cells]
LABEL_DIRECTORY = Path(__file__).with_name("labels")
_COLUMNS = [*SPACE.sites, "a", "c", "e_form"]
_RATIO_STEP = 0.01  # of ln(c/a): relaxed cells this similar share a graph


@dataclass(frozen=True)
class PerovskiteLabels:
    """Model-labelled. Energies are eV/atom, and NaN where the relaxation failed."""

    numbers: np.ndarray  # (compounds, sites)
    e_form: np.ndarray
    hull_energy: np.ndarray
    c_over_a: np.ndarray
    is_random: np.ndarray  # drawn uniformly, so an unbiased sample
    is_picked: np.ndarray  # by the recipe, as one that a model was optimistic about

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray) -> PerovskiteLabels:
        return PerovskiteLabels(*(column[rows] for column in vars(self).values()))

    @property
    def e_above_hull(self) -> np.ndarray:
        return self.e_form - self.hull_energy

    def build_unrelaxed_examples(self, variants: np.ndarray) -> GraphDataset:
        """Each compound at the starting c/a with the index `variants` (compounds,)."""
        graphs = Graphs.join(SITE_GRAPHS).take(variants)
        penalties = compute_variant_penalties(self.c_over_a, SPACE.variants)[np.arange(len(self)), variants]
        return self._build_examples(graphs, self.e_form + penalties)

    def build_relaxed_examples(self) -> GraphDataset:
        """Each compound at its own c/a."""
        steps, shapes = np.unique(np.round(np.log(self.c_over_a) / _RATIO_STEP), return_inverse=True)
        cells = [SPACE.prototype.cell(np.exp(_RATIO_STEP * step)) for step in steps]
        return self._build_examples(build_graphs(cells).take(shapes), self.e_form)

    def _build_examples(self, graphs: Graphs, e_form: np.ndarray) -> GraphDataset:
        graphs.numbers[:] = self.numbers[graphs.owners, graphs.numbers]
        return GraphDataset.of(graphs, {"e_form": e_form, "e_above_hull": e_form - self.hull_energy})


def load_perovskite_labels(data: Path, hull: Hull, directory: Path = LABEL_DIRECTORY) -> PerovskiteLabels:
    """The table in `data`, followed by the models' own picks in `directory`."""
    first = pq.read_table(data / "potential_labels" / "abc2d.parquet", columns=[*_COLUMNS, "selection"])
    picks = [
        pq.read_table(path, columns=_COLUMNS) for path in sorted(directory.glob("perovskites-*.parquet"))
    ]
    table = pa.concat_tables([first, *picks], promote_options="permissive")
    sites = [pc.index_in(table[site], pa.array(SYMBOLS)).to_numpy() for site in SPACE.sites]
    numbers = np.stack(sites, axis=1).astype(np.int64)
    a, c, e_form = (table[name].to_numpy() for name in ("a", "c", "e_form"))
    is_random = pc.equal(table["selection"], "random").fill_null(False).to_numpy()
    return PerovskiteLabels(
        numbers,
        e_form,
        hull.energy(numbers, SPACE.amounts),
        c / a,
        is_random,
        np.arange(len(table)) >= len(first),
    )


def label_perovskites(labeller: Labeller, numbers: np.ndarray) -> pa.Table:
    """Relax a and c of each row of atomic numbers, from c/a = 1."""
    a, b, c, d = covalent_radii[numbers].T
    anion = (2 * c + d) / 3
    lengths = (2 * (b + anion) + 2**0.5 * (a + anion)) / 2  # between a tight octahedron and a tight cage
    cell = SPACE.prototype.cell(1.0)
    volumes = np.maximum(lengths**3 / len(cell), 6)
    e_form, relaxed = labeller.label_decorations(cell, numbers, volumes)
    values = np.stack([relaxed[:, 0].round(2), relaxed[:, 2].round(2), e_form.round(3)]).astype(np.float32)
    return pa.table([*np.array(SYMBOLS)[numbers.T], *values], names=_COLUMNS)
