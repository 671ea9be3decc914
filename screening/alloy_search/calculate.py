"""Queue every structure of some alloys: the training sets of the surrogate models."""

from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.store import open_store
from dft.workflows import local_workers
from dft.workflows.job import compute_method_digest
from screening.alloy_search.method import AlloyEnumeration
from screening.campaign.campaign import Campaign
from screening.campaign.lease import hold_lease
from screening.campaign.resuming import read_stored_campaigns, resolve_calculators
from screening.campaign.waiting import wait_for_jobs
from screening.spaces.alloys import AlloySpace


def calculate_alloys(
    spaces: Sequence[AlloySpace],
    calculator: Calculator,
    folder: Path | str,
    *,
    workers: int = 0,
    mongodb: str | None = None,
    potential: Potential | None = None,
) -> list[dict[str, Any]]:
    """Queue every structure of each alloy, as one campaign an alloy.

    Calling it again queues nothing twice, and gives the alloys that have finished meanwhile their hulls.

    Args:
        spaces: The alloys.
        calculator: Its own `relaxation` setting decides whether the structures are relaxed.
        folder: The campaigns' directory.
        workers: Run the jobs here, so many at once. With 0 it returns once they are queued.
        mongodb: A database's URI, instead of the directory's.
        potential: It relaxes each structure before DFT. Default: Nequix-OAM, or the one an alloy began with.

    Returns:
        One row an alloy: `campaign`, `structures`, and the number of calculations in each state.
    """
    directory = Path(folder)
    with ExitStack() as stack:
        stored = stack.enter_context(read_stored_campaigns(directory, mongodb))
        methods = {
            space.label: AlloyEnumeration(
                space, *resolve_calculators(calculator, potential, stored.get(space.label))
            )
            for space in spaces
        }
        store, queued = stack.enter_context(open_store(directory, mongodb)), {}
        for name, method in methods.items():
            stack.enter_context(hold_lease(store, name))
            campaign = Campaign(name, method, store, directory)
            campaign.start_or_resume()
            if campaign.get_stage(1) == "screen":
                campaign.select_candidates(1)
            queued[campaign] = campaign.submit_round(1)
        # There are several if some alloys began with another potential.
        calculators = {compute_method_digest(m.calculator): m.calculator for m in methods.values()}
        for used in calculators.values() if workers else ():
            identifiers = [key for each in queued if each.method.calculator == used for key in queued[each]]
            with local_workers(store, directory, workers, used) as pool:
                wait_for_jobs(campaign.queue, pool, identifiers, "Calculating")
        return [_summarise_campaign(campaign, identifiers) for campaign, identifiers in queued.items()]


def _summarise_campaign(campaign: Campaign, identifiers: list[str]) -> dict[str, Any]:
    counts = campaign.queue.count_states(identifiers)
    if counts["waiting"] + counts["running"]:
        campaign.set_state("queued")
    else:
        campaign.evaluate_results()
        campaign.method.check_results(campaign, identifiers)
        campaign.update_round(1, {"stage": "done", "finished": datetime.now(UTC)})
        campaign.set_state("finished", "every structure is calculated")
    return {"campaign": campaign.name, "structures": len(identifiers)} | counts
