"""Run a replay campaign on two Ray nodes while its processes are killed at random, then audit the store."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from harness import create_parser, print_figures

from dft.core.files import get_cache_directory
from dft.hull import load_reference
from dft.store import open_store
from dft.store.repository import retry_on_disconnect
from screening.campaign.file import EXAMPLE, read_settings
from screening.engine.screen import screen
from screening.spaces import build_space
from training.model import Model

# The command line fragment that identifies each kind of process among this one's descendants.
COMMAND_PATTERNS = {
    "actor": "ray::ScreeningActor",
    "node": "raylet/raylet",
    "worker": "workflows.local",
    "mongod": "bin/mongod",
}
KINDS = [*COMMAND_PATTERNS, "driver"]
TIMEOUT_SECONDS = 3000


def prepare_campaign(
    directory: Path, rounds: int, budget: int, random: np.random.Generator
) -> dict[int, dict]:
    """Write the campaign and its table of synthetic energies, and return the table's rows by index."""
    example = read_settings(EXAMPLE)
    pq.write_table(
        pq.read_table(example.reference).drop_columns("model_labelled"), directory / "hull.parquet"
    )
    hull = load_reference(directory / "hull.parquet").hull
    table = screen(build_space(example.space), Model.load(), hull, cutoff=np.inf).table
    e_form = table["e_form"].to_numpy() + random.normal(0, 0.05, len(table))
    table = table.drop_columns("e_form").append_column("e_form", pa.array(e_form))
    pq.write_table(table, directory / "table.parquet")
    settings = {
        "space": {"elements": example.space.elements},
        "reference": "hull.parquet",
        "calculator": "replay",
        "replay": {
            "table": "table.parquet",
            "sites": ["A", "B", "C C", "D"],
            "table_scale": hull.scale,
            "pre_relax": False,
        },
        **{"rounds": rounds, "budget": budget, "cutoff": 10, "stop_below": 0, "workers": 2, "actors": 2},
    }
    (directory / "soak.yaml").write_text(json.dumps(settings))
    return {row["index"]: row for row in table.to_pylist()}


class ServiceGroup:
    """The head, a second node and the driver. Whichever of the last two has died is started again."""

    def __init__(self, directory: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.directory, self.address = directory, f"127.0.0.1:{port}"
        self.head = self.start_process("node", "--port", str(port))
        self.node = self.start_process("node", "--join", self.address)
        while (directory / "log").read_text().count("Ray runs at") < 2:
            assert self.head.poll() is None, (directory / "log").read_text()
            time.sleep(0.2)
        self.driver = self.start_driver()

    def start_process(self, *arguments: str, **variables: str) -> subprocess.Popen:
        with (self.directory / "log").open("a") as log:
            command = [sys.executable, "-m", "screening", *arguments]
            return subprocess.Popen(
                command, cwd=self.directory, env=os.environ | variables, stdout=log, stderr=log
            )

    def start_driver(self) -> subprocess.Popen:
        token = str(get_cache_directory() / "ray" / "token")
        ray_variables = {"RAY_ADDRESS": self.address, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": token}
        return self.start_process("run", "soak.yaml", **ray_variables)

    def restart_dead(self) -> None:
        if self.node.poll() is not None:
            self.node = self.start_process("node", "--join", self.address)
        if self.driver.poll() == -9:
            self.driver = self.start_driver()

    def find_processes(self, kind: str) -> list[psutil.Process]:
        if kind == "driver":
            return [psutil.Process(self.driver.pid)]
        found = []
        for process in psutil.Process(self.node.pid if kind == "node" else None).children(recursive=True):
            with suppress(psutil.Error):
                arguments = process.cmdline()
                if COMMAND_PATTERNS[kind] in " ".join(arguments if kind == "worker" else arguments[:1]):
                    found.append(process)
        return found

    def stop_processes(self) -> None:
        for process in (self.driver, self.node, self.head):
            process.terminate()
            process.wait()


def inject_faults(
    services: ServiceGroup, store, total: int, kills: int, random: np.random.Generator
) -> tuple[Counter, int]:
    """Kill at random points of the campaign's progress. Returns the kills and a second driver's status."""
    scheduled = sorted((random.uniform(0, 0.8), KINDS[n % len(KINDS)]) for n in range(kills))
    kill_counts: Counter = Counter()
    second_status, deadline = None, time.monotonic() + TIMEOUT_SECONDS
    while services.driver.poll() in (None, -9):
        assert time.monotonic() < deadline, "the campaign has stalled"
        services.restart_dead()
        time.sleep(random.uniform(0.05, 0.4))
        progress = (
            retry_on_disconnect(lambda: store.db.calculations.count_documents({"state": "done"})) / total
        )
        if second_status is None and progress:
            # Its workers are paused meanwhile, so that the first driver cannot finish.
            second_status = try_second_driver(services)
        for point in (point for point in scheduled if point[0] <= progress):
            with suppress(psutil.Error):
                if targets := services.find_processes(point[1]):
                    targets[random.integers(len(targets))].kill()
                    kill_counts[point[1]] += 1
                    scheduled.remove(point)
                    break
    return kill_counts, second_status


def try_second_driver(services: ServiceGroup) -> int:
    workers = services.find_processes("worker")
    for worker in workers:
        worker.suspend()
    status = services.start_driver().wait()
    for worker in workers:
        worker.resume()
    return status


def audit_results(store, directory: Path, expected_rows: dict[int, dict]) -> dict:
    results = list(store.db.results.find())
    rows = [expected_rows[result["index"]] for result in results]
    formulas, e_form = [row["formula"] for row in rows], [row["e_form"] for row in rows]
    reference = load_reference(directory / "hull.parquet").hull
    fresh = reference.add(formulas, e_form, reference.scale)
    errors = fresh.e_above_hull(formulas, e_form) - [result["e_above_hull"] for result in results]
    return {
        "rounds_done": store.db.rounds.count_documents({"stage": "done"}),
        "distinct_results": len({result["index"] for result in results}),
        **{
            name: store.db[name].count_documents({})
            for name in ("candidates", "calculations", "entries", "results")
        },
        "hull_equals_fresh": store.db.campaigns.distinct("hull") == [fresh.version],
        "largest_distance_error": float(np.abs(errors).max()),
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    for name, default in {"rounds": 10, "budget": 150, "kills": 55, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    random, total = np.random.default_rng(options.seed), options.rounds * options.budget
    with tempfile.TemporaryDirectory() as name, open_store(Path(name) / "campaign") as store:
        directory = Path(name)
        expected_rows = prepare_campaign(directory, options.rounds, options.budget, random)
        services = ServiceGroup(directory)
        try:
            kills, second_status = inject_faults(services, store, total, options.kills, random)
        finally:
            if services.driver.poll() != 0:
                print((directory / "log").read_text()[-6000:], file=sys.stderr)
            services.stop_processes()
        figures = {"kills": kills.total(), "by_kind": dict(kills), "second_driver_status": second_status}
        figures |= {"driver_status": services.driver.returncode, "expected_results": total}
        print_figures(figures | audit_results(store, directory, expected_rows), options.json)
