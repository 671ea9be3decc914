"""What a store's entries add to a hull, and to a training set."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from dft.core.crystal import Crystal
from dft.core.entry import MP2020, Entry
from dft.core.errors import InputError
from dft.core.progress import console
from dft.curation.rules import is_trainable, resolve_formation_energy
from dft.entries.outliers import find_hull_outliers

if TYPE_CHECKING:
    from dft.hull import Hull, Reference
    from dft.store import Store


FORCED = "forced"  # the property of an entry that is exempt from the comparison with the reference


def with_stored_entries(reference: Reference, store: Store) -> Reference:
    """Add the imported entries of its scale to a reference's hull.

    Args:
        reference: The competing phases.
        store: The database that holds the entries.

    Returns:
        A reference whose hull is that of `add_entries_to_hull`.
    """
    hull = add_entries_to_hull(
        reference, store.entries.iterate_imported(reference.hull.scale, crystals=False)
    )
    return reference if hull is reference.hull else replace(reference, hull=hull)


def add_entries_to_hull(
    reference: Reference, entries: Iterable[Entry], warn: Callable[[str], None] | None = None
) -> Hull:
    """Add imported entries to a reference's hull.

    Model-labelled entries join only a model-labelled reference. Outliers are left out unless they were
    imported with `force`: they may have been stored before the reference was known.

    Args:
        reference: The competing phases.
        entries: Entries on the reference's scale.
        warn: Receives a line about the entries that are left out. By default each is printed once.

    Returns:
        The extended hull.
    """
    warn = warn or _print_once
    formulas, energies, sources = [], [], []
    usable = (entry for entry in entries if reference.model_labelled or not entry.model_labelled)
    for entry, energy in resolve_formation_energies(usable, reference.elemental, warn):
        formulas.append(entry.formula)
        energies.append(energy)
        sources.append(None if entry.properties.get(FORCED) else entry.source)
    outliers = find_hull_outliers(reference.listed, formulas, energies)
    if excluded := {index: reason for index, reason in outliers.items() if sources[index] is not None}:
        index, reason = next(iter(excluded.items()))
        warn(
            f"{len(excluded):,} imported entries are left out of the hull "
            f"(first: {sources[index]}: {reason}). "
            "Use `hullscan import` with --remove to withdraw them, or with --force to accept them."
        )
    kept = [index for index in range(len(formulas)) if index not in excluded]
    if not kept:
        return reference.hull
    return reference.hull.add([formulas[i] for i in kept], [energies[i] for i in kept], reference.hull.scale)


def training_set(
    store: Store,
    reference: Reference | None = None,
    scale: str | None = None,
    *,
    model_labelled: bool = False,
    properties: Sequence[str] = (),
) -> tuple[list[Crystal], dict[str, np.ndarray]]:
    """Collect the imported and calculated structures of one scale, with their labels.

    Actinides, noble gases and pure elements enter the hull but are not returned.

    Args:
        store: The database.
        reference: The competing phases. Without one, a campaign's results keep their stored hull distances.
        scale: The energy scale; by default the reference's, or MP2020.
        model_labelled: Whether to include a potential's results.
        properties: Further labels, such as `band_gap`. They are NaN where an entry lacks them.

    Returns:
        The structures, and an array for each label: `e_form` and the signed `e_above_hull` in eV/atom, and
        `properties`.

    Raises:
        InputError: `scale` is not the reference's.
    """
    from dft.hull import Hull

    scale = scale or (reference.hull.scale if reference else MP2020)
    if reference and reference.hull.scale != scale:
        raise InputError(f"{reference.path}: its scale is {reference.hull.scale}, not {scale}")
    imported = store.entries.iterate_imported(scale, model_labelled=model_labelled)
    labelled: list[tuple[Entry, float | None]] = list(
        resolve_formation_energies(imported, reference.elemental if reference else {}, console.print)
    )
    results = {
        row["calculation"]: row for row in store.results.find_on_scale(scale, model_labelled=model_labelled)
    }
    calculated = list(store.entries.get_entries(filter(None, results)).values())
    labelled += [(entry, results[entry.id]["e_form"]) for entry in calculated]

    formulas = np.array([entry.formula for entry, _ in labelled], dtype=object)
    e_form = np.array([energy for _, energy in labelled], float)  # NaN: a replayed table gave only distances
    is_model_labelled = np.array([entry.model_labelled for entry, _ in labelled], dtype=bool)
    elements = sorted({symbol for entry, _ in labelled for symbol in entry.composition})
    hull = reference.hull if reference else Hull.from_formulas(elements, np.zeros(len(elements)), scale)
    distances = np.full(len(labelled), np.nan)
    for layer in (
        ~is_model_labelled,
        is_model_labelled,
    ):  # DFT first: its hull excludes a potential's results
        layer = layer & ~np.isnan(e_form)
        hull = hull.add(formulas[layer], e_form[layer], scale)
        distances[layer] = hull.e_above_hull(formulas[layer], e_form[layer])
    if calculated and not reference:  # their campaigns had the competing phases, which this hull lacks
        distances[-len(calculated) :] = [results[entry.id]["e_above_hull"] for entry in calculated]
    crystals = {i: entry.crystal for i, (entry, _) in enumerate(labelled) if entry.crystal}
    selected = [i for i in crystals if is_trainable(labelled[i][0].composition)]
    labels = {
        name: np.array([labelled[i][0].properties.get(name) for i in selected], float) for name in properties
    }
    return [crystals[i] for i in selected], labels | {
        "e_form": e_form[selected],
        "e_above_hull": distances[selected],
    }


def has_imports(store: Store, scale: str) -> bool:
    """Return whether the store has an imported entry on `scale`."""
    return any(store.entries.iterate_imported(scale, crystals=False))


def resolve_formation_energies(
    entries: Iterable[Entry], trusted: Mapping[str, float], warn: Callable[[str], None]
) -> Iterator[tuple[Entry, float]]:
    """Entries with their formation energies. Those that need imported elements come last."""
    from dft.hull.hull import find_elemental_energies

    elements, deferred = [], []
    for entry in entries:
        if len(entry.composition) == 1:
            elements.append(entry)
        if (e_form := resolve_formation_energy(entry, trusted, {})) is None:
            deferred.append(entry)
        else:
            yield entry, e_form
    imported = find_elemental_energies(elements)
    unknown: set[str] = set()
    excluded_count = 0
    for entry in deferred:
        if (e_form := resolve_formation_energy(entry, trusted, imported)) is not None:
            yield entry, e_form
        else:
            excluded_count += 1
            unknown |= entry.composition.keys() - trusted.keys() - imported.keys()
    if excluded_count:
        warn(
            f"{excluded_count:,} imported entries are left out: neither the reference nor the imports have "
            f"the total energy of pure {', '.join(sorted(unknown))}"
        )


@lru_cache(maxsize=2)  # a campaign rebuilds its hull whenever results arrive
def _print_once(message: str) -> None:
    console.print(message)
