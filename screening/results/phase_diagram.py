"""A campaign's hull within one chemical system, as a pymatgen phase diagram."""

from collections.abc import Sequence
from pathlib import Path

from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from dft.core.elements import get_atomic_number, parse_formula
from dft.core.errors import InputError
from dft.entries.stored import with_stored_entries
from dft.hull import Hull, load_reference
from dft.store import Store
from dft.store.documents import CampaignDocument, ResultDocument


def build_phase_diagram(
    store: Store, name: str | None, elements: Sequence[str], reference: Path | str | None = None
) -> PhaseDiagram:
    """The known phases, added competitors and results of the campaign `name` that hold only `elements`.

    Raises:
        InputError: `name` is needed to choose a campaign, it has no formation energies yet, or its hull
            lacks one of the elements.
    """
    for symbol in elements:
        get_atomic_number(symbol)
    campaigns = store.campaigns.find_campaigns(name)
    if len(campaigns) != 1:
        raise InputError(
            f"a phase diagram is of one campaign: name one of {[each['_id'] for each in campaigns]}"
        )
    (campaign,) = campaigns
    first = next(store.results.stream_results({"campaign": campaign["_id"]}, limit=1), None)
    if first is None or first["e_form"] is None:
        raise InputError(f"the campaign {campaign['_id']!r} has no formation energies")
    own = store.results.find_on_scale(first["scale"], model_labelled=True)
    phases = [
        (result["formula"], result["e_form"]) for result in own if result["campaign"] == campaign["_id"]
    ]
    added = store.competitors.find_in_hull(campaign=campaign["_id"])
    phases += [(phase["formula"], phase["e_form"]) for phase in added]
    if campaign["sites"]:  # an alloy's hull holds its own results alone
        phases += _list_known_phases(store, campaign, first, reference)
    inside = {
        (formula, energy) for formula, energy in phases if parse_formula(formula).keys() <= set(elements)
    }
    entries = [
        PDEntry(c := Composition(formula), (energy or 0) * c.num_atoms, formula)
        for formula, energy in sorted(inside)
    ]
    if missing := set(elements) - {entry.composition.chemical_system for entry in entries}:
        raise InputError(f"the campaign's hull has no phase of pure {', '.join(sorted(missing))}")
    return PhaseDiagram(entries)


def _list_known_phases(
    store: Store, campaign: CampaignDocument, example: ResultDocument, path: Path | str | None
) -> list[tuple[str, float | None]]:
    scale = example["scale"]
    reference = load_reference(path or campaign["settings"].get("reference"))
    if reference.hull.scale == scale:
        hull = with_stored_entries(reference, store).hull
    else:  # the calculator has recomputed the competing phases on its own scale
        done = store.calculations.find_in_state(
            "done", [], method=campaign["identity"]["calculator"], pre_relax=False
        )
        hull = Hull.from_entries(store.entries.get_entries(each["_id"] for each in done).values())
    others = store.results.find_on_scale(scale, model_labelled=False)
    return [
        *zip(hull.formulas, hull.e_form.tolist(), strict=True),
        *((each["formula"], each["e_form"]) for each in others),
    ]
