"""What a report shows, whatever its source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dft.core.crystal import Crystal

# The fields of a result document. `known_id` is absent if the compound was not looked up in a reference.
Row = dict[str, Any]

NETWORK = "network"  # the `calculator` of a row whose `e_above_hull` is only a prediction


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    """The input of the page.

    Attributes:
        title: The campaign's or the file's name.
        rows: The table's rows, nearest the hull first.
        compounds: The results that are plotted: without a campaign's distorted cells.
        threshold: The largest hull distance of a find, in eV/atom.
        load_crystals: Returns the structure of each row, or None where there is none.
        scope: The sentences that say what was searched.
        potential: The potential's name, if one was used.
        lists_all_rows: Whether the table starts without a filter on the hull distance.
        failures: The `reason`, the `count` and one `formula` of each kind of failure.
        export_arguments: For `hullscan export`, to select the campaign. None for a file.
        status: A campaign's row of `get_campaign_status`.
        rounds: A campaign's round documents.
        calculation_ids: A campaign's calculations, in the order in which they ended.
    """

    title: str
    rows: list[Row]
    compounds: list[Row]
    threshold: float
    load_crystals: Callable[[Sequence[Row]], Sequence[Crystal | None]]
    scope: str
    prototype: str | None
    sites: Sequence[str]
    potential: str | None
    lists_all_rows: bool = False
    notes: Sequence[str] = ()
    failures: Sequence[dict[str, Any]] = ()
    export_arguments: list[str] | None = None
    status: dict[str, Any] | None = None
    rounds: Sequence[Any] = ()
    calculation_ids: list[str] = field(default_factory=list)

    @cached_property
    def finds(self) -> list[Row]:
        """The lowest cell of each compound within `threshold`. A compound's cells share their `index`."""
        lowest: dict[int, Row] = {}
        for row in self.rows:
            if row["e_above_hull"] <= self.threshold:
                lowest.setdefault(row.get("index", id(row)), row)
        return list(lowest.values())


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or the plural, as in `1,200 finds`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
