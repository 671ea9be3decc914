"""The references of a store's campaigns, and how imported entries change the campaigns' results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.core.progress import console
from dft.entries.stored import add_entries_to_hull

if TYPE_CHECKING:
    from dft.hull import Reference
    from dft.store import Store

MIN_CHANGE = 1e-6  # eV/atom


@dataclass(frozen=True)
class ResultChange:
    """The effect of adding or removing imported entries on one campaign."""

    campaign: str
    result_count: int
    changed_count: int  # results whose hull distance changes
    max_change: float  # eV/atom, absolute
    finds_before: int  # compounds within the campaign's threshold
    finds_after: int


def load_campaign_references(store: Store, fallback: Reference | None = None) -> dict[str, Reference]:
    """Load the reference that each campaign last ran with.

    Args:
        store: The database.
        fallback: Used for a campaign whose own reference cannot be read. Without it, a warning is printed.

    Returns:
        References by campaign name. Alloy searches and replays of hull distances have none.
    """
    from dft.hull import load_reference

    references, by_path = {}, {}
    for campaign in store.campaigns.find_campaigns():
        if not campaign.get("identity", {}).get("reference's scale"):
            continue
        name, path = campaign["_id"], campaign["settings"].get("reference")
        try:
            if path not in by_path:
                by_path[path] = load_reference(path)
            references[name] = by_path[path]
        except InputError as error:
            if fallback:
                references[name] = fallback
            else:
                console.print(
                    f"Warning: cannot compare with the reference of {name} ({error}); use --reference"
                )
    return references


class ResultComparison:
    """The hull distances of the campaigns' results with the entries that are stored at construction.

    Args:
        store: The database.
        references: From `load_campaign_references`.
    """

    def __init__(self, store: Store, references: dict[str, Reference]) -> None:
        self._store = store
        self._references = references
        self._results = {
            name: results
            for name, reference in references.items()
            if (results := store.results.find_on_scale(reference.hull.scale, model_labelled=True))
            and (results := [row for row in results if row["campaign"] == name and row["e_form"] is not None])
        }
        self._before = {name: self._compute_distances(name, self._read_stored) for name in self._results}

    def compare_results(
        self, read_entries: Callable[[str], Iterable[Entry]] | None = None
    ) -> list[ResultChange]:
        """Compare with the entries that are stored now, or with those that `read_entries(scale)` gives."""
        changes = []
        for name, before in self._before.items():
            after = self._compute_distances(name, read_entries or self._read_stored)
            differences = np.nan_to_num(np.abs(after - before))
            threshold = self._store.campaigns.find_campaigns(name)[0]["settings"].get("threshold", 0)
            indices = np.array([row.get("index", row["_id"]) for row in self._results[name]])
            finds = (len(set(indices[distances <= threshold])) for distances in (before, after))
            changed_count = int((differences > MIN_CHANGE).sum())
            changes.append(ResultChange(name, len(before), changed_count, float(differences.max()), *finds))
        return changes

    def _read_stored(self, scale: str) -> Iterable[Entry]:
        return self._store.entries.iterate_imported(scale, crystals=False)

    def _compute_distances(self, name: str, read_entries: Callable[[str], Iterable[Entry]]) -> np.ndarray:
        """As the campaign measures them: against imports, its own phases and all DFT results."""
        reference, own = self._references[name], self._results[name]
        scale = reference.hull.scale
        shared = self._store.results.find_on_scale(scale, model_labelled=False)
        phases = own + [row for row in shared if row["campaign"] != name and row["e_form"] is not None]
        added = self._store.competitors.find_in_hull(campaign=name)
        formulas = [row["formula"] for group in (phases, added) for row in group]
        energies = [cast(float, row["e_form"]) for group in (phases, added) for row in group]
        hull = add_entries_to_hull(reference, read_entries(scale), warn=lambda _: None)
        return hull.add(formulas, energies, scale).e_above_hull(formulas[: len(own)], energies[: len(own)])
