"""Render a report's content as one HTML file."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from dft.core.errors import InputError
from dft.core.files import check_replaceable, write_atomically
from screening.results.ownership import is_report_output
from screening.results.report import charts, payload
from screening.results.report.content import ReportContent
from screening.results.report.elements import list_table_cells
from screening.results.report.from_campaign import read_campaign
from screening.results.report.summary import build_summary
from screening.results.report.table import MAX_ROWS, build_table

if TYPE_CHECKING:
    from dft.store import Store

MAX_PAGE_BYTES = 15_000_000
_MARKUP_BYTES = 200_000  # reserved for the page's own HTML, CSS and JavaScript
_MIN_HISTOGRAM_SIZE = 10  # results
_ASSETS = files("screening.results.report") / "assets"
_STYLES = ("page", "finds", "panel", "print")
_SCRIPTS = "dom payload columns filters controls table csv charts crystal hull commands panel main".split()  # noqa: SIM905


def write_report(
    store: Store,
    out: Path,
    campaign: str | None = None,
    *,
    force: bool = False,
    directory: Path | None = None,
) -> None:
    """Write a self-contained HTML page about a campaign.

    Args:
        store: The database.
        out: The output file.
        campaign: The campaign's name; optional if the store has only one.
        force: Replace `out` even if it is not an earlier report.
        directory: The campaign's directory, for the commands that the page shows.

    Raises:
        InputError: The campaign is unknown or ambiguous, or `out` cannot be written or holds other data.
    """
    _write_page(lambda: read_campaign(store, campaign, directory), out, force)


def write_file_report(path: Path, out: Path, *, force: bool = False) -> None:
    """As `write_report`, about `path`: a Parquet file of `hullscan screen`, `relax` or `verify`."""
    from screening.results.report.from_file import read_result_file

    if out.exists() and path.exists() and out.samefile(path):
        raise InputError(f"{out}: is also the input, which would be overwritten")
    _write_page(lambda: read_result_file(path), out, force)


def _write_page(read_content: Callable[[], ReportContent], out: Path, force: bool) -> None:
    check_replaceable(out, "report", is_report_output, force)
    page = _render_page(read_content())
    try:
        with write_atomically(out) as path:
            path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}") from error


def _render_page(content: ReportContent) -> str:
    libraries, figures = payload.read_libraries(), _build_figures(content)
    blocks = {name: payload.compress_text(script) for name, script in libraries.items()}
    blocks["figures"] = payload.compress_json(figures)
    available = MAX_PAGE_BYTES - _MARKUP_BYTES - sum(map(len, blocks.values()))
    row_count = min(len(content.rows), MAX_ROWS)
    while len(table := payload.compress_json(_describe_table(content, row_count))) > 0.8 * available:
        row_count = int(row_count * 0.75 * available / len(table))
    structures = payload.build_structure_blocks(content, row_count, available - len(table))
    blocks |= {"table": table} | {f"structures-{index}": block for index, block in enumerate(structures)}
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["count"] = lambda number: "–" if number is None else f"{number:,.0f}"
    return environment.from_string(_read_asset("page.html")).render(
        content=content,
        written=datetime.now(UTC),
        summary=build_summary(content),
        row_count=row_count,
        cells=list_table_cells({symbol for row in content.rows for symbol in row["elements"]}),
        funnel=_build_funnel(content),
        figures=figures,
        style="\n".join(_read_asset(f"{name}.css") for name in _STYLES),
        script=script,
        # The page's policy lets these scripts run, and nothing else run or load.
        hashes=map(payload.compute_script_hash, [script, *libraries.values()]),
        blocks=blocks,
    )


def _read_asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _describe_table(content: ReportContent, row_count: int) -> dict[str, Any]:
    lists_all_rows = content.lists_all_rows or not content.finds
    return build_table(content, row_count) | {
        "title": content.title,
        "threshold": content.threshold,
        "defaultMaxDistance": "" if lists_all_rows else str(content.threshold),
        "potential": content.potential,
        "exportArguments": content.export_arguments,
        "structuresPerBlock": payload.STRUCTURES_PER_BLOCK,
    }


def _build_funnel(content: ReportContent) -> list[dict[str, Any]]:
    if not (status := content.status):
        return []
    passed = [each["passed"] for each in status["by_round"] if each["passed"] is not None]
    steps = {
        "in the space": status["space_size"],
        "under the cutoff, latest round": passed[-1] if passed else None,
        "sent to a calculator": sum(each["selected"] or 0 for each in status["by_round"]) or None,
        "calculated": status["results"],
        f"finds, within {content.threshold:g} eV/atom": status["finds"],
        "on or below the hull": sum(row["e_above_hull"] <= charts.ON_HULL for row in content.finds),
    }
    counts = {label: count for label, count in steps.items() if count is not None}
    widest = math.log1p(max(counts.values())) or 1
    return [{"label": label, "count": n, "width": math.log1p(n) / widest} for label, n in counts.items()]


def _build_figures(content: ReportContent) -> dict[str, charts.Figure]:
    results, threshold = content.compounds, content.threshold
    if not results:
        return {}
    figures = {
        "binary": charts.plot_binary_hull(results),
        "parity": charts.plot_parity(results, threshold),
        "distances": charts.plot_distances(results, threshold)
        if len(results) >= _MIN_HISTOGRAM_SIZE
        else None,
        "errors": charts.plot_error_by_element(results),
    }
    if content.status:
        figures["discovery"] = charts.plot_discovery(results, content.calculation_ids, threshold)
    return {key: figure for key, figure in figures.items() if figure}
