"""The physics around a calculator: the potential's pre-relaxation before it, and a look at its result."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.entries.validation import keeps_prototype, validate_entry
from dft.store.documents import CalculationDocument
from dft.workflows.job import Job

__all__ = [
    "check_drop_limit",
    "choose_start_structure",
    "keeps_prototype",
    "pre_relax_jobs",
    "validate_entry",
]

OFFLINE_MODEL = "7net-l3i5"  # the default of 0.2.0, whose weights are installed with hullscan


def choose_start_structure(
    calculation: CalculationDocument, code: Calculator
) -> tuple[Crystal, float | None]:
    """Where DFT starts, and the potential's formation energy if it was asked.

    A rerun starts where the last attempt ended: from its directory if readable, else from its last report.
    """
    if geometry := calculation.get("geometry"):
        reached = code.read_last_geometry(Path(directory)) if (directory := calculation["folder"]) else None
        return reached or Crystal.from_row(geometry), calculation.get("pre_relaxed_e_form")
    starts = [Crystal.from_row(row) for row in calculation["starts"]]
    if not (code.needs_pre_relaxation and calculation["pre_relax"]):
        return starts[0], None
    if relaxed := calculation.get("relaxed_start"):
        return Crystal.from_row(relaxed), calculation["pre_relaxed_e_form"]
    (job,) = pre_relax_jobs({calculation["_id"]: Job(starts)}, Potential(model=OFFLINE_MODEL)).values()
    return job.relaxed_start or starts[0], job.relaxed_e_form


def check_drop_limit(calculation: CalculationDocument, e_form: float | None) -> str | None:
    limit = calculation["drop_above"]
    if e_form is None or limit is None or e_form <= limit:
        return None
    return f"the potential gives {e_form:.3f} eV/atom, {e_form - limit:.3f} above the limit for DFT"


def pre_relax_jobs(jobs: Mapping[str, Job], potential: Potential) -> dict[str, Job]:
    """Relax those of `jobs` that allow it and lack a `relaxed_start`, and return the changed ones by key.

    Where `potential` fails, DFT gets the first start. An energy with a known error is not kept.
    """
    pending = {key: job for key, job in jobs.items() if job.pre_relax and not job.relaxed_start}
    changed = {key: replace(job, pre_relax=False) for key, job in pending.items()}
    covered = [key for key, job in pending.items() if _covers_elements(potential, job.starts[0])]
    outcomes = potential.relax_lowest([pending[key].starts for key in covered]) if covered else []
    elemental = potential.elemental
    for key, outcome in zip(covered, outcomes, strict=True):
        if isinstance(outcome, Entry):
            composition = outcome.composition
            is_reliable = composition.keys() <= elemental.keys() and not potential.describe_known_error(
                composition
            )
            e_form = outcome.compute_formation_energy(elemental) if is_reliable else None
            changed[key] = replace(pending[key], relaxed_start=outcome.crystal, relaxed_e_form=e_form)
    return changed


def _covers_elements(potential: Potential, crystal: Crystal) -> bool:
    try:
        potential.check(crystal.composition)
    except InputError:
        return False
    return True
