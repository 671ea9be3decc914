"""Before DFT: relax the candidate pool with the potential, and rank it by the corrected distances."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.core.files import write_atomically
from dft.hull import Hull
from dft.io.tables import STRUCTURE_COLUMNS
from dft.store.documents import ResultDocument
from screening.campaign.acquisition import CandidatePool
from screening.campaign.context import CampaignContext
from screening.campaign.residuals import predict_residuals
from screening.campaign.selection import compute_find_probability
from screening.engine.relax import relax_decorations

SAME_MINIMUM_ENERGY = 1e-3  # eV/atom; relaxations that converge to one minimum differ by less


class RelaxationCache:
    """The potential's relaxations of a space's compounds: one Parquet file for each call that added some.

    Args:
        context: The campaign's space and potential.
        directory: The parent of a directory for each potential.
        **options: For `relax_candidates`.
    """

    def __init__(self, context: CampaignContext, directory: Path, **options: Any) -> None:
        self.context, self.options = context, options
        elemental = context.potential.elemental | context.elemental
        key = repr((context.space.digest, context.potential.identity(), elemental))
        self.directory = directory / hashlib.sha256(key.encode()).hexdigest()[:16]
        self.shard_directory = self.directory / "shards"
        self.relaxed_count = 0  # by this object
        self._tables: list[pa.Table] = []
        for path in sorted(self.directory.glob("*.parquet")):
            try:
                self._tables.append(pq.read_table(path, page_checksum_verification=True))
            except OSError, pa.ArrowInvalid:  # corrupt, so its compounds are relaxed again
                path.unlink()

    def relax_indices(self, indices: np.ndarray) -> pa.Table:
        """The rows of `relax_candidates` for `indices`. Only those that are not cached are relaxed."""
        cached = [table["index"].to_numpy() for table in self._tables]
        missing = np.setdiff1d(indices, np.concatenate([indices[:0], *cached]))
        if len(missing) or not self._tables:
            context, space = self.context, self.context.space
            options = self.options | {"directory": self.shard_directory, "elemental": context.elemental}
            table = relax_decorations(space.prototype, space.numbers(missing), context.potential, **options)
            table = table.add_column(0, "index", [missing])
            name = hashlib.sha256(missing.tobytes()).hexdigest()[:16]
            with write_atomically(self.directory / f"{name}.parquet") as temporary:
                pq.write_table(table, temporary, write_page_checksum=True)
            shutil.rmtree(self.shard_directory, ignore_errors=True)
            self._tables.append(table)
            self.relaxed_count += len(missing)
        table = pa.concat_tables(self._tables, promote_options="permissive")
        stored = table["index"].to_numpy()
        order = np.argsort(stored)
        return table.take(order[np.searchsorted(stored, indices, sorter=order)])


def rank_by_relaxation(
    context: CampaignContext,
    pool: CandidatePool,
    cache: RelaxationCache,
    results: Sequence[ResultDocument],
    hull: Hull,
) -> CandidatePool:
    """Rank `pool` by the potential's hull distances, corrected by their differences from `results`.

    A compound without a reliable energy from the potential keeps the network's prediction and σ. Left out
    are those beyond `drop_above`, and those that relax to the same minimum as an earlier or better one.

    Args:
        context: The campaign's settings.
        pool: The compounds under the cutoff.
        cache: The potential's relaxations.
        results: The DFT results so far.
        hull: The competing phases on the potential's scale.

    Returns:
        The pool, whose table has the further columns `corrected`, `corrected_sigma` and `potential_…`.
    """
    space, settings, seen_count = context.space, context.settings, len(pool.seen)
    indices = np.append(pool.seen, pool.table["index"].to_numpy())  # `pool.seen` is sorted
    relaxed, sites = cache.relax_indices(indices), space.numbers(indices)
    e_form, hull_energies = relaxed["e_form"].to_numpy(), hull.energy(sites, space.amounts)
    distances = e_form - hull_energies
    is_reliable = np.isfinite(distances)

    results = sorted((r for r in results if not r.get("distortion")), key=lambda result: result["round"])
    known = np.searchsorted(pool.seen, [result["index"] for result in results])
    if context.shares_scale:  # the hull has moved since, and holds the stable results themselves
        residuals = np.array([result["e_form"] for result in results], float) - e_form[known]
    else:
        residuals = np.array([result["e_above_hull"] for result in results], float) - distances[known]
    known, residuals = known[is_reliable[known]], residuals[is_reliable[known]]
    rows = np.flatnonzero(is_reliable[seen_count:])
    queries = seen_count + rows
    corrected, sigma = (pool.table[name].to_numpy().astype(float) for name in ("e_above_hull", "sigma"))
    corrections, sigma[rows] = predict_residuals(
        context.model.regressor.element_vectors.numpy(),
        (sites[known], distances[known]),
        residuals,
        (sites[queries], distances[queries]),
    )
    corrected[rows] = distances[queries] + corrections

    compositions = np.sort(np.repeat(sites, space.amounts, axis=1), axis=1)
    is_excluded = find_duplicate_minima(relaxed, compositions)[seen_count:]
    if context.calculator.is_dft and settings.drop_above is not None:
        is_excluded |= distances[seen_count:] > settings.drop_above
    table = pool.table.append_column("corrected", [corrected]).append_column("corrected_sigma", [sigma])
    table = table.append_column(
        "potential_e_above_hull", [pa.array(distances[seen_count:], from_pandas=True)]
    )
    for name in ("e_form", "space_group", *STRUCTURE_COLUMNS):
        table = table.append_column(f"potential_{name}", relaxed[name][seen_count:])
    order = np.argsort(corrected, kind="stable")
    order = order[~is_excluded[order]]
    probabilities = compute_find_probability(corrected[order], sigma[order], settings.threshold)
    return CandidatePool(table.take(order), probabilities, pool.seen)


def find_duplicate_minima(relaxed: pa.Table, compositions: np.ndarray) -> np.ndarray:
    """Mark the rows whose relaxed cell is the same structure as that of an earlier row.

    Args:
        relaxed: n rows of `relax_candidates`.
        compositions: (n, atoms) sorted atomic numbers.

    Returns:
        (n,) booleans. A row without an energy is never a duplicate.
    """
    e_form = relaxed["e_form"].to_numpy()
    keys = np.column_stack([compositions, relaxed["space_group"].fill_null(0).to_numpy()])
    order = np.lexsort([e_form, *keys.T])
    is_close = (np.diff(keys[order], axis=0) == 0).all(axis=1) & (
        np.diff(e_form[order]) < SAME_MINIMUM_ENERGY
    )
    # The runs of consecutive close rows. They are rare, and only their cells are compared.
    edges = np.flatnonzero(np.diff(is_close, prepend=False, append=False))
    is_duplicate = np.zeros(len(relaxed), bool)
    for first, last in edges.reshape(-1, 2):
        rows = np.sort(order[first : last + 1])
        cells = [Crystal.from_row(row).to_pymatgen() for row in relaxed.take(rows).to_pylist()]
        for position in range(1, len(rows)):
            is_duplicate[rows[position]] = any(
                cells[position].matches(earlier, ltol=0.03, stol=0.05, angle_tol=2)
                for earlier in cells[:position]
            )
    return is_duplicate
