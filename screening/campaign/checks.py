"""The checks that make a find reliable: end members, the search for competitors, and phonons."""

from collections.abc import Iterable
from typing import Any

from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.progress import console
from dft.processes.pool import ProcessPool
from dft.store.documents import CandidateDocument, ResultDocument
from dft.workflows import Job
from dft.workflows.job import create_competitor_job
from screening.campaign.added_phases import AddedPhases
from screening.campaign.campaign import Campaign
from screening.campaign.waiting import wait_for_jobs
from screening.engine.relax import relax_crystals
from screening.stability.compounds import COMPETITOR_SEARCH, DISTORTIONS, END_MEMBERS, PHONONS
from screening.stability.distortions import find_lowest_structures
from screening.stability.tilts import is_perovskite

MIN_ENERGY_GAIN = 0.02  # eV/atom; smaller differences are within the potential's error


def list_finds(results: Iterable[ResultDocument], threshold: float) -> list[ResultDocument]:
    """List the lowest result of each compound that lies within `threshold`, nearest the hull first."""
    lowest: dict[int, ResultDocument] = {}
    for result in sorted(results, key=lambda result: result["e_above_hull"]):
        if result["e_above_hull"] <= threshold:
            lowest.setdefault(result["index"], result)
    return list(lowest.values())


def join_checks(document: CandidateDocument, *names: str) -> str:
    """Return the `checks` of `document` together with `names`."""
    done = {*(document.get("checks") or "").split(","), *names}
    return ",".join(name for name in (END_MEMBERS, COMPETITOR_SEARCH, DISTORTIONS, PHONONS) if name in done)


def complete_hull(campaign: Campaign, added: AddedPhases, workers: ProcessPool) -> None:
    """Put all end members in the hull. With DFT, calculate the added phases that lower it at a find."""
    settings, calculator = added.context.settings, added.context.calculator
    if added.add_end_members([candidate["index"] for candidate in campaign.list_candidates()]):
        campaign.evaluate_results()
    if calculator.is_dft and (settings.end_members or settings.verify):
        _calculate_competitors(campaign, added, workers)
    searched = {_get_composition(formula) for formula in added.get_subjects(COMPETITOR_SEARCH)}
    changed = []
    for result in campaign.results:
        names = [END_MEMBERS] * settings.end_members
        names += [COMPETITOR_SEARCH] * bool(searched and _get_composition(result["formula"]) in searched)
        if any(name not in (result.get("checks") or "") for name in names):
            changed.append(campaign.candidates[result["_id"]] | {"checks": join_checks(result, *names)})
    if changed:
        campaign.save_candidates(changed)
        campaign.evaluate_results()


def verify_finds(campaign: Campaign, added: AddedPhases, workers: ProcessPool) -> None:
    """Search for the best finds' competitors, compute their phonons, and calculate any lower structure."""
    context, verified = added.context, added.get_subjects(PHONONS)
    finds = [
        f for f in list_finds(campaign.results, context.settings.threshold) if str(f["index"]) not in verified
    ]
    if not (finds := finds[: max(context.settings.verify - len(verified), 0)]):
        return
    console.print(f"Competitors and phonons of {', '.join(find['formula'] for find in finds)}")
    added.search_competitors(find["formula"] for find in finds)
    entries = campaign.load_finished([str(find["calculation"]) for find in finds])
    for find in finds:
        crystal, candidate = entries[str(find["calculation"])][0].crystal, campaign.candidates[find["_id"]]
        assert crystal is not None
        relaxed = relax_crystals([crystal], context.potential, **added.options)
        (row,) = find_lowest_structures(relaxed, context.potential, **added.options).to_pylist()
        if row["e_form"] is not None:
            candidate = candidate | {
                "checks": join_checks(candidate, PHONONS, *[DISTORTIONS] * is_perovskite(crystal)),
                "dynamically_stable": row["dynamically_stable"],
                "lowest_frequency": row["lowest_frequency"],
                "energy_gain": row["energy_gain"]
                + (candidate.get("energy_gain") or 0) * ("distortion" in find),
            }
            if row["energy_gain"] >= MIN_ENERGY_GAIN:
                queue_distorted_cell(campaign, candidate, row, find["e_above_hull"], find["e_form"])
            campaign.save_candidates([candidate])
        added.record_subjects(PHONONS, [find["index"]])
    campaign.collect_results(workers)
    _print_verdicts(finds, campaign.results)


def _print_verdicts(finds: list[ResultDocument], results: list[ResultDocument]) -> None:
    """The search can move a find out of the final table of the best results."""
    before = {find["_id"]: find["e_above_hull"] for find in finds}
    for result in (result for result in results if result["_id"] in before):
        line = f"{result['formula']}: {before[result['_id']]:.3f} → {result['e_above_hull']:.3f} eV/atom"
        if (frequency := result.get("lowest_frequency")) is not None:
            verdict = "stable" if result["dynamically_stable"] else "unstable"
            line += f"; dynamically {verdict} ({frequency:.1f} THz)"
        console.print(line)


def queue_distorted_cell(
    campaign: Campaign, parent: CandidateDocument, row: dict[str, Any], distance: float, e_form: float | None
) -> None:
    """Queue a distorted cell with the campaign's calculator, as a candidate of its own.

    Args:
        campaign: The campaign.
        parent: The candidate whose cell was distorted, with the compound's total `energy_gain`.
        row: From `find_lowest_tilts` or `find_lowest_structures`.
        distance: The parent's hull distance in eV/atom.
        e_form: The parent's formation energy in eV/atom.
    """
    name, gain = " + ".join(filter(None, [parent.get("distortion"), row["distortion"]])), row["energy_gain"]
    if (key := f"{campaign.name}:{parent['index']}:{name}") in campaign.candidates:
        return
    job = Job([Crystal.from_row(row)], priority=gain, pre_relax=False)
    changes: CandidateDocument = {
        "_id": key,
        "chosen": "distortion",
        "distortion": name,
        "c_over_a": None,
        "relaxed_start": None,
        "predicted": distance - gain,
        "predicted_e_form": (e_form or 0) - gain,
        "potential_e_form": row["e_form"],
        "checks": ",".join(name for name in str(parent["checks"]).split(",") if name != PHONONS),
        "dynamically_stable": None,
        "lowest_frequency": None,
        "calculation": campaign.queue.submit([job], campaign.method.calculator)[0],
    }
    campaign.save_candidates([parent | changes])


def _calculate_competitors(campaign: Campaign, added: AddedPhases, workers: ProcessPool) -> None:
    """A phase that DFT puts higher than the potential did can expose another, so this repeats."""
    while True:
        finds = list_finds(campaign.results, added.context.settings.threshold)
        phases = added.select_for_dft(finds, campaign.list_candidates())
        jobs = [create_competitor_job(Crystal.from_row(phase["crystal"])) for phase in phases]
        links = zip(phases, campaign.queue.submit(jobs, added.context.calculator), strict=True)
        added.update_documents({phase["_id"]: {"calculation": key} for phase, key in links})
        identifiers = [key for phase in added.documents.values() if (key := phase["calculation"])]
        if not phases and not campaign.store.calculations.count_unfinished(identifiers):
            return
        wait_for_jobs(campaign.queue, workers, identifiers, "Competing phases")
        campaign.evaluate_results()


def _get_composition(formula: str) -> frozenset[tuple[str, float]]:
    """Results have reduced formulas, which differ only in the order of the elements."""
    return frozenset(parse_formula(formula).items())
