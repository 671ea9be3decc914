import json
import os
import re
import shlex
import sys

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from dft.core.errors import InputError
from screening.cli.main import app
from screening.engine.inputs import parse_site_numbers
from screening.engine.predict import predict
from screening.spaces import SpaceSettings, build_space
from screening.spaces.catalogue import find_prototype

KEYS = {"formula", "A", "B", "C", "D", "c_over_a", "e_above_hull", "sigma"}
TRACED = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(done):
    return set(re.findall(r"^import time:.*\| +(\w+)$", done.stderr, re.MULTILINE))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in this process, which has torch loaded already."""
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def test_help_loads_nothing_heavy(hullscan):
    assert not imported(hullscan("--help", env=TRACED)) & {"torch", "ray", "pymatgen", "pymongo"}


def test_a_small_screen_is_light_and_agrees_with_predict(hullscan, command, tmp_path):
    done = hullscan(
        "screen", "--elements", "K,Mg,F,H,O", "--cutoff", "inf", "--out", "a.parquet", "--json", env=TRACED
    )
    assert not imported(done) & {"ray", "pymatgen", "pymongo", "numba", "pandas"}
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]
    table = pq.read_table(tmp_path / "a.parquet")
    assert json.loads(done.stdout) == table.drop_columns(["index", "variant"]).to_pylist()
    assert json.loads(table.schema.metadata[b"hullscan"])["screened"] == len(table) == 120

    (screening,) = [row for row in table.to_pylist() if row["formula"] == "KMgF2H"]
    (predicted,) = json.loads(command("predict KMgF2H --json"))
    assert {key: predicted[key] for key in KEYS} == pytest.approx(
        {key: screening[key] for key in KEYS}, abs=1e-5
    )


def test_files_and_formulas_come_back_in_order(tiny_model, synthetic_hull, tmp_path):
    space = build_space(SpaceSettings(sites={"A": ["Li"], "B": ["Mg"], "C": ["F"], "D": ["H"]}))
    (formula,) = predict(["LiMgF2H"], tiny_model, synthetic_hull)
    atoms = space.crystal(0, space.variants.index(formula["c_over_a"])).to_ase()
    paths = [tmp_path / name for name in ("one.cif", "POSCAR", "one.extxyz")]
    for path in paths:
        (atoms * (2, 1, 1)).write(path)
    rows = predict([*paths, "NaAlO3", space.crystal(0)], tiny_model, synthetic_hull)
    assert [row["source"] for row in rows] == [*map(str, paths), "NaAlO3", "structure 5"]
    assert [row["e_above_hull"] for row in rows[:3]] == pytest.approx([formula["e_above_hull"]] * 3, abs=1e-5)
    assert (rows[3]["D"], rows[4]["formula"]) == ("O", "LiMgF2H")
    assert all(row.keys() == formula.keys() for row in rows)


@pytest.mark.parametrize(
    ("formula", "prototype", "numbers"),
    [
        ("KMgF2H", "ABC2D", [19, 12, 9, 1]),
        ("K2 Mg2 F4 H2", "ABC2D", [19, 12, 9, 1]),
        ("HMgF2H", "ABC2D", [1, 12, 9, 1]),
        ("SrTiO3", "ABC2D", [38, 22, 8, 8]),
        ("Cs2AgBiBr6", "double-perovskite", [55, 47, 83, 35]),
    ],
)
def test_a_formula_is_read_in_site_order(formula, prototype, numbers):
    assert parse_site_numbers(formula, find_prototype(prototype)) == numbers


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict NaCl", "does not fit ABC2D"),
        ("predict KMg(FH)2", "does not fit ABC2D"),
        ("predict KMgF2.5H0.5", "does not fit ABC2D"),
        ("predict KMgF2Xx", "unknown element 'Xx'"),
        ("predict missing.cif", "missing.cif"),
        ("screen --out a.parquet --elements K,Mg,F,Hh", "--elements: unknown element 'Hh'"),
        ("screen --out a.parquet --site E=K", "no site 'E'"),
        ("screen --out a.parquet --variants 0.9,big", "--variants"),
        ("screen --out a.parquet --cutoff nan", "not a number"),
        ("screen --out a.csv", "must end in .parquet"),
        (f"screen --out {sys.executable}/a.parquet", "cannot write"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(line, message, command, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        command(line)
    assert not list(tmp_path.iterdir())


def test_oxidation_states_replace_the_defaults(command):
    line = "screen --out a.parquet --cutoff inf --json --charge-neutral"
    line += " --site A=Ca --site B=Ti --site C=N --site D=O"
    with pytest.raises(InputError, match="is charge neutral"):
        command(line)
    (row,) = json.loads(command(f"{line} --oxidation-states Ti=+4,6"))
    assert row["formula"] == "CaTiN2O"


def test_the_reference_is_never_overwritten(command, tmp_path):
    (tmp_path / "hull.parquet").write_text("precious")
    with pytest.raises(InputError, match="also an input"):
        command("screen --reference hull.parquet --out ./hull.parquet")
