import re

import pytest

from dft.core.errors import InputError
from screening.campaign.file import EXAMPLE, read_settings, write_template
from screening.campaign.settings import Settings


@pytest.fixture
def parse_settings(tmp_path):
    def read_text(text):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_settings(tmp_path / "c.yaml")

    return read_text


def test_init_writes_the_defaults_and_never_overwrites(hullscan, tmp_path):
    hullscan("init")
    assert read_settings(tmp_path / "campaign.yaml") == Settings()
    assert "File exists" in hullscan("init", status=2).stderr


def test_a_commented_section_works_once_uncommented(tmp_path):
    write_template(path := tmp_path / "c.yaml")
    path.write_text(
        re.sub(r"(?m)^# vasp:\n(?:#  .*\n)+", lambda m: re.sub(r"(?m)^# ", "", m[0]), path.read_text())
    )
    assert read_settings(path).vasp.command == "vasp_std"


def test_yaml_1_1_booleans_are_read_as_elements(parse_settings):
    assert parse_settings("space: {exclude: [No, N, Y]}").space.exclude == ["No", "N", "Y"]


def test_calculator_and_strategy_names_are_case_insensitive(parse_settings):
    settings = parse_settings("calculator: VASP\nstrategy: Greedy")
    assert (settings.get_calculator().name, settings.strategy) == ("vasp", "greedy")


def test_paths_are_relative_to_the_file(parse_settings, tmp_path):
    assert parse_settings("reference: data/hull.csv").reference == tmp_path / "data" / "hull.csv"
    assert read_settings(EXAMPLE).reference.is_file()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_read(parse_settings, encoding):
    assert parse_settings("name: Å\r\nrounds: 7\r\n".encode(encoding)) == Settings(name="Å", rounds=7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgett: 5", "budgett: unknown key; did you mean budget"),
        ("elements: [K]", "elements: unknown key; did you mean space.elements"),
        ("vasp: {comand: x}", "vasp.comand: unknown key; did you mean vasp.command"),
        ("space: {elements: [K, Xx]}", "space.elements: unknown element 'Xx'"),
        ("%YAML 1.1\n---\nspace: {elements: [K, No]}", "space.elements: YAML read an element as false"),
        ("rounds: true", "rounds: should be a valid integer, not True"),
        ("budget: 0", "budget: should be greater than or equal to 1"),
        ("cutoff: .nan", "cutoff: should be a finite number"),
        ("calculator: vsap", "calculator: should be 'potential', .* not 'vsap'"),
        ("calculator: replay", "replay.table"),
        ("rounds: 1\nrounds: 2", 'line 2: found duplicate key "rounds"'),
        ("name: a\n\trounds: 2", "line 2"),
        ("- rounds", "key: value"),
        (b"name: \xe5\xff", "UTF-8"),
        ("a: " + "[" * 5000, "levels"),
        ("a: &a [1]\nb: [" + "*a, " * 50 + "]", "aliases"),
        ("#" * 300_000, "bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_are_reported_in_one_line(parse_settings, text, message):
    with pytest.raises(InputError, match=f"c.yaml: .*{message}") as caught:
        parse_settings(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["mongodb: {0}\nmongodb: {0}", "mongdb: {0}", "mongodb: [{0}", "mongodb: [{0}]"]
)
def test_a_password_is_never_quoted(parse_settings, text):
    with pytest.raises(InputError) as caught:
        parse_settings(text.format("mongodb://me:secret@127.0.0.1/db"))
    assert "secret" not in str(caught.value)
