"""Read a report's content from a campaign in the store."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.workflows.steps import OFFLINE_MODEL
from screening.results.report.content import ReportContent, Row, format_count
from screening.results.report.table import STORED_FIELDS
from screening.results.status import get_campaign_status

if TYPE_CHECKING:
    from dft.store import Store


def read_campaign(store: Store, name: str | None, directory: Path | None) -> ReportContent:
    """Read the campaign `name`, or the only one. Of its settings, no address or password is copied.

    Raises:
        InputError: The campaign is unknown or ambiguous.
    """
    found = store.campaigns.find_campaigns(name)
    if len(found) != 1:
        names = [each["_id"] for each in found]
        raise InputError(f"choose one of {names} with --campaign" if names else "no campaign has started yet")
    campaign, name = found[0], found[0]["_id"]
    (status,) = get_campaign_status(store, name)
    measured = {"campaign": name, "e_above_hull": {"$gt": -math.inf}}
    rows = cast(list[Row], list(store.results.stream_results(measured, fields=STORED_FIELDS)))
    for row in rows:
        if row.get("distortion"):  # these were estimated for the undistorted cell
            row |= dict.fromkeys(("predicted", "sigma", "potential_e_above_hull"))

    def load_crystals(batch: Sequence[Row]) -> list[Crystal | None]:
        entries = store.entries.get_entries(row["calculation"] for row in batch)
        return [entry.crystal if (entry := entries.get(row["calculation"])) else None for row in batch]

    return ReportContent(
        title=name,
        rows=rows,
        compounds=[row for row in rows if not row.get("distortion")],
        threshold=status["threshold"],
        load_crystals=load_crystals,
        scope=_describe_scope(campaign, status),
        prototype=campaign.get("prototype"),
        sites=campaign.get("sites", []),
        potential=_get_potential_name(campaign),
        notes=[note for note in status["notes"] if not note.startswith("These results are model-labelled")],
        failures=status["failures"],
        export_arguments=[*([f"--dir={directory.absolute()}"] if directory else []), f"--campaign={name}"],
        status=status,
        rounds=store.rounds.find_rounds(name),
        calculation_ids=store.calculations.list_ended_ids(name),
    )


def _get_potential_name(campaign: Mapping[str, Any]) -> str:
    """0.2.0 recorded the potential only in the settings, and only if they named one."""
    settings = campaign.get("potential") or campaign.get("settings", {}).get("potential") or {}
    return settings.get("model") or OFFLINE_MODEL


def _describe_scope(campaign: Mapping[str, Any], status: Mapping[str, Any]) -> str:
    noun = f"{campaign.get('prototype', '')} compound".strip() if campaign.get("sites") else "alloy ordering"
    results = format_count(status["results"], noun)
    if status["space_size"]:
        results = f"{status['results']:,} of {format_count(status['space_size'], noun)}"
    sentences = [f"The campaign calculated {results} in {format_count(status['round'], 'round')}."]
    if status["state"] != "finished":
        pending = format_count(status["waiting"] + status["running"], "calculation")
        sentences = [
            f"The campaign is {status['state']} in round {status['round']}, with {pending} in the queue.",
            f"It has calculated {results} so far.",
        ]
    elif status["stop_reason"]:
        sentences.append(f"Reason for stopping: {status['stop_reason']}.")
    return " ".join(sentences)
