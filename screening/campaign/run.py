"""Run a campaign: start or join its services, run its rounds, and leave nothing running."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dft.core.progress import console
from dft.store import Store, open_store
from dft.store.store import DatabaseError
from dft.workflows import local_workers
from screening.campaign.campaign import Campaign
from screening.campaign.context import CampaignContext
from screening.campaign.lease import hold_lease
from screening.campaign.prototype_search import PrototypeSearch
from screening.campaign.resuming import read_stored_campaigns
from screening.campaign.rounds import run_rounds
from screening.campaign.settings import Settings
from screening.engine.cluster import ray_cluster
from screening.query import query
from screening.results.metrics import publish_metrics

METRICS_SECONDS = 5


def run(settings: Settings, folder: Path | str, best: int | None = 20) -> list[dict[str, Any]]:
    """Run a campaign, or resume it after any interruption.

    Args:
        settings: From `read_settings`, or built directly.
        folder: The campaign's directory. It is created if it does not exist.
        best: How many results to return; None for all.

    Returns:
        Rows as `screening.query.query` gives them, nearest the hull first.

    Raises:
        InputError: The settings cannot work, which is found before anything starts; another driver is
            running the campaign; or its first calculations all fail.
    """
    directory = Path(folder)
    uri = settings.mongodb.get_secret_value() if settings.mongodb else None
    with ExitStack() as stack:
        stored = stack.enter_context(read_stored_campaigns(directory, uri))
        context = CampaignContext.of(settings, stored.get(settings.name))
        store = stack.enter_context(open_store(directory, uri))
        stack.enter_context(hold_lease(store, settings.name))
        campaign = Campaign(settings.name, PrototypeSearch(context, store), store, directory)
        campaign.start_or_resume()
        workers = stack.enter_context(
            local_workers(store, directory, context.worker_count, context.calculator)
        )
        if not context.worker_count:
            console.print(
                "No worker runs here: jobs wait for `hullscan worker`, or for `export` and `import`."
            )
        if settings.actors != 0 and campaign.get_stage(settings.rounds) == "screen":
            console.print(stack.enter_context(ray_cluster(settings.ray)).greeting)
            stack.enter_context(_publish_periodically(store, settings.name))
        run_rounds(campaign, workers)
        return query(store, campaign=settings.name, limit=best)


@contextmanager
def _publish_periodically(store: Store, campaign: str) -> Iterator[None]:
    ended = threading.Event()

    def publish_until_ended() -> None:
        while not ended.wait(METRICS_SECONDS):
            with suppress(DatabaseError):
                publish_metrics(store, campaign)

    thread = threading.Thread(target=publish_until_ended, daemon=True)
    thread.start()
    try:
        yield
        publish_metrics(store, campaign)
    finally:
        ended.set()
        thread.join(METRICS_SECONDS)  # Ray must not shut down under it
