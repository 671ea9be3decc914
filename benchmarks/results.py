"""Status, exports and the report on a synthetic campaign of the paper's size, and queries at a million.

Times are the CPU time of Python and mongod together. Those of the page are the browser's wall time, until the
next frame is drawn. Needs chromium.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil
from harness import create_parser, print_figures, time_call
from pymongo import IndexModel
from synthetic_campaign import fill_store, generate_results

from dft.store import Store, open_store
from dft.store.schema import INDEXES
from screening.query import Filters, build_mongo_filter, query
from screening.results.export import export_results
from screening.results.report.page import write_report
from screening.results.report.payload import STRUCTURES_PER_BLOCK
from screening.results.status import get_campaign_status

QUERIES = {
    "elements": {"elements": ["O", "N"]},
    "site": {"sites": {"B": ["H"]}},
    "distance": {"max_distance": 0.05},
    "gap": {"min_gap": 1, "max_gap": 2, "max_distance": 0.1},
    "magnetic": {"magnetic": True},
    "round": {"round": 2},
    "calculator": {"calculator": "vasp"},
    "formula": {"formula": "KMgF2H"},
}
PAGE_STATES = {
    "all_rows": "max=",
    "filter": "max=&elements=O&novelty=new",
    "search": "max=&search=K+inverted",
    "sort": "max=&sort=formula",
}
MEASURE_NAVIGATION = """async (state) => {
    const start = performance.now();
    location.hash = state;
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return (performance.now() - start) / 1000;
}"""


def measure_seconds(function: Callable[[], object]) -> float:
    def read_cpu_time() -> float:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    return time_call(function, read_cpu_time)[1]


def measure_paper_size(store: Store, directory: Path, size: int) -> dict[str, float]:
    def time_command(*arguments: str) -> float:
        line = [sys.executable, "-m", "screening", *arguments, "--dir", str(directory)]
        return measure_seconds(lambda: subprocess.run(line, check=True, capture_output=True))

    fill_store(store, size, checks=True)
    figures = {
        "query_all_s": measure_seconds(lambda: query(store)),
        "query_command_s": time_command("query", "--elements", "O"),
        "export_csv_s": measure_seconds(lambda: export_results(store, directory / "all.csv")),
        "export_parquet_s": measure_seconds(lambda: export_results(store, directory / "all.parquet")),
        "report_s": measure_seconds(lambda: write_report(store, directory / "report.html")),
        "report_command_s": time_command("report"),
        "report_mb": (directory / "report.html").stat().st_size / 1e6,
    } | measure_in_browser(directory / "report.html")
    store.db.calculations.update_many({}, {"$set": {"state": "waiting"}})
    return figures | {
        "status_s": measure_seconds(lambda: get_campaign_status(store)),
        "status_command_s": time_command("status"),
    }


def measure_in_browser(file: Path) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()
        page.goto(file.as_uri(), wait_until="commit")
        page.wait_for_selector("body[data-loaded]")
        figures = {
            "page_usable_s": page.evaluate("performance.getEntriesByName('table-drawn')[0].startTime") / 1000
        }
        figures["page_charts_s"] = page.evaluate("performance.now()") / 1000
        figures |= {
            f"page_{name}_s": page.evaluate(MEASURE_NAVIGATION, state) for name, state in PAGE_STATES.items()
        }
        return figures | {
            "page_structures": STRUCTURES_PER_BLOCK * page.locator("[id^=block-structures]").count()
        }


def measure_large_queries(store: Store, calculated: int, size: int) -> dict[str, object]:
    """The best 100 of each query: its milliseconds, and how many documents the server had to read."""
    store.db.results.drop_indexes()  # building them afterwards is far faster
    for start in range(calculated, size, 50_000):
        store.results.insert_missing(
            generate_results(range(start, min(start + 50_000, size)), size, "synthetic")
        )
    store.db.results.create_indexes([IndexModel(keys) for keys in INDEXES["results"]])
    figures: dict[str, object] = {"results": store.db.results.estimated_document_count()}
    for name, filters in QUERIES.items():
        figures[f"{name}_ms"] = 100 * measure_seconds(
            lambda f=filters: [query(store, limit=100, **f) for _ in range(10)]
        )
        plan = (
            store.db.results.find(build_mongo_filter(Filters(**filters)))
            .sort("e_above_hull")
            .limit(100)
            .explain()
        )
        figures[f"{name}_documents_read"] = plan["executionStats"]["totalDocsExamined"]
        figures[f"{name}_uses_an_index"] = "COLLSCAN" not in str(plan["queryPlanner"]["winningPlan"])
    return figures


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--campaign", type=int, default=65_000, help="results in the campaign")
    parser.add_argument("--results", type=int, default=1_000_000, help="results under the queries")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, open_store(Path(temporary)) as store:
        figures = measure_paper_size(store, Path(temporary), options.campaign)
        print_figures(figures | measure_large_queries(store, options.campaign, options.results), options.json)
