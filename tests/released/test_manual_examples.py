"""Programs that follow the manual of 0.2.0 keep working."""

import bz2
import inspect
import json
import re
import shlex
import shutil
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from ase.calculators.emt import EMT
from pymatgen.entries.computed_entries import ComputedStructureEntry

from dft.core.elements import PEROVSKITE_ELEMENTS
from dft.store import open_store
from screening.campaign.file import read_settings
from screening.cli.main import app
from screening.spaces.alloys import AlloySpace

_, *_SECTIONS = Path(__file__).with_name("examples.md").read_text().split("\n## ")
PAGES = {text.split()[0]: re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL) for text in _SECTIONS}
ELEMENTS = ["Ca", "Li", "Na", "K", "Mg"]
OFFLINE_POTENTIAL = "potential: {model: 7net-l3i5}\n"  # the default needs a download
# Options added to the commands that begin so, to fit them to a test and to a store with two campaigns.
EXTRA_OPTIONS = {
    "hullscan screen --out all": "--elements K,Na,Mg,F,H",
    "hullscan screen --model": "--elements K,Na,Mg,Ca",
    "hullscan alloy search": "--max-atoms 6 --method ce --rounds 1 --budget 30 --settings offline.yaml",
    "hullscan alloy calculate": "--max-atoms 2 --settings external.yaml --dir queued",
    "hullscan alloy fit --method": "--campaign CuPt",
    "hullscan train data.parquet": "--set epochs=1",
    "hullscan train --dir alexandria": "--set epochs=1",
    "hullscan report --out": "--campaign hydrides",
}
# These run until they are stopped, or need a cluster or a DFT code, so they are only parsed here.
ONLY_PARSED = re.compile(r"--wait$|--watch|--workers 4|--queue|--dir scratch|node |import inputs")
# Names that the manual gives in its text, with the parameters that it shows.
DOCUMENTED_NAMES = {
    "dft.calculators.calculator:Calculator": "",
    "dft.calculators.dft_code:DftCode": "",
    "dft.entries.stored:with_stored_entries": "reference store",
    "dft.hull:Hull.from_entries": "",
    "dft.hull:Hull.from_formulas": "",
    "dft.workflows:Queue": "store folder",
    "dft.workflows:Queue.submit": "jobs calculator",
    "dft.workflows:local_workers": "",
    "screening.alloy_search.calculate:calculate_alloys": "spaces calculator folder",
    "screening.alloy_search.search:Search": "space calculator",
    "screening.alloy_search.search:Search.run": "folder",
    "screening.engine.cluster:ray_cluster": "",
    "screening.query:Filters": "elements without sites formula max_distance min_gap max_gap magnetic round",
    "training.alloys.model:AlloyModel.load": "",
    "training.alloys.model:AlloyModel.save": "",
    "training.fine_tuning:fine_tune": "model crystals targets",
    "training.model:Model.load": "path",
    "training.model:Model.predict": "crystals",
    "training.model:Model.predict_decorations": "site_graphs numbers",
    "training.sources:from_store": "",
    "training.sources:from_table": "",
    "training.train:evaluate": "model data",
    "training.train:train": "data",
}


def get_blocks(page, *languages):
    return [text for language, text in PAGES[page] if language in languages]


def get_commands(page):
    text = "".join(get_blocks(page, "sh", "bash", "console"))
    return [match.strip() for match in re.findall(r"(?<![\w./-])hullscan (?!hullscan)[a-z]+ ?[^#&\n]*", text)]


@pytest.fixture
def input_files(released_directory, perovskite, monkeypatch):
    """The files that the examples name."""
    elements = "".join(f"{symbol},0\n" for symbol in PEROVSKITE_ELEMENTS)
    Path("elements.csv").write_text(f"formula,e_form\n{elements}")
    monkeypatch.setenv("HULLSCAN_REFERENCE", str(released_directory / "elements.csv"))
    for name, text in zip(("phases.csv", "candidates.csv"), get_blocks("hull", "csv"), strict=True):
        Path(name).write_text(text)
    Path("layered.cif").write_text(*get_blocks("tutorial", "cif"))
    (layered,) = get_blocks("tutorial", "yaml")
    layered = layered.replace("rounds: 2", "rounds: 1\nactors: 0").replace("16", "1")
    Path("layered.yaml").write_text(layered + OFFLINE_POTENTIAL)
    Path("offline.yaml").write_text(OFFLINE_POTENTIAL)
    Path("external.yaml").write_text("calculator: vasp\nvasp: {external: true}\n" + OFFLINE_POTENTIAL)
    perovskite("Sr Ti O O").to_pymatgen().to("SrTiO3.cif")

    crystals = [perovskite(" ".join(sites), 1.1) for sites in permutations(ELEMENTS, 4)]
    rows = [c.to_row() | {"e_form": -n / 100, "band_gap": n / 50} for n, c in enumerate(crystals)]
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    entries = [
        ComputedStructureEntry(
            c.to_pymatgen(), -11 + n / 500, data={"mat_id": f"agm{n}", "e_form": 0}
        ).as_dict()
        for n, c in enumerate(crystals)
    ]
    Path("entries.json").write_text(json.dumps(entries))
    Path("alexandria").mkdir()
    for name in ("alexandria_000.json.bz2", "alexandria/0.json.bz2"):
        Path(name).write_bytes(bz2.compress(json.dumps({"entries": entries}).encode()))
    Path("runs").mkdir()
    Path("runs/OUTCAR").touch()

    space = AlloySpace("AuCu", ["fcc"], 6)
    rows = [
        row | {"energy": EMT().get_potential_energy(space.crystal(row["index"]).to_ase()) / row["n_atoms"]}
        for row in space.to_rows()
    ]
    pq.write_table(pa.Table.from_pylist(rows), "AuCu.parquet")
    space.crystal(5).to_ase().write("POSCAR")


@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"deploy", "README"}))
def test_commands_and_python_examples_run(page, input_files, run_command):
    with open_store(Path("campaign"), create=False):  # one server for all the commands
        for line in get_commands(page):
            if not ONLY_PARSED.search(line):
                extra = [options for start, options in EXTRA_OPTIONS.items() if line.startswith(start)]
                run_command(" ".join([line.replace("*", "0"), *extra]))
            if line.startswith("hullscan init"):
                assert read_settings("oxides.yaml").rounds == 3
                shutil.copy("campaign.yaml", "oxides.yaml")  # instead of the whole space
        for code in get_blocks(page, "python"):
            exec(code, {})


def test_the_hull_example_prints_what_the_manual_shows(input_files, run_command):
    command, *expected = get_blocks("hull", "console")[0].splitlines()
    assert [line.rstrip() for line in run_command(command.removeprefix("$ ")).splitlines()] == expected


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in get_commands(page)}))
def test_every_command_line_is_accepted(line):
    command, arguments = typer.main.get_command(app), shlex.split(line)[1:]
    with suppress(AttributeError, IndexError):
        while arguments[0] in command.commands:
            command = command.commands[arguments.pop(0)]
    assert command.name != "hullscan"
    assert not command.make_context(command.name, arguments).args


@pytest.mark.parametrize("text", [*get_blocks("dft", "yaml"), *get_blocks("tutorial", "yaml")])
def test_every_campaign_file_is_accepted(text, tmp_path):
    (path := tmp_path / "campaign.yaml").write_text(text)
    assert f"calculator: {read_settings(path).calculator}" in text


@pytest.mark.parametrize(("name", "parameters"), DOCUMENTED_NAMES.items())
def test_documented_names_keep_their_modules_and_parameters(name, parameters):
    assert inspect.signature(resolve_name(name)).parameters.keys() >= set(parameters.split())
