"""The report's table, by column. The page's script filters, sorts and draws it."""

import math
from typing import Any

from screening.results.report.content import NETWORK, ReportContent, Row
from screening.results.report.elements import classify_perovskite
from screening.results.report.summary import classify_novelty

MAX_ROWS = 100_000
_DECIMALS = 6
_COPIED_FIELDS = """
    formula e_above_hull predicted sigma potential_e_above_hull e_form known_id known_structure
    dynamically_stable lowest_frequency distortion energy_gain checks band_gap magnetization c_over_a
    in_prototype lattice n_atoms round calculator model_labelled scale note
""".split()  # noqa: SIM905
STORED_FIELDS = [
    *_COPIED_FIELDS,
    *(
        "sites",
        "elements",
        "decomposition",
        "decomposition_ids",
        "index",
        "chosen",
        "campaign",
        "calculation",
    ),
]


def build_table(content: ReportContent, row_count: int) -> dict[str, Any]:
    """Return the first `row_count` rows as `columns` and `sites`. Columns without a value are left out."""
    rows = content.rows[:row_count]
    columns = {key: [_round_number(row.get(key)) for row in rows] for key in _COPIED_FIELDS}
    if rows and rows[0].get("calculator") == NETWORK:
        columns["predicted"] = columns["e_above_hull"]
    columns["novelty"] = list(map(classify_novelty, rows))
    columns["kind"] = [classify_perovskite(content.prototype or "", row.get("sites", {})) for row in rows]
    columns["decomposition"] = list(map(_list_phases, rows))
    return {
        "columns": {
            key: values
            for key, values in columns.items()
            if key in ("formula", "e_above_hull") or any(value is not None for value in values)
        },
        "sites": [[site, [row["sites"][site] for row in rows]] for site in content.sites],
    }


def _round_number(value: Any) -> Any:
    """Round a float, and replace one that JSON cannot hold by None. Other values are unchanged."""
    if isinstance(value, float):
        return round(value, _DECIMALS) if math.isfinite(value) else None
    return value


def _list_phases(row: Row) -> list[tuple[str, float, str | None]] | None:
    """The formula, the fraction of the atoms and the reference's id of each competing phase."""
    identifiers = row.get("decomposition_ids") or {}
    phases = (row.get("decomposition") or {}).items()
    return [(formula, round(fraction, 4), identifiers.get(formula)) for formula, fraction in phases] or None
