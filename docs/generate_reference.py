"""An MkDocs hook that replaces each `<!-- generate: NAME -->` line with tables derived from the code."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args, get_type_hints

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from dft.store import documents
from dft.store.schema import INDEXES, SCHEMA_VERSION
from screening.campaign.settings import Settings
from screening.cli.main import app
from training.networks.architecture import PRESETS
from training.trainer.schedule import get_default_schedule


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def format_cell(text: str) -> str:
        """Escapes `|` outside code spans; Python-Markdown takes it literally inside them."""
        return re.sub(
            r"`[^`]*`|\|", lambda match: r"\|" if match[0] == "|" else match[0], " ".join(text.split())
        )

    return "\n".join(
        f"| {' | '.join(map(format_cell, row))} |" for row in [header, ["---"] * len(header), *rows]
    )


def format_value(value: Any) -> str:
    value = to_jsonable_python(value)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def describe_command(command: Any, name: str) -> Iterator[str]:
    """Yields the Markdown blocks for `command` and all its subcommands."""
    context = typer.Context(command, info_name=name)
    yield f"## {name}"
    yield inspect.cleandoc(command.help or "")
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    records = [record for parameter in command.params if (record := parameter.get_help_record(context))]
    if records:
        rows = [(f"`{usage}`", text.replace("[", r"\[")) for usage, text in records]
        yield format_table(["Argument or option", "Description"], rows)
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(subcommand, f"{name} {subcommand_name}")


def generate_commands() -> Iterator[str]:
    return describe_command(typer.main.get_command(app), "hullscan")


def describe_settings(model: type[BaseModel], title: str) -> Iterator[str]:
    """Yields a table of the fields of `model`, then one table for each nested model."""
    rows, sections = [], {}
    for key, field in model.model_fields.items():
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                sections[key] = annotation
        if key in sections:
            default = f"[section](#{key})"
        else:
            default = (
                "required"
                if field.is_required()
                else format_value(field.get_default(call_default_factory=True))
            )
        description = (field.description or "").replace("[", r"\[")
        rows.append((f"`{key}`", default, description))
    yield f"### {title}"
    yield format_table(["Key", "Default", "Description"], rows)
    for key, section in sections.items():
        yield from describe_settings(section, f"`{key}`")


def generate_campaign_settings() -> Iterator[str]:
    return describe_settings(Settings, "Top level")


def generate_training_settings() -> Iterator[str]:
    presets = [preset.model_dump() | get_default_schedule(preset).model_dump() for preset in PRESETS.values()]
    rows = [[f"`{key}`", *(format_value(preset[key]) for preset in presets)] for key in presets[0]]
    yield format_table(["Name", *(f"`{name}`" for name in PRESETS)], rows)


def describe_fields(document: type) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the type and the trailing comment of each field that `document` itself declares."""
    source = inspect.getsource(document)
    lines, types = source.splitlines(), get_type_hints(document)
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign):
            name = node.target.id
            type_name = types[name].__name__ if isinstance(types[name], type) else str(types[name])
            comment = lines[node.end_lineno - 1].partition("  # ")[2]
            yield f"`{name}`", f"`{re.sub(r'\b(typing|datetime)\.', '', type_name)}`", comment


def generate_database() -> Iterator[str]:
    yield f"The current schema version is {SCHEMA_VERSION}."
    for class_name, document in vars(documents).items():
        if not class_name.endswith("Document"):
            continue
        singular = class_name.removesuffix("Document").lower()
        collection = re.sub("y$", "ie", singular) + "s"
        yield f"## {collection}"
        yield inspect.getdoc(document) or ""
        yield format_table(["Field", "Type", "Description"], describe_fields(document))
        indexes = [f"`{', '.join(field for field, _ in keys)}`" for keys in INDEXES.get(collection, [])]
        if indexes:
            yield f"Indexes besides `_id`: {'; '.join(indexes)}."


GENERATORS = {
    "commands": generate_commands,
    "campaign-settings": generate_campaign_settings,
    "training-settings": generate_training_settings,
    "database": generate_database,
}


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The MkDocs event handler. An unknown NAME raises `KeyError`, which fails the build."""
    return re.sub(r"<!-- generate: ([\w-]+) -->", lambda match: "\n\n".join(GENERATORS[match[1]]()), markdown)
