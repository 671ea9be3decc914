"""What users stored with 0.2.0 opens whole, and resumes without repeating a calculation."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from dft.hull import load_reference
from dft.store import open_store
from screening.engine.screen import screen
from screening.spaces import SpaceSettings, build_space
from training.alloys.model import AlloyModel
from training.model import Model

TUNED_MODEL = "cc3beecbb4f9339d"
ELEMENTS = ["H", "Li", "Na", "K", "Mg", "Ca", "Sr", "Ba", "Al", "N", "O", "F"]
MORE_ELEMENTS = ["Rb", "Cs", "Sc", "Y", "La", "Ti", "Zr", "Zn", "Ga", "In", "Si", "Sn", "S", "Cl", "Pd"]


@pytest.fixture
def released_store(released_directory):
    with open_store(Path("campaign"), create=False) as store:
        yield store


def get_attempts(store):
    return {row["_id"]: row["attempts"] for row in store.db.calculations.find()}


def index_results(rows):
    return {(row["campaign"], row["index"]): row for row in rows}


def test_results_read_as_they_did(released_store, run_command):
    expected = index_results(json.loads(Path("expected/query.json").read_text()))
    actual = index_results(json.loads(run_command("hullscan query --json")))
    assert {key: {name: row[name] for name in expected[key]} for key, row in actual.items()} == expected

    hydrides, alloy = json.loads(run_command("hullscan status --json"))
    assert [hydrides[key] for key in ("state", "round", "done", "waiting")] == ["interrupted", 2, 40, 1]
    assert [alloy[key] for key in ("state", "done", "finds")] == ["finished", 30, 7]
    run_command("hullscan export --out structures --format cif")
    assert len(list(Path("structures").glob("*.cif"))) == len(expected) == 70


def test_the_campaign_resumes_with_its_waiting_job_and_its_own_model(released_store, run_command):
    before = get_attempts(released_store)
    run_command("hullscan run campaign.yaml")
    assert get_attempts(released_store) == dict.fromkeys(before, 1)

    Path("campaign.yaml").write_text(Path("campaign.yaml").read_text().replace("rounds: 2", "rounds: 3"))
    run_command("hullscan run campaign.yaml")
    results = json.loads(run_command("hullscan query --json --campaign hydrides"))
    assert [row["model"] for row in results if row["round"] > 1] == [TUNED_MODEL] * 2
    expected = index_results(json.loads(Path("expected/query.json").read_text()))
    first_round = {key: row["e_form"] for key, row in index_results(results).items() if row["round"] == 1}
    assert first_round == pytest.approx(
        {k: row["e_form"] for k, row in expected.items() if k[0] == "hydrides"}
    )


def test_the_alloy_search_resumes(released_store, run_command):
    assert AlloyModel.load(Path("campaign/CuPt.safetensors")).metadata.method == "ce"
    before = get_attempts(released_store)
    search = "hullscan alloy search CuPt --lattice fcc --max-atoms 6 --method ce --budget 30 --json"
    ground_states = json.loads(run_command(f"{search} --rounds 1"))
    assert [row["index"] for row in ground_states] == [0, 121, 53, 37, 14, 1]
    assert get_attempts(released_store) == before

    run_command(f"{search} --rounds 2")
    after = get_attempts(released_store)
    assert len(after) == len(before) + 9  # the structures that 0.2.0 reported as not calculated
    assert max(after.values()) == 1


@pytest.mark.parametrize(
    ("name", "elements", "reference"),
    [("exact", ELEMENTS, "reference.parquet"), ("filtered", ELEMENTS + MORE_ELEMENTS, None)],
)
def test_a_half_finished_screen_uses_all_its_shards(released_directory, name, elements, reference):
    model, shards = Model.load(f"campaign/models/{TUNED_MODEL}.safetensors"), Path(f".{name}.parquet.shards")
    assert model.digest == TUNED_MODEL
    shard_count = len(list(shards.glob("*/*.parquet")))
    hull = reference and load_reference(reference).hull
    result = screen(build_space(SpaceSettings(elements=elements)), model, hull, directory=shards)
    assert result.resumed == shard_count

    expected = pq.read_table(f"expected/{name}.parquet")
    _, ours, theirs = np.intersect1d(result.table["index"], expected["index"], return_indices=True)
    assert len(ours) >= 0.995 * max(len(expected), len(result.table))
    distances = (table["e_above_hull"].to_numpy() for table in (result.table, expected))
    np.testing.assert_allclose(next(distances)[ours], next(distances)[theirs], atol=1e-5)
