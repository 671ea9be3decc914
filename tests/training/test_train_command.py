import json
import os
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from dft.core.errors import InputError
from screening.cli.main import app
from training.model import Model

SMALL_NETWORK = "--set node_size=16 --set hidden_size=8 --set readout=16,8 --set epochs=2 --set batch_size=64"


@pytest.fixture
def run_command(tmp_path, synthetic_data, monkeypatch):
    """The command in this process, beside the table `data.parquet`."""
    monkeypatch.chdir(tmp_path)
    rows = [
        crystal.to_row() | {"formula": crystal.formula, "e_form": energy, "band_gap": 2 * energy + 5}
        for crystal, energy in zip(*synthetic_data, strict=True)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")

    def invoke(command_line):
        result = CliRunner().invoke(app, [*shlex.split(command_line), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return invoke


def test_train_then_evaluate_any_property(run_command):
    scores = run_command(
        f"train data.parquet --target band_gap --hold-out V --out gap.safetensors {SMALL_NETWORK}"
    )
    assert [(row["set"], row["unseen_elements"]) for row in scores] == [("validation", []), ("test", ["V"])]
    assert sorted(path.name for path in Path().iterdir()) == ["data.parquet", "gap.safetensors"]
    assert Model.load("gap.safetensors").scale == "unstated:data.parquet"
    (row,) = run_command("evaluate data.parquet --model gap.safetensors")
    assert (row["target"], row["structures"]) == ("band_gap", 300)
    assert row["mae_by_element"]["V"] == pytest.approx(scores[1]["mae"], abs=1e-5)


def test_a_table_may_name_structure_files(run_command, synthetic_data, shipped):
    crystals = synthetic_data[0][:3]
    for number, crystal in enumerate(crystals):
        crystal.to_ase().write(f"{number}.vasp")
    labels = shipped.predict(crystals).mean["e_form"] + [0.1, -0.2, 0.3]
    Path("files.csv").write_text("File;E_form\n" + "".join(f"{n}.vasp;{e}\n" for n, e in enumerate(labels)))
    assert run_command("evaluate files.csv")[0]["mae"] == pytest.approx(0.2, abs=1e-5)


def test_training_from_the_store(run_command, store, server_uri, monkeypatch):
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", server_uri)
    run_command("import data.parquet --scale toy")
    with pytest.raises(InputError, match="no structure on the mp2020 scale"):
        run_command("train --out model.safetensors")
    scores = run_command(f"train --scale toy --out model.safetensors {SMALL_NETWORK}")
    assert {row["target"] for row in scores} == {"e_form", "e_above_hull"}
    assert run_command("evaluate --model model.safetensors")[0]["structures"] > 100


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("train data.parquet --set colour=red", "unknown setting 'colour'"),
        ("train data.parquet --set epochs=0", "epochs=0"),
        ("train data.parquet --set attention=both", "'vector' or 'scalar'"),
        ("train data.parquet --preset huge", "unknown preset 'huge'"),
        ("train data.parquet --from shipped --set heads=2", "heads cannot change"),
        ("train data.parquet --target hardness", "data.parquet: no values in a column named hardness"),
        ("train data.parquet --test 0.95", "together under 1"),
        ("train data.parquet --hold-out Xx", "unknown element"),
        ("train overlapping.parquet", r"overlapping.parquet: row 2: .* overlap"),
        ("train mixed.parquet", "one energy scale, not mp2020 and rpbe"),
        ("evaluate data.parquet --scale rpbe", "mp2020 scale, not on rpbe"),
        ("evaluate data.parquet --target band_gap", "not band_gap"),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_written(run_command, command_line, cause):
    first, second = pq.read_table("data.parquet").to_pylist()[:2]
    pq.write_table(pa.Table.from_pylist([first, second | {"frac_coords": [0.0] * 15}]), "overlapping.parquet")
    pq.write_table(
        pa.Table.from_pylist([first | {"scale": "MP2020"}, second | {"scale": "rpbe"}]), "mixed.parquet"
    )
    with pytest.raises(InputError, match=cause):
        run_command(command_line + " --out new/model.safetensors" * command_line.startswith("train"))
    assert not Path("new").exists()


def test_a_checkpoint_is_never_overwritten(run_command):
    Path("old.safetensors").write_text("a month of training")
    with pytest.raises(InputError, match="exists already"):
        run_command("train data.parquet --out old.safetensors")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two workers need two cores")
def test_two_ray_workers_train_the_same_model_as_one(run_command, hullscan, synthetic_data):
    command_line = (
        f"train data.parquet {SMALL_NETWORK} --set half=false --set batch_size=50 --validation 0 --test 0"
    )
    command_line += " --set optimizer=adamw"
    run_command(f"{command_line} --out one.safetensors")
    assert (
        hullscan(*command_line.split(), "--workers", 2, "--out", "two.safetensors", "--json").stdout == "[]\n"
    )
    one, two = (
        Model.load(f"{name}.safetensors").predict(synthetic_data[0]).mean["e_form"] for name in ("one", "two")
    )
    np.testing.assert_allclose(one, two, atol=1e-3)
