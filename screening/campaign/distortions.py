"""Tilts and cis orderings, for the best finds and for the compounds that they could make finds."""

from collections.abc import Callable
from math import ceil

import numpy as np
import pyarrow as pa

from dft.core.progress import console
from dft.hull import Hull
from dft.store.documents import CandidateDocument
from screening.campaign.acquisition import find_excluded_compounds
from screening.campaign.added_phases import AddedPhases
from screening.campaign.campaign import Campaign
from screening.campaign.checks import MIN_ENERGY_GAIN, join_checks, list_finds, queue_distorted_cell
from screening.campaign.relaxed_pool import RelaxationCache
from screening.stability.compounds import DISTORTIONS
from screening.stability.distortions import find_lowest_tilts

MAX_TILT_GAIN = 1.5  # eV/atom; the most that a find of benchmarks/distortion_gains.py needed
_PREDICTION_MARGIN = 0.1  # eV/atom, for the network's error
_RELAXATIONS_PER_TRIAL = 10  # five-atom cells, which cost a two-hundredth of a compound's distortions
_DFT_BUDGET_FRACTION = 0.25  # of the last round's budget, for distorted cells besides the best finds'
_BEST_FINDS = "distortions of the best finds"


class DistortionSearch:
    """The stage after the last round.

    Args:
        campaign: The campaign.
        added: Its competitors and its record of checks.
        cache: The potential's five-atom cells.
        predict_distances: Returns the `index` and predicted `e_above_hull` of the compounds under a cutoff.
        describe_compounds: Returns candidates' documents for indices that no round has chosen.
    """

    def __init__(
        self,
        campaign: Campaign,
        added: AddedPhases,
        cache: RelaxationCache,
        predict_distances: Callable[[float], pa.Table],
        describe_compounds: Callable[[list[int]], list[CandidateDocument]],
    ) -> None:
        self.campaign, self.added, self.cache = campaign, added, cache
        self.context, self.settings = added.context, added.context.settings
        self._predict_distances, self._describe_compounds = predict_distances, describe_compounds
        self._results = {r["index"]: r for r in campaign.results if not r.get("distortion")}
        # Version 0.2.0 recorded only the gains.
        legacy = (i for i, r in self._results.items() if "distortion_gains" in r and "energy_gain" not in r)
        added.record_subjects(_BEST_FINDS, legacy)

    def queue_distortions(self) -> None:
        """Relax each pattern with the potential, and queue the lowest with the campaign's calculator."""
        tried_best, tried = (set(map(int, self.added.get_subjects(k))) for k in (_BEST_FINDS, DISTORTIONS))
        finds = [find["index"] for find in list_finds(self._results.values(), self.settings.threshold)]
        best = [i for i in finds if i not in tried_best][
            : max(self.settings.distortions - len(tried_best), 0)
        ]
        others = self._select_promising(
            self.settings.distortion_limit - len(tried), {*best, *tried_best, *tried}
        )
        if indices := [index for index in best if index not in tried] + others:
            console.print(f"Tilts and orderings of {len(indices):,} compounds")
            self._try_distortions(np.array(indices), set(best))
        self.added.record_subjects(_BEST_FINDS, best)
        self.added.record_subjects(DISTORTIONS, others)

    def _select_promising(self, count: int, excluded: set[int]) -> list[int]:
        if count <= 0:
            return []
        indices = np.setdiff1d(np.append(self._list_uncalculated(), list(self._results)), list(excluded))
        indices = indices.astype(np.int64)
        return indices[self._rank_distances(self._measure_cells(indices), 0)[:count]].tolist()

    def _list_uncalculated(self) -> np.ndarray:
        """The network shortlists them, unless the space is small enough to relax."""
        context, size = self.context, _RELAXATIONS_PER_TRIAL * self.settings.distortion_limit
        if context.potential_hull is None:
            return np.zeros(0, np.int64)
        if context.space.size <= size:
            indices = np.arange(context.space.size)
            return indices[~find_excluded_compounds(context, indices)]
        threshold = self.settings.threshold
        for gain in (0, MAX_TILT_GAIN / 6, MAX_TILT_GAIN / 2, MAX_TILT_GAIN):
            table = self._predict_distances(threshold + gain + _PREDICTION_MARGIN)
            table = table.filter(~find_excluded_compounds(context, table["index"].to_numpy()))
            if ((distances := table["e_above_hull"].to_numpy()) > threshold).sum() >= size:
                break  # a wider screen is slow, and would add only less promising compounds
        return table["index"].to_numpy()[self._rank_distances(distances, _PREDICTION_MARGIN)[:size]]

    def _rank_distances(self, distances: np.ndarray, margin: float) -> np.ndarray:
        """The rows within reach: first those that need the smallest gain, and then the finds."""
        order = np.lexsort((distances, distances <= self.settings.threshold))
        return order[distances[order] <= self.settings.threshold + MAX_TILT_GAIN + margin]

    def _measure_cells(self, indices: np.ndarray) -> np.ndarray:
        """The five-atom cells' hull distances: the results', or else the potential's. NaN without either."""
        distances, space = np.full(len(indices), np.nan), self.context.space
        is_result = np.isin(indices, list(self._results))
        distances[is_result] = [self._results[index]["e_above_hull"] for index in indices[is_result].tolist()]
        if len(others := indices[~is_result]):
            e_form = self.cache.relax_indices(others)["e_form"].to_numpy()
            distances[~is_result] = e_form - self._get_hull().energy(space.numbers(others), space.amounts)
        return distances

    def _get_hull(self) -> Hull:
        hull = self.campaign.hull if self.context.shares_scale else self.context.potential_hull
        assert hull is not None
        return self.added.extend_hull(hull)

    def _try_distortions(self, indices: np.ndarray, best: set[int]) -> None:
        campaign, threshold = self.campaign, self.settings.threshold
        ideal = self.cache.relax_indices(indices).drop_columns("index")
        options = self.added.options | {"directory": self.cache.shard_directory}
        lowest = find_lowest_tilts(ideal, self.context.potential, **options)
        gains = lowest["energy_gain"].to_numpy()
        self.added.add_end_members(indices[self._measure_cells(indices) - gains <= threshold])
        distances = self._measure_cells(indices)
        rows, queued = lowest.to_pylist(), self._select_for_calculation(indices, distances, gains, best)

        parents = {c["index"]: c for c in campaign.list_candidates() if not c.get("distortion")}
        new = [index for index in indices[queued].tolist() if index not in parents]
        last_round = max((candidate["round"] for candidate in parents.values()), default=0)
        shared: CandidateDocument = {"campaign": campaign.name, "round": last_round}
        parents |= {candidate["index"]: candidate | shared for candidate in self._describe_compounds(new)}
        changed = []
        for position, (index, row) in enumerate(zip(indices.tolist(), rows, strict=True)):
            if index not in parents or row["e_form"] is None:
                continue
            parent = parents[index] | {
                "checks": join_checks(parents[index], DISTORTIONS),
                "energy_gain": row["energy_gain"],
                "distortion_gains": dict(row["distortion_gains"]),
            }
            if position in queued:
                result = self._results.get(index)
                e_form = result["e_form"] if result else row["e_form"] + row["energy_gain"]
                queue_distorted_cell(campaign, parent, row, float(distances[position]), e_form)
            changed += [parent] * ("_id" in parent)
        campaign.save_candidates(changed)

    def _select_for_calculation(
        self, indices: np.ndarray, distances: np.ndarray, gains: np.ndarray, best: set[int]
    ) -> list[int]:
        """The rows whose distorted cell is a find, and either much lower or the compound's only find."""
        threshold, is_best = self.settings.threshold, np.isin(indices, list(best))
        is_useful = (distances - gains <= threshold) & ((gains >= MIN_ENERGY_GAIN) | (distances > threshold))
        order = np.lexsort((distances - gains, distances <= threshold))
        others = order[(is_useful & ~is_best)[order]]
        if self.context.calculator.is_dft:
            others = others[: ceil(_DFT_BUDGET_FRACTION * self.settings.get_budget(self.settings.rounds))]
        return [*np.flatnonzero(is_useful & is_best).tolist(), *others.tolist()]
