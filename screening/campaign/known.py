"""Which results the reference lists already, and their distances to the hull without their own entry."""

from collections.abc import Sequence
from typing import cast

from dft.hull import Hull, Reference
from dft.store.documents import ResultDocument
from screening.stability.phases import SAME_PHASE, select_system

POLYMORPH_NOTE = "measured against another structure of its composition"


def add_phase_ids(results: Sequence[ResultDocument], reference: Reference) -> None:
    """Complete `decomposition_ids`: a phase that is not the reference's own gets its `known_id`.

    A polymorph of the result gets none, since that id would name another structure.
    """
    if not any(reference.listed.ids):
        return
    formulas = list({f for r in results for f in r["decomposition"].keys() - r["decomposition_ids"].keys()})
    known = {
        f: key for f, key in zip(formulas, reference.find_known_phases(formulas).ids, strict=True) if key
    }
    for result in (result for result in results if len(result["decomposition"]) > 1):
        ids = {formula: known[formula] for formula in result["decomposition"] if formula in known}
        result["decomposition_ids"] = ids | result["decomposition_ids"]


def measure_known_compound(result: ResultDocument, hull: Hull, reference: Reference) -> ResultDocument:
    """Measure again a known compound that decomposes into one phase, which so has its composition.

    The listed phase is the result itself if the structures match or, where they cannot be compared, if the
    energies agree within `SAME_PHASE`. Then it is left out, as the result's own energy is.

    Returns:
        A copy of `result`. If it is still measured against a polymorph, its note says so.
    """
    e_form, listed = cast(float, result["e_form"]), reference.listed

    def is_own_entry(phase: int) -> bool:
        if hull.scale != listed.scale:  # the calculator has recomputed the listed phases
            is_near = (
                hull.formulas[phase] in result["decomposition"]
                and abs(hull.e_form[phase] - e_form) <= SAME_PHASE
            )
            return bool(is_near and result["known_structure"])
        if phase >= len(listed.ids) or (listed.ids[phase] or listed.formulas[phase]) != result["known_id"]:
            return False
        is_match = result["known_structure"]
        return bool(abs(listed.e_form[phase] - e_form) <= SAME_PHASE) if is_match is None else is_match

    system = select_system(hull, result["elements"], is_own_entry)
    (row,) = system.distances([result["formula"]], [e_form], with_ids=True)
    note = result["note"] or (POLYMORPH_NOTE if len(row["decomposition"]) == 1 else None)
    measured = result | cast(ResultDocument, row) | {"note": note, "hull": hull.version}
    add_phase_ids([measured], reference)
    return measured
