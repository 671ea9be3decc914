"""The engine by the wall clock, on an idle machine. `--parts` chooses among these; the default is the first.

filter      the whole ABC2D space through the command, with and without a reference, against a complete
            exact run over 358,800 of its compounds and against the `--baseline` command
relax       `screen --relax` on the whole space against `screen` alone, and the paper's counts of finds
end-members what the network's shortlist of end members misses, against relaxing them all
scaling     two Ray actors against one
memory      the largest actor on ABXYZ, a space ten times as large
prototype   the filter and the exact path on a prototype that nothing was tuned for
start       small commands against importing torch
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from harness import create_parser, print_figures, time_call

from dft.calculators.potential import Potential
from dft.core.elements import PEROVSKITE_ELEMENTS
from dft.hull import Hull
from screening.cluster.resources import count_allocated_cpus, count_allocated_gpus
from screening.engine.cluster import ray_cluster
from screening.engine.relax import relax_decorations
from screening.engine.screen import screen
from screening.engine.targets import load_optional_reference
from screening.spaces import PrototypeSpace, SpaceSettings, build_space
from screening.stability.end_members import list_end_members, shortlist_end_members
from training.model import Model

HULLSCAN = [sys.executable, "-m", "screening"]
time_by_wall_clock = partial(time_call, clock=time.perf_counter)


def load_model_and_hull(reference: Path | None) -> tuple[Model, Hull | None]:
    phases = load_optional_reference(reference)
    return Model.load(), phases and phases.hull


def build_random_space(count: int) -> PrototypeSpace:
    elements = np.random.default_rng(0).choice(PEROVSKITE_ELEMENTS, count, replace=False)
    return build_space(SpaceSettings(elements=elements.tolist()))


def build_screen_command(out: Path, reference: Path | None, *options: str) -> list[str]:
    return [
        *HULLSCAN,
        "screen",
        "--out",
        str(out),
        *options,
        *([f"--reference={reference}"] * bool(reference)),
    ]


def time_command(command: list[str]) -> float:
    return time_by_wall_clock(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))[1]


def read_cpu_clock() -> float:
    """CPU seconds of this process and all that it has started: they show whether the machine was idle."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def measure_filter(reference: Path | None, out: Path) -> dict[str, float]:
    outputs = {"reference": reference, "direct": None} if reference else {"direct": None}
    return {
        f"{output}_{name}": value
        for output, path in outputs.items()
        for name, value in measure_output(path, out.with_stem(output)).items()
    }


def measure_output(reference: Path | None, out: Path) -> dict[str, float]:
    """The filtered time includes start-up and the filter's fit. The exact one includes neither."""
    figures = {}
    if options.baseline:
        arguments = build_screen_command(out.with_stem(f"baseline-{out.stem}"), reference)[len(HULLSCAN) :]
        figures["baseline_seconds"] = time_command([options.baseline, *arguments])
    seconds, cpu_seconds = time_call(
        lambda: time_command(build_screen_command(out, reference)), read_cpu_clock
    )
    table = pq.read_table(out)
    metadata = json.loads(table.schema.metadata[b"hullscan"])

    whole, part, model_and_hull = (
        build_space(SpaceSettings()),
        build_random_space(26),
        load_model_and_hull(reference),
    )
    with ray_cluster(dashboard=False):
        screen(build_random_space(12), *model_and_hull, exact=True, keep_actors=True)
        exact = screen(part, *model_and_hull, exact=True)
    expected = whole.index(part.numbers(exact.table["index"]))
    _, ours, theirs = np.intersect1d(table["index"], expected, return_indices=True)
    differences = table["e_above_hull"].to_numpy()[ours] - exact.table["e_above_hull"].to_numpy()[theirs]
    exact_seconds = exact.seconds * whole.size / part.size
    return figures | {
        "filtered_seconds": seconds,
        "filtered_cpu_seconds": cpu_seconds,
        "filtered_finds": len(table),
        "audited_recall": metadata["recall"],
        "audited_recall_error": metadata["recall_error"],
        "exact_seconds": exact.seconds,
        "exact_finds": len(expected),
        "exact_whole_space_seconds_extrapolated": exact_seconds,
        "filter_speedup": exact_seconds / seconds,
        "true_recall": len(ours) / len(expected),
        "largest_difference": float(np.abs(differences).max()),
    }


def measure_relaxation(reference: Path | None, out: Path) -> dict[str, float]:
    """Under the four limits, Schmidt et al. (2021) found 325, 2,405, 8,681 and 21,333."""
    space = ["--elements", ",".join(build_random_space(options.element_count).elements)]
    screen_seconds = time_command(build_screen_command(out, reference, *space))
    seconds = time_command(build_screen_command(out, reference, *space, "--relax"))
    table = pq.read_table(out)
    figures = {
        "screen_seconds": screen_seconds,
        "screen_and_relax_seconds": seconds,
        "relax_time_ratio": seconds / screen_seconds,
        "relaxed_compounds": len(table),
        "relaxed_without_energy": table["e_form"].null_count,
        "relaxed_known_compositions": len(table) - table["known_id"].null_count,
    }
    for name, column in (("with_end_members", "e_above_hull"), ("reference_only", "e_above_reference")):
        for limit in (0, 0.05, 0.1, 0.15):
            figures[f"under_{limit}_{name}"] = int((table[column].to_numpy() < limit).sum())
    return figures


def measure_end_members(reference: Path | None, out: Path) -> dict[str, float]:
    """For a sample of a screen's results, on a prototype that the model was trained on and on two others."""
    (model, hull), figures = load_model_and_hull(reference), {}
    assert hull is not None, "this part needs the reference"
    for name, count in (("ABC2D", 200), ("quaternary-heusler", 40), ("double-perovskite", 20)):
        space = build_space(SpaceSettings(prototype=name, elements=list(build_random_space(30).elements)))
        indices = screen(space, model, hull, top=10 * count).table["index"].to_numpy()[::10]
        members = list_end_members(space.prototype, space.numbers(indices))
        e_form = relax_decorations(space.prototype, members, Potential())["e_form"].to_numpy()
        depths = np.nan_to_num(hull.energy(members, space.amounts) - e_form).clip(0)
        kept = shortlist_end_members(space.prototype, members, hull, model)
        figures |= {
            f"{name}_end_members": len(members),
            f"{name}_shortlisted": len(kept),
            f"{name}_below_hull": int(np.count_nonzero(depths)),
            f"{name}_missed": int(np.delete(depths, kept).astype(bool).sum()),
            f"{name}_deepest_missed": float(np.delete(depths, kept).max(initial=0)),
        }
    return figures


def measure_scaling(reference: Path | None, out: Path) -> dict[str, float]:
    space, model_and_hull = build_random_space(26), load_model_and_hull(reference)
    with ray_cluster(dashboard=False):
        screen(build_random_space(14), *model_and_hull, exact=True, actors=2, keep_actors=True)
        runs = [
            screen(space, *model_and_hull, exact=True, actors=count, keep_actors=True) for count in (1, 2) * 2
        ]
    one, two = (min(runs[first::2], key=lambda screening: screening.seconds) for first in (0, 1))
    return {
        "one_actor_compounds_a_second": space.size / one.seconds,
        "two_actors_compounds_a_second": space.size / two.seconds,
        "two_actors_speedup": one.seconds / two.seconds,
        "same_table": one.table.equals(two.table),
    }


def measure_memory(reference: Path | None, out: Path) -> dict[str, float]:
    actor = driver = 0
    command = build_screen_command(out, reference, "--prototype", "ABXYZ", "--actors", "1")
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                driver = max(driver, read_peak_memory(process))
                actors = [
                    child for child in process.children(recursive=True) if child.name().startswith("ray::")
                ]
                actor = max([actor, *map(read_peak_memory, actors)])
            time.sleep(0.5)
    metadata = json.loads(pq.read_schema(out).metadata[b"hullscan"])
    return {
        "large_compounds": metadata["screened"],
        "large_audited_recall": metadata["recall"],
        "large_actor_peak_gb": actor / 1e9,
        "large_driver_peak_gb": driver / 1e9,
    }


def read_peak_memory(process: psutil.Process) -> int:
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def measure_other_prototype(reference: Path | None, out: Path) -> dict[str, float]:
    space, model_and_hull = (
        build_space(SpaceSettings(prototype="quaternary-heusler")),
        load_model_and_hull(reference),
    )
    filtered, exact = (screen(space, *model_and_hull, exact=exact) for exact in (False, True))
    return {
        "heusler_compounds": space.size,
        "heusler_exact_seconds": exact.seconds,
        "heusler_filtered_seconds": filtered.seconds,
        "heusler_finds": exact.passed,
        "heusler_true_recall": float(np.isin(exact.table["index"], filtered.table["index"]).mean()),
    }


def measure_start_up(reference: Path | None, out: Path) -> dict[str, float]:
    commands = {
        "import_torch": [sys.executable, "-c", "import torch"],
        "help": [*HULLSCAN, "--help"],
        "predict": [*HULLSCAN, "predict", "KMgF2H"],
        "small_screen": build_screen_command(out, None, "--elements", "K,Na,Mg,F,H,O"),
    }
    return {
        f"{name}_seconds": min(time_command(command) for _ in range(2)) for name, command in commands.items()
    }


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parts = {
        "filter": measure_filter,
        "relax": measure_relaxation,
        "end-members": measure_end_members,
        "scaling": measure_scaling,
        "memory": measure_memory,
        "prototype": measure_other_prototype,
        "start": measure_start_up,
    }
    parser.add_argument("--parts", nargs="+", choices=parts, default=["filter"])
    parser.add_argument("--baseline", help="the `hullscan` executable of another release, to time as well")
    parser.add_argument("--element-count", type=int, default=64, help="fewer give `relax` a smaller space")
    options = parser.parse_args()
    file = options.data / "reference" / "mp_hull.parquet"
    figures = {"cpus": count_allocated_cpus(), "gpus": count_allocated_gpus(), "reference": file.exists()}
    with tempfile.TemporaryDirectory() as directory:
        for name in options.parts:
            figures |= parts[name](file if file.exists() else None, Path(directory) / f"{name}.parquet")
    print_figures(figures, options.json)
