"""What every benchmark shares: its arguments, its clock and its output."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    default = Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument(
        "--data", type=Path, default=default, help="the directory of the public DFT data sets"
    )
    return parser


def time_call(
    function: Callable[[], Any], clock: Callable[[], float] = time.process_time
) -> tuple[Any, float]:
    """The result and its seconds: by default this process's CPU time, which compares core for core."""
    start = clock()
    result = function()
    return result, clock() - start


def measure_best_time(function: Callable[[], object], runs: int = 3) -> float:
    return min(time_call(function)[1] for _ in range(runs))


def print_figures(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:44} {value:,.4g}" if isinstance(value, float) else f"{name:44} {value}")
