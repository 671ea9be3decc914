"""The progress of each campaign. It is read from the store alone, so from any machine and after a crash."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from dft.core.states import LEASE_SECONDS

if TYPE_CHECKING:
    from dft.store import Store
    from dft.store.documents import CandidateDocument

DEFAULT_THRESHOLD = 0.1  # eV/atom, for a campaign whose settings name none
MAX_REASONS = 10
RATE_SAMPLE_SIZE = 200  # the latest calculations, from which the rate is estimated


def get_campaign_status(store: Store, campaign: str | None = None) -> list[dict[str, Any]]:
    """Return the progress, queue counts, failures and time left of each campaign.

    Args:
        store: The campaigns' database.
        campaign: A name, to return only that campaign.

    Returns:
        One row per campaign, as printed by `hullscan status --json`. Energies are in eV/atom.
    """
    return [_describe_campaign(store, document) for document in store.campaigns.find_campaigns(campaign)]


def _describe_campaign(store: Store, campaign: Mapping[str, Any]) -> dict[str, Any]:
    name, settings = campaign["_id"], campaign.get("settings", {})
    threshold = settings.get("threshold", DEFAULT_THRESHOLD)
    rounds = store.rounds.find_rounds(name)
    latest = {key: value for each in rounds for key, value in each.items() if value is not None}
    counts = store.calculations.count_campaign_states(name)
    failures = store.calculations.group_failures(name, MAX_REASONS) if counts["failed"] else []
    # A calculation whose energy this campaign rejects has failed for it, even if other campaigns accept it.
    rejected = store.candidates.find_rejected(name)
    counts |= {"done": counts["done"] - len(rejected), "failed": counts["failed"] + len(rejected)}
    status: dict[str, Any] = {
        "campaign": name,
        "state": _get_state(store, campaign),
        "stop_reason": campaign.get("stop_reason"),
        "round": latest.get("round", 0),
        "rounds": settings.get("rounds"),
        "stage": latest.get("stage"),
        "space_size": campaign.get("space_size"),
        "compounds_per_second": latest.get("compounds_per_second"),
        **counts,
        "results": store.results.count_compounds(name),
        "finds": store.results.count_compounds(name, threshold),
        "new_finds": store.results.count_compounds(name, threshold, known=False),
        "known_finds": store.results.count_compounds(name, threshold, known=True),
        "competing_phases": store.competitors.count_in_hull(name),
        "competing_phase_calculations": store.calculations.count_states(
            store.competitors.list_calculation_ids(name)
        ),
        "threshold": threshold,
        "expected_finds_left": latest.get("expected_finds_left"),
        "notes": campaign.get("notes", []),
        "by_round": [
            {key: each.get(key) for key in ("round", "screened", "passed", "selected", "mae", "adopted")}
            for each in rounds
        ],
    }
    status["failures"] = failures + _group_rejections(store, rejected)
    running = status["state"] == "running"
    status["seconds_left"] = (
        _estimate_seconds_left(store, _count_calculations_left(status, settings)) if running else None
    )
    return status


def _get_state(store: Store, campaign: Mapping[str, Any]) -> str:
    """A driver that was killed leaves its campaign marked as running, but its lease expires."""
    if campaign["state"] != "running":
        return campaign["state"]
    expiry = store.leases.get_server_time() - timedelta(seconds=LEASE_SECONDS)
    return "running" if store.leases.is_held_since(campaign["_id"], expiry) else "interrupted"


def _group_rejections(store: Store, rejected: list[CandidateDocument]) -> list[dict[str, Any]]:
    examples = {candidate["rejection"]: candidate for candidate in rejected}
    groups = []
    for reason, count in Counter(candidate["rejection"] for candidate in rejected).most_common():
        calculation = store.calculations.get_document(str(examples[reason]["calculation"]), ["folder"]) or {}
        example = {"formula": examples[reason]["formula"], "folder": calculation.get("folder")}
        groups.append({"reason": reason, "count": count, **example})
    return groups


def _count_calculations_left(status: Mapping[str, Any], settings: Mapping[str, Any]) -> int:
    """Those in the queue, and the budgets of the rounds that have not chosen theirs."""
    chosen = [each["selected"] for each in status["by_round"] if each["selected"]]
    budget = settings.get("budget") or chosen or [0]
    budget = budget if isinstance(budget, list) else [budget]  # its last number repeats
    future_count = sum(
        budget[min(round_index, len(budget) - 1)] for round_index in range(len(chosen), status["rounds"] or 0)
    )
    return status["waiting"] + status["running"] + future_count


def _estimate_seconds_left(store: Store, calculations: int) -> float | None:
    """Extrapolate the rate of the latest calculations. None if fewer than two have finished."""
    times = store.calculations.list_finish_times(RATE_SAMPLE_SIZE)
    if len(times) < 2:
        return None
    # Up to now, not to the last result: when the workers stall, the estimate grows.
    return calculations * (store.calculations.get_server_time() - times[-1]).total_seconds() / len(times)
