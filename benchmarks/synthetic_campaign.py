"""A campaign of random numbers and any size, on which status, queries, exports and reports are tried."""

from datetime import UTC, datetime, timedelta
from hashlib import md5
from zlib import crc32

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS
from dft.core.entry import MP2020, Entry
from dft.store import Store

ROUNDS = 3
POSITIONS = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]]) / 2


def fill_store(
    store: Store, size: int, name: str = "synthetic", *, structures: bool = True, checks: bool = False
) -> list[dict]:
    """Store a finished campaign with `size` results, and return them.

    Without `checks` they lack the fields on novelty and phonons, as those of 0.2.0 do.
    """
    results = generate_results(range(size), size, name)
    if checks:
        results = [result | generate_checks(result) for result in results]
    start = datetime.now(UTC) - timedelta(seconds=size)
    campaign = {"_id": name, "prototype": "ABC2D", "sites": list("ABCD"), "space_size": 15_249_024}
    campaign |= {"settings": {"rounds": ROUNDS, "threshold": 0.1}, "state": "finished", "started": start}
    store.campaigns.upsert_documents([campaign])
    for number in range(1, ROUNDS + 1):
        figures = {
            "screened": 15_249_024,
            "passed": 2 * size,
            "mae": 0.1 / number,
            "compounds_per_second": 5e5,
        }
        figures["selected"] = sum(result["round"] == number for result in results)
        keys = {"_id": f"{name}:{number}", "campaign": name, "round": number, "stage": "done"}
        store.rounds.upsert_documents([keys | figures])
    store.results.insert_missing(results)
    store.candidates.insert_missing(
        {key: r[key] for key in ("_id", "campaign", "calculation")} for r in results
    )
    store.calculations.insert_missing(
        (
            {"_id": result["calculation"], "formula": result["formula"], "folder": result["folder"]}
            | {"state": "done", "finished": start + timedelta(seconds=result["index"])}
            for result in results
        ),
    )
    if structures:
        store.entries.add_entries(map(build_entry, results))
    return results


def generate_results(indices: range, size: int, name: str) -> list[dict]:
    random, count = np.random.default_rng(indices.start), len(indices)
    elements = np.array(PEROVSKITE_ELEMENTS)[random.random((count, 64)).argpartition(4)[:, :4]].tolist()
    distances = (random.gamma(4, 0.05, count) - 0.05).tolist()
    errors = random.laplace(0, 0.03, count).tolist()
    gaps = (random.uniform(0, 6, count) * (random.random(count) < 0.15)).tolist()
    moments = (random.normal(0, 2, count) * (random.random(count) < 0.2)).tolist()
    results = []
    for index, (a, b, c, d), distance, error, gap, moment in zip(
        indices, elements, distances, errors, gaps, moments, strict=True
    ):
        calculation = md5(f"{name}:{index}".encode()).hexdigest()
        results.append(
            {"_id": f"{name}:{index}", "campaign": name, "index": index, "round": 1 + ROUNDS * index // size}
            | {"formula": f"{a}{b}{c}2{d}", "sites": dict(A=a, B=b, C=c, D=d), "elements": [a, b, c, d]}  # noqa: C408
            | {"c_over_a": 1 + error, "e_above_hull": distance, "e_form": distance - 1, "sigma": 0.04}
            | {"predicted": distance + error, "chosen": "ranked" if index % 10 else "random"}
            | {"decomposition": {f"{a}{d}": 0.4, f"{b}{c}2": 0.6}, "band_gap": gap, "magnetization": moment}
            | {"in_prototype": True, "calculator": "vasp", "model_labelled": False, "scale": MP2020}
            | {"model": "m1", "hull": "h1", "calculation": calculation, "folder": f"runs/{calculation}"}
        )
    return results


def generate_checks(result: dict) -> dict:
    index, is_stable = result["index"], (True, False, None)[result["index"] % 3]
    return {
        "known_id": None if index % 7 else f"mp-{index}",
        "known_structure": None if index % 7 else index % 2 == 0,
        "decomposition_ids": {
            phase: f"mp-{crc32(phase.encode()) % 10**6}" for phase in result["decomposition"]
        },
        "checks": "end_members" if is_stable is None else "end_members,distortions,phonons",
        "dynamically_stable": is_stable,
        "lowest_frequency": {True: 0.0, False: -10 * result["c_over_a"] % -3, None: None}[is_stable],
        "potential_e_above_hull": (3 * result["e_above_hull"] + result["predicted"]) / 4,
    }


def build_entry(result: dict) -> Entry:
    numbers = np.array([NUMBERS[result["sites"][site]] for site in "ABCCD"])
    crystal = Crystal(np.diag([4, 4, 4 * result["c_over_a"]]), numbers, POSITIONS)
    energies = {"energy": result["e_form"] - 4, "correction": -0.25}
    return Entry(
        id=result["calculation"], composition=crystal.composition, scale=MP2020, crystal=crystal, **energies
    )
