"""A campaign's status as Ray metrics, which Prometheus collects and Grafana draws."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from dft.core.states import STATES
from screening.results.status import get_campaign_status

if TYPE_CHECKING:
    from ray.util.metrics import Gauge

    from dft.store import Store

# Ray exports each as ray_hullscan_NAME, with the label `campaign` and any that follow the description.
GAUGES = {
    "round": ("The round in progress",),
    "compounds_per_second": ("Compounds screened a second in the latest round",),
    "results": ("Calculated compounds",),
    "finds": ("Results within the threshold of the hull",),
    "expected_finds_left": ("Finds that the model expects among the compounds not yet calculated",),
    "seconds_left": ("Estimated time to the end of the campaign",),
    "calculations": ("Calculations in each state; waiting is the queue depth", "state"),
    "model_error": ("Mean absolute error of a round's predictions, in eV/atom", "round"),
}


def publish_metrics(store: Store, campaign: str) -> None:
    """Set every gauge. Ray drops a gauge that is not set again, so call this every few seconds."""
    (status,) = get_campaign_status(store, campaign)
    if status["state"] == "finished":
        status["seconds_left"] = 0
    readings: list[tuple[str, float | None, dict[str, str]]] = []
    readings += [(name, status[name], {}) for name in GAUGES if name in status]
    readings += [("calculations", status[state], {"state": state}) for state in STATES]
    readings += [("model_error", each["mae"], {"round": str(each["round"])}) for each in status["by_round"]]
    for name, value, labels in readings:
        if value is not None:
            _get_gauge(name).set(value, {"campaign": campaign} | labels)


@cache
def _get_gauge(name: str) -> Gauge:
    from ray.util.metrics import Gauge

    description, *labels = GAUGES[name]
    return Gauge(f"hullscan_{name}", description, ("campaign", *labels))
