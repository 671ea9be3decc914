"""The reference pages agree with the code."""

import inspect
import re
from pkgutil import resolve_name

import pytest

import hullscan
from dft.store.schema import INDEXES
from docs.generate_reference import on_page_markdown
from screening.campaign.settings import Settings
from screening.query import COLUMNS
from screening.spaces import SpaceSettings
from tests.docs.pages import DOCS


def render_page(page):
    return on_page_markdown((DOCS / "reference" / page).read_text())


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", [*Settings.model_fields, *SpaceSettings.model_fields, "potcars", "learning_rate"]),
        ("output-files.md", COLUMNS),
    ],
)
def test_page_lists_every_name(page, names):
    text = render_page(page)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_commands_page_has_subcommands_and_options():
    section = render_page("commands.md").split("## hullscan alloy fit\n")[1].split("\n## ")[0]
    assert re.search(r"^\| `--method.*default: soap-gp", section, re.MULTILINE)


def test_database_page_has_the_collections_and_indexes_of_the_store(store):
    _, *sections, _ = render_page("database.md").split("\n## ")
    collections = {section.split()[0]: section for section in sections}
    assert [name for name in collections if not hasattr(store, name)] == []
    for name, indexes in INDEXES.items():
        listed = re.findall("`(.*?)`", collections[name].partition("Indexes besides `_id`")[2])
        assert listed == [", ".join(field for field, _ in keys) for keys in indexes]
    assert re.search(r"^\| `band_gap` \| `float \| None` \| eV", collections["results"], re.MULTILINE)


def test_api_page_names_exist_and_cover_the_package():
    entries = re.findall(
        r"^::: (\S+)(?:\n +options:\n +members: \[(.*)\])?", render_page("api.md"), re.MULTILINE
    )
    assert {f"hullscan.{name}" for name in hullscan.__all__} <= {name for name, _ in entries}
    for name, members in entries:
        target = resolve_name(name)
        assigned = re.findall(r"self\.(\w+) =", inspect.getsource(target))
        available = {*dir(target), *getattr(target, "__annotations__", ()), *assigned}
        assert set(filter(None, members.split(", "))) <= available, name


def test_environment_page_lists_only_variables_that_are_read():
    paths = [
        path
        for directory in ("dft", "screening", "deploy")
        for pattern in ("*.py", "*.sbatch")
        for path in (DOCS.parent / directory).rglob(pattern)
    ]
    source = "".join(path.read_text() for path in paths)
    assert [
        name for name in re.findall(r"`([A-Z_]+)`", render_page("environment.md")) if name not in source
    ] == []
