"""The queue against stock FireWorks, and reading a VASP run against pymatgen.

Times are CPU seconds of this process and its mongod together, so they hold on a busy machine.
"""

import gzip
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from itertools import islice, permutations
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from fireworks import Firework, FWorker, LaunchPad, PyTask, Workflow
from fireworks.core.rocket import Rocket
from harness import create_parser, print_figures, time_call
from pymatgen.io.vasp import Vasprun

from dft.calculators.replay import Replay
from dft.calculators.vasp import Vasp
from dft.core.crystal import Crystal
from dft.curation.vasp_run import parse_vasp_run
from dft.store import Store, open_store
from dft.workflows import Job, Queue
from dft.workflows.attempt import WorkerContext
from dft.workflows.launchpad import WorkerLaunchPad
from dft.workflows.state import JobStates
from dft.workflows.task import Calculate
from dft.workflows.worker import create_fworker, run_worker
from screening.results.status import get_campaign_status

SITES = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]]) / 2
RUNS = (
    "si_double_relax/vasprun.xml.relax2",
    "lialsio4_double_relax/vasprun.xml.relax2",
    "fe2o3_gga_u/vasprun.xml",
)
Meter = Callable[[Callable[[], Any], int], float]


def create_jobs(count: int) -> list[Job]:
    priorities = np.random.default_rng(0).random(count)
    jobs = []
    for (a, b, c, d), priority in zip(
        islice(permutations(range(19, 37), 4), count), priorities, strict=False
    ):
        starts = [
            Crystal(np.diag([4, 4, 4 * ratio]), np.array([a, b, c, c, d]), SITES) for ratio in (0.9, 1.1)
        ]
        jobs.append(Job(starts, priority))
    return jobs


@contextmanager
def open_empty_store() -> Iterator[tuple[Store, Path, Meter]]:
    """Also yield a function that returns the mean milliseconds of repeated calls."""
    with tempfile.TemporaryDirectory() as name, open_store(Path(name)) as store, chdir(name):
        (mongod,) = (child for child in psutil.Process().children(recursive=True) if child.name() == "mongod")

        def read_cpu_time() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in (psutil.Process(), mongod))

        def measure_ms(call: Callable[[], Any], repeats: int) -> float:
            return 1000 * time_call(lambda: [call() for _ in range(repeats)], read_cpu_time)[1] / repeats

        yield store, Path(name), measure_ms


def create_stock_launchpad(store: Store) -> LaunchPad:
    launchpad = LaunchPad(store.uri, name=store.db.name, uri_mode=True, strm_lvl="ERROR")
    launchpad.reset("", require_password=False)
    return launchpad


def measure_submission(count: int) -> dict[str, float]:
    jobs = create_jobs(count)

    def build_workflow(job: Job) -> Workflow:
        spec = {"starts": [start.to_row() for start in job.starts], "_priority": float(job.priority)}
        return Workflow([Firework(Calculate(), spec, name=job.starts[0].formula)])

    with open_empty_store() as (store, _, measure_ms):
        launchpad, sample = create_stock_launchpad(store), iter(jobs)
        stock_ms = measure_ms(lambda: launchpad.add_wf(build_workflow(next(sample))), 1000)
    with open_empty_store() as (store, directory, measure_ms):
        queue = Queue(store, directory)
        hullscan_ms = measure_ms(lambda: queue.submit(jobs, Vasp()), 1) / len(jobs)
        figures = {
            "submitted": len(jobs),
            "add_wf_per_s": 1000 / stock_ms,
            "submit_per_s": 1000 / hullscan_ms,
        }
        return (
            figures
            | {"submit_speedup": stock_ms / hullscan_ms}
            | measure_lookups(store, directory, measure_ms, "all")
        )


def measure_lookups(store: Store, directory: Path, measure_ms: Meter, label: str) -> dict[str, float]:
    store.campaigns.upsert_documents([{"_id": "benchmark", "settings": {}, "state": "running", "notes": []}])
    launchpad, fworker, queue = (
        WorkerLaunchPad(store, WorkerContext(directory)),
        create_fworker(["vasp"]),
        Queue(store, directory),
    )

    def check_out_job() -> None:
        firework, _ = launchpad.checkout_fw(fworker, "")
        assert firework and JobStates(store).claim_calculation(firework.spec["calculation"], {})

    return {
        f"status_ms_{label}": measure_ms(lambda: get_campaign_status(store), 50),
        f"recover_ms_{label}": measure_ms(queue.recover_runs, 100),
        f"checkout_ms_{label}": measure_ms(check_out_job, 200),
    }


def measure_small_queue() -> dict[str, float]:
    with open_empty_store() as (store, directory, measure_ms):
        Queue(store, directory).submit(create_jobs(1000), Vasp())
        return measure_lookups(store, directory, measure_ms, "1000")


def measure_overhead(count: int = 200) -> dict[str, float]:
    """A whole replay job, with its claim and its entry, against a stock rocket that does nothing."""
    with open_empty_store() as (store, directory, measure_ms):
        (directory / "table.csv").write_text("A,B,C,D,e_form\nK,Ca,Sc,Ti,0.1\n")
        replay = Replay(table=directory / "table.csv", sites=("A", "B", "C C", "D"))
        cells = [
            Crystal(np.eye(3) * (4 + n / 1000), np.array([19, 20, 21, 21, 22]), SITES)
            for n in range(count + 1)
        ]
        Queue(store, directory).submit([Job([cell]) for cell in cells], replay)
        run_worker(store, WorkerContext(directory), max_jobs=1)  # loads the table
        hullscan_ms = measure_ms(lambda: run_worker(store, WorkerContext(directory)), 1) / count
        assert store.db.entries.count_documents({}) == count + 1
    with open_empty_store() as (store, _, measure_ms):
        launchpad = create_stock_launchpad(store)
        for _ in range(count + 1):
            launchpad.add_wf(Firework(PyTask(func="os.getpid")))
        rocket = Rocket(launchpad, FWorker(), None)
        rocket.run()
        stock_ms = measure_ms(rocket.run, count)
    return {"job_ms": hullscan_ms, "stock_empty_rocket_ms": stock_ms, "job_speedup": stock_ms / hullscan_ms}


def measure_reading(data: Path) -> dict[str, float]:
    figures = {}
    warnings.simplefilter("ignore")  # about the absent POTCARs
    with open_empty_store() as (store, directory, measure_ms):
        file = directory / "vasprun.xml"
        for run in RUNS:
            file.write_bytes(gzip.decompress((data / "vasp_runs" / f"{run}.gz").read_bytes()))
            parse_vasp_run(file), Vasprun(file)  # imports
            hullscan_ms = measure_ms(
                lambda: JobStates(store).ingest_entry(os.urandom(8).hex(), parse_vasp_run(file)[0]), 30
            )
            stock_ms = measure_ms(lambda: Vasprun(file), 5)
            name = run.split("_")[0]
            figures |= {
                f"{name}_ingest_ms": hullscan_ms,
                f"{name}_vasprun_ms": stock_ms,
                f"{name}_speedup": stock_ms / hullscan_ms,
            }
    return figures


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--candidates", type=int, default=64_914, help="by default as many as the paper had")
    options = parser.parse_args()
    os.environ.pop("HULLSCAN_MONGODB_URI", None)
    figures = (
        measure_submission(options.candidates)
        | measure_small_queue()
        | measure_overhead()
        | measure_reading(options.data.resolve())
    )
    print_figures(figures, options.json)
