"""Jobs that are run by other means: their input directories are exported, and their results imported."""

import json
from pathlib import Path

from dft.calculators.vasp import Vasp
from dft.core.files import write_atomically
from dft.curation.vasp_run import MARKER_FILE
from dft.entries.ingestion import complete_waiting
from dft.store import Store
from dft.workflows import steps
from dft.workflows.state import JobStates

__all__ = ["complete_waiting", "export_waiting"]


def export_waiting(store: Store, directory: Path) -> list[Path]:
    """Write an input directory for each waiting VASP job, in order of priority.

    As a worker would, this relaxes each structure with the potential first, and drops those above the limit.

    Args:
        store: The campaign's database.
        directory: The parent of the input directories. One that was already exported is not changed.

    Returns:
        The input directories, including those of earlier exports.

    Raises:
        InputError: A POTCAR is missing, truncated or from another release.
    """
    written = []
    states, waiting = JobStates(store), store.calculations.find_in_state("waiting", calculator="vasp")
    for calculation in sorted(waiting, key=lambda calculation: -calculation["priority"]):
        target = directory / f"{calculation['formula']}-{calculation['_id'][:12]}"
        if (target / MARKER_FILE).exists():
            written.append(target)
            continue
        code = Vasp.model_validate(calculation["settings"])
        start, e_form = steps.choose_start_structure(calculation, code)
        if reason := steps.check_drop_limit(calculation, e_form):
            states.drop_waiting(calculation, reason, e_form)
            continue
        code.write_inputs(start, target)
        marker = {"version": 1, "calculation": calculation["_id"], "relaxation": code.relaxation}
        with write_atomically(target / MARKER_FILE) as temporary:
            temporary.write_text(json.dumps(marker | {"composition": start.composition}))
        written.append(target)
    return written
