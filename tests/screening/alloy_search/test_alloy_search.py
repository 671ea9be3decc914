"""The whole loop, on a real MongoDB and FireWorks, replaying energies whose ground states are known."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ase.calculators.emt import EMT
from scipy.spatial import ConvexHull

from dft.calculators.replay import Replay
from dft.calculators.vasp import Vasp
from dft.core.errors import InputError
from screening.alloy_search.calculate import calculate_alloys
from screening.alloy_search.search import Search
from screening.alloy_search.stored import load_alloy_dataset
from screening.query import query
from screening.results.status import get_campaign_status
from screening.spaces.alloys import AlloySpace
from training.alloys.model import AlloyModel

pytest.importorskip("dscribe")

SPACE = AlloySpace("AuCu", ["fcc"], 6)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = SPACE.to_rows()
    for row in rows:
        row["energy"] = EMT().get_potential_energy(SPACE.crystal(row["index"]).to_ase()) / row["n_atoms"]
    path = tmp_path_factory.mktemp("alloy") / "AuCu.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def compute_ground_states(table):
    energies = pq.read_table(table)["energy"].to_numpy()
    hull = ConvexHull(np.column_stack([SPACE.amounts[:, 1] / SPACE.n_atoms, energies]))
    return set(hull.simplices[hull.equations[:, 1] < -1e-9].ravel().tolist())


def test_a_search_finds_the_ground_states_and_resumes(table, store, tmp_path):
    calculator, store_options = Replay(table=table, column="energy"), {"mongodb": store.uri}
    Search(SPACE, calculator, "mbtr-krr", rounds=1, budget=30).run(tmp_path, **store_options)
    assert store.db.calculations.count_documents({"state": "done"}) == 30
    found = Search(SPACE, calculator, "mbtr-krr", rounds=3, budget=24, cutoff=0.003).run(
        tmp_path, **store_options
    )

    assert {row["index"] for row in found} == compute_ground_states(table)
    assert [found[0]["formula"], found[-1]["formula"]] == ["Au", "Cu"]
    assert (
        store.db.calculations.count_documents({}) == store.db.candidates.count_documents({}) < SPACE.size / 2
    )
    assert "ground states" in (tmp_path / "AuCu.html").read_text()
    ranking = pq.read_table(tmp_path / "AuCu.parquet")
    assert len(ranking) == SPACE.size
    (status,) = get_campaign_status(store)
    assert status["state"] == "finished"
    assert status["by_round"][1]["mae"] < 0.005
    assert query(store, limit=1)[0]["index"] in compute_ground_states(table)

    # A saved model starts another search, which takes over the finished calculations.
    model = AlloyModel.load(tmp_path / "AuCu.safetensors")
    calculation_count = store.db.calculations.count_documents({})
    second_search = Search(SPACE, calculator, "mbtr-krr", model, rounds=1, cutoff=0)
    assert second_search.run(tmp_path, name="again", workers=0, **store_options) == found
    assert len(load_alloy_dataset(store)) == calculation_count
    with pytest.raises(InputError, match="began with another max_atoms"):
        Search(AlloySpace("AuCu", ["fcc"], 5), calculator).run(tmp_path, **store_options)


def test_a_pure_element_that_fails_stops_the_search(table, store, tmp_path):
    pq.write_table(pq.read_table(table, filters=[("formula", "!=", "Au")]), tmp_path / "no_gold.parquet")
    search = Search(SPACE, Replay(table=tmp_path / "no_gold.parquet", column="energy"), budget=24)
    with pytest.raises(InputError, match=r"no calculation of pure Au gave a result .*has no energy"):
        search.run(tmp_path, mongodb=store.uri)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 23}, "first fit needs 24"),
        ({"method": "gap"}, "unknown method"),
        ({"rounds": 0}, "rounds must"),
    ],
)
def test_invalid_options_are_rejected_before_anything_is_written(options, message, table, tmp_path):
    with pytest.raises(InputError, match=message):
        Search(SPACE, Replay(table=table, column="energy"), **options).run(tmp_path / "campaign")
    assert not (tmp_path / "campaign").exists()


def test_calculations_are_queued_once_and_alloys_share_their_pure_elements(store, tmp_path):
    spaces = [AlloySpace(alloy, max_atoms=4) for alloy in ("AlNi", "CoNi")]
    for _ in range(2):
        rows = calculate_alloys(spaces, Vasp(external=True, relaxation=False), tmp_path, mongodb=store.uri)
    assert [(row["structures"], row["waiting"]) for row in rows] == [(71, 71)] * 2
    assert store.db.calculations.count_documents({}) == 2 * 71 - 3
    with pytest.raises(InputError, match="no calculation has finished"):
        load_alloy_dataset(store)


def test_a_training_set_is_calculated_and_fitted_from_the_command_line(table, hullscan, tmp_path):
    (tmp_path / "replay.yaml").write_text(
        json.dumps({"calculator": "replay", "replay": {"table": str(table), "column": "energy"}})
    )
    space = ("AuCu", "--lattice", "fcc", "--max-atoms", "5")
    done = hullscan("alloy", "calculate", *space, "--settings", "replay.yaml", "--workers", "1", "--json")
    assert [(row["structures"], row["done"]) for row in json.loads(done.stdout)] == [(57, 57)]
    (row,) = json.loads(hullscan("alloy", "fit", "--method", "ce", "--json").stdout)
    assert row["test"] == 11
    assert row["mae"] < 0.01


def test_fitting_without_the_extra_reports_what_to_install(table):
    code = "import sys; sys.modules['dscribe'] = None; from screening.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "alloy", "fit", table], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "hullscan[alloys]" in done.stderr
