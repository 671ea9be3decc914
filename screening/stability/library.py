"""Common binary, ternary and quaternary prototypes, with the elements that known phases have on their sites.

`recipes/prototype_library.py` derives them from the Materials Project (CC BY 4.0; Jain et al., APL Mater. 1,
011002, 2013).
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS

if TYPE_CHECKING:
    from training.graphs import Graphs

SHIPPED_LIBRARY = Path(__file__).parent / "data" / "prototypes.parquet"
MAX_SITES = 4
_SIMILAR_FRACTION = 0.6  # of a site's statistics, which goes to the elements that replace those seen on it
_BACKGROUND_COUNT = 1.0  # phases with random elements, added to each prototype's


@dataclass(frozen=True, eq=False)
class Candidates:
    """Decorations of a library's prototypes."""

    prototypes: np.ndarray  # (n,) indices
    numbers: np.ndarray  # (n, MAX_SITES) atomic numbers, padded with zeros

    def __len__(self) -> int:
        return len(self.prototypes)

    def __getitem__(self, rows: np.ndarray) -> Candidates:
        return Candidates(self.prototypes[rows], self.numbers[rows])

    @classmethod
    def join(cls, parts: Sequence[Candidates]) -> Candidates:
        return cls(np.concatenate([p.prototypes for p in parts]), np.vstack([p.numbers for p in parts]))


class PrototypeLibrary:
    """A table with one row a prototype.

    Its columns are a cell whose `numbers` are site labels; `site_permutations`, those that leave the
    structure unchanged; `element_counts` (sites × elements) of known phases; and `log_volume_offset`. The
    logarithm of a volume in Å³/atom is estimated as that offset plus the mean over the atoms of the
    metadata's `log_volumes`.
    """

    def __init__(self, table: pa.Table) -> None:
        rows = table.to_pylist()
        self.cells = [Crystal.from_row(row) for row in rows]
        self.amounts = np.array([np.bincount(cell.numbers, minlength=MAX_SITES) for cell in self.cells])
        self._site_permutations = [row["site_permutations"] for row in rows]
        self._counts = np.array([row["element_counts"] for row in rows], float).reshape(
            len(rows), MAX_SITES, -1
        )
        self._element_volumes = np.array(json.loads(table.schema.metadata[b"log_volumes"]))
        self._volume_offsets = np.array([row["log_volume_offset"] for row in rows])

    def list_candidates(self, numbers: Sequence[int]) -> Candidates:
        """All inequivalent decorations that have each of these elements on one site."""
        prototypes, orders = self._decorations.get(
            len(numbers), (np.zeros(0, int), np.zeros((0, MAX_SITES), int))
        )
        return Candidates(prototypes, np.append(numbers, 0)[orders])

    def compute_log_priors(self, candidates: Candidates) -> np.ndarray:
        """The logarithm, up to a constant, of how many known phases resemble each candidate."""
        odds = self._log_odds[candidates.prototypes[:, None], np.arange(MAX_SITES), candidates.numbers]
        phase_counts = self._counts[candidates.prototypes, 0].sum(axis=1)
        return np.log(phase_counts) + (odds * (candidates.numbers > 0)).sum(axis=1)

    def build_crystals(self, candidates: Candidates) -> list[Crystal]:
        """The candidates' cells, at their estimated volumes."""
        amounts = self.amounts[candidates.prototypes]
        log_volumes = np.average(self._element_volumes[candidates.numbers], axis=1, weights=amounts)
        volumes = np.exp(log_volumes + self._volume_offsets[candidates.prototypes])
        cells = (self.cells[index] for index in candidates.prototypes.tolist())
        return [
            Crystal(
                cell.lattice * np.cbrt(volume / cell.volume_per_atom), numbers[cell.numbers], cell.frac_coords
            )
            for cell, numbers, volume in zip(cells, candidates.numbers, volumes, strict=True)
        ]

    def build_graphs(self, candidates: Candidates) -> Graphs:
        """The candidates' graphs, for the network."""
        graphs = self._site_graphs.take(candidates.prototypes)
        return replace(graphs, numbers=candidates.numbers[graphs.owners, graphs.numbers])

    @cached_property
    def _site_graphs(self) -> Graphs:
        from training.graphs import build_graphs

        return build_graphs(self.cells)

    @cached_property
    def _decorations(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By site count: prototypes, and for each site the index of its element, or −1 as padding."""
        decorations: dict[int, list[tuple[int, ...]]] = {}
        for index, symmetries in enumerate(self._site_permutations):
            site_count = len(symmetries[0])
            for order in permutations(range(site_count)):
                if order == min(tuple(order[site] for site in symmetry) for symmetry in symmetries):
                    decorations.setdefault(site_count, []).append(
                        (index, *order, *[-1] * (MAX_SITES - site_count))
                    )
        return {count: (np.array(rows)[:, 0], np.array(rows)[:, 1:]) for count, rows in decorations.items()}

    @cached_property
    def _log_odds(self) -> np.ndarray:
        """(prototypes, sites, elements): an element's probability on a site over that on any site."""
        sites = self._counts.reshape(-1, len(SYMBOLS))
        background = (sites.sum(axis=0) + 1) / (sites.sum() + len(SYMBOLS))
        totals = self._counts.sum(axis=2, keepdims=True)
        shared_sites = sites.T @ (sites / totals.reshape(-1, 1).clip(min=1)) + 1e-3
        replacements = shared_sites / shared_sites.sum(axis=1, keepdims=True)
        smoothed = (1 - _SIMILAR_FRACTION) * self._counts + _SIMILAR_FRACTION * self._counts @ replacements
        return np.log((smoothed / background + _BACKGROUND_COUNT) / (totals + _BACKGROUND_COUNT))


@cache
def load_shipped_library() -> PrototypeLibrary:
    return PrototypeLibrary(pq.read_table(SHIPPED_LIBRARY))
