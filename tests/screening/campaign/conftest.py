import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dft.hull import load_reference
from screening.campaign.file import EXAMPLE, read_settings
from screening.campaign.resuming import CHECKS_OFF
from screening.campaign.run import run
from screening.spaces import SpaceSettings, build_space

ELEMENTS = ["H", "Li", "Na", "K", "Mg", "O", "F"]


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The example's phases, without their model-labelled flag."""
    path = tmp_path_factory.mktemp("reference") / "hull.parquet"
    pq.write_table(pq.read_table(read_settings(EXAMPLE).reference).drop_columns("model_labelled"), path)
    return path


@pytest.fixture(scope="session")
def table(reference):
    """Synthetic results for every compound: the model's predictions with a constant shift."""
    from screening.engine.screen import screen
    from training.model import Model

    space = build_space(SpaceSettings(elements=ELEMENTS))
    rows = screen(space, Model.load(), load_reference(reference).hull, cutoff=np.inf).table.to_pylist()
    shifted = [row | {name: row[name] - 0.15 for name in ("e_form", "e_above_hull")} for row in rows]
    pq.write_table(pa.Table.from_pylist(shifted), path := reference.with_name("table.parquet"))
    return path


@pytest.fixture
def campaign_file(tmp_path, reference, table):
    """Writes a small replay campaign, with any settings changed."""

    def write_campaign_file(**changes):
        settings = {
            "space": {"elements": ELEMENTS},
            "reference": reference,
            "calculator": "replay",
            "potential": {"model": "7net-l3i5"},
            "replay": {
                "table": table,
                "sites": ["A", "B", "C C", "D"],
                "table_scale": "mp2020",
                "pre_relax": False,
            },
            **{"rounds": 1, "budget": 6, "cutoff": 2, "stop_below": 0, "workers": 1, "actors": 0},
            **CHECKS_OFF,
        }
        (path := tmp_path / "trial.yaml").write_text(json.dumps(settings | changes, default=str))
        return path

    return write_campaign_file


@pytest.fixture
def run_trial(campaign_file, store, tmp_path):
    """Runs that campaign in this process, on the test's store, and gives all its results."""
    return lambda **changes: run(
        read_settings(campaign_file(**changes), mongodb=store.uri), tmp_path, best=None
    )
