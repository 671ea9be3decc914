"""Imported entries as results, with their distances to the hull of the store's DFT energies."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.core.progress import console
from dft.entries.campaigns import load_campaign_references
from dft.entries.stored import resolve_formation_energies, with_stored_entries
from dft.hull import Hull, Reference, load_reference
from dft.store import Store
from dft.store.documents import ResultDocument
from screening.query import Filters, build_mongo_filter, check_filters, flatten_result


def query_imported(store: Store, reference: Path | str | None = None, **filters: Any) -> list[dict[str, Any]]:
    """Measure the imported entries against the reference, one another and all DFT results on its scale.

    Args:
        store: An open store.
        reference: The competing phases. By default those of the campaign `campaign` or of the first one, or
            else as for `load_reference`.
        **filters: As for `query`, without `sites`, `round` and `calculator`.

    Returns:
        The rows of `query`, with `source`. `calculation` is the entry's id. An entry on another scale, or
        without its elements' energies, has no distance and comes last, with the reason in `note`.

    Raises:
        InputError: A filter is invalid, or the reference cannot be read.
    """
    requested = Filters(**filters)
    if requested.sites or requested.round is not None or requested.calculator is not None:
        raise InputError("imported entries have no sites, round or calculator to filter by")
    check_filters(store, requested)
    if not (scales := {group["scale"] for group in store.entries.count_by_source()}):
        return []
    references = {} if reference else load_campaign_references(store)
    own = [each for name, each in references.items() if requested.campaign in (None, name)]
    phases = own[0] if own else load_reference(reference)
    documents = [document for scale in sorted(scales) for document in _measure_entries(store, scale, phases)]
    matches = store.results.filter_documents(documents, build_mongo_filter(replace(requested, campaign=None)))
    rows = [flatten_result(match) | {"source": match.get("source")} for match in matches]
    rows.sort(key=lambda row: (row["e_above_hull"] is None, row["e_above_hull"] or 0))
    return rows[: requested.limit]


def _measure_entries(store: Store, scale: str, reference: Reference) -> Iterator[ResultDocument]:
    entries = list(store.entries.iterate_imported(scale, crystals=False))
    known = reference.find_known_phases(
        [entry.formula for entry in entries],
        lambda row: store.entries.get_entries([entries[row].id])[entries[row].id].crystal,
    )
    note, measured = f"its scale is {scale}, but the reference is on {reference.hull.scale}", {}
    if scale == reference.hull.scale:
        note, hull = "the total energy of one of its pure elements is unknown", _build_hull(store, reference)
        usable = list(resolve_formation_energies(entries, reference.elemental, console.print))
        rows = hull.distances([entry.formula for entry, _ in usable], [e for _, e in usable], with_ids=True)
        measured = {e.id: row | {"hull": hull.version} for (e, _), row in zip(usable, rows, strict=True)}
    for entry, known_id, known_structure in zip(entries, *known, strict=True):
        fields = {"known_id": known_id, "known_structure": known_structure}
        yield cast(ResultDocument, measured.get(entry.id, {"note": note}) | fields | _describe_entry(entry))


def _build_hull(store: Store, reference: Reference) -> Hull:
    scale = reference.hull.scale
    phases: list[Any] = [
        *store.results.find_on_scale(scale, model_labelled=False),
        *store.competitors.find_in_hull(scale=scale, model_labelled=False),
    ]
    phases = [phase for phase in phases if phase["e_form"] is not None]
    hull = with_stored_entries(reference, store).hull
    return hull.add([phase["formula"] for phase in phases], [phase["e_form"] for phase in phases], scale)


def _describe_entry(entry: Entry) -> dict[str, Any]:
    return {
        "formula": entry.formula,
        "elements": sorted(entry.composition),
        "calculation": entry.id,
        "source": entry.source,
        "scale": entry.scale,
        "model_labelled": entry.model_labelled,
        "band_gap": entry.properties.get("band_gap"),
        "magnetization": entry.properties.get("magnetization"),
    }
