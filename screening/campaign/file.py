"""Reading a campaign file, and writing a commented one to start from."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from dft.core.errors import InputError
from screening.campaign.settings import Settings

EXAMPLE = Path(__file__).parent / "data" / "example.yaml"
MAX_BYTES = 200_000
MAX_DEPTH = 8
MAX_ALIASES = 20  # each can double the size of the expanded document
_PATHS = [("reference",), ("model",), ("space", "prototype"), ("replay", "table"), ("vasp", "potcars")]


def read_settings(path: Path | str, **overrides: Any) -> Settings:
    """Read and validate a campaign file.

    Args:
        path: A YAML file. Paths in it are relative to it, and its stem is the default campaign name.
        **overrides: Top-level settings that replace the file's.

    Raises:
        InputError: The file is unreadable, too large or not YAML, or a key or a value is invalid.
    """
    path = Path(path)
    values = _load_yaml(path)
    if not isinstance(values, dict):
        raise InputError(
            f"{path}: expected lines of the form `key: value`; `hullscan init` writes an example"
        )
    # A key with nothing after it, such as a section whose lines are all comments, is ignored.
    values = {key: value for key, value in values.items() if value is not None or key not in _get_sections()}
    for *section, key in _PATHS:
        parent = values.get(section[0]) if section else values
        if isinstance(parent, dict) and isinstance(parent.get(key), str):
            resolved_path = path.absolute().parent / Path(parent[key]).expanduser()
            if key != "prototype" or resolved_path.is_file():
                parent[key] = str(resolved_path)
    try:
        settings = Settings.model_validate({"name": path.stem} | values | overrides)
    except ValidationError as error:
        raise InputError(f"{path}: {_explain_error(error.errors()[0])}") from None
    if settings.calculator == "replay" and settings.replay is None:
        raise InputError(f"{path}: replay.table: calculator: replay needs a table")
    return settings


def _load_yaml(path: Path) -> Any:
    """YAML 1.2, in which `No` is nobelium and not false."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a campaign file has at most {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        depth = aliases = 0
        for event in YAML(typ="safe", pure=True).parse(content):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            aliases += isinstance(event, AliasEvent)
            if depth > MAX_DEPTH or aliases > MAX_ALIASES:
                raise InputError(
                    f"{path}: a campaign file has at most {MAX_DEPTH} levels and {MAX_ALIASES} aliases"
                )
        return YAML(typ="safe", pure=True).load(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        # Neither the line itself nor a duplicate's value is quoted: they may hold a password.
        problem = str(error.problem).partition(" with value")[0]
        raise InputError(f"{path}: line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError:
        raise InputError(f"{path}: not a text file in UTF-8") from None


def _explain_error(error: Mapping[str, Any]) -> str:
    keys = [str(part) for part in error["loc"] if not isinstance(part, int)]
    location = ".".join(keys)
    if error["type"] == "extra_forbidden":
        known = {key: key for key in Settings.model_fields}
        for section, model in _get_sections().items():
            section_keys = {key: f"{section}.{key}" for key in model.model_fields}
            known = known | section_keys if section == keys[0] else section_keys | known
        matches = get_close_matches(keys[-1].lower(), known, n=1)
        return f"{location}: unknown key" + (f"; did you mean {known[matches[0]]}?" if matches else "")
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    is_quotable = (
        error["type"] != "value_error"
        and location != "mongodb"
        and not isinstance(error["input"], dict | list)
    )
    return f"{location}: {message}" + (f", not {error['input']!r:.60}" if is_quotable else "")


def _get_sections() -> dict[str, type[BaseModel]]:
    return {
        key: annotation
        for key, field in Settings.model_fields.items()
        for annotation in (field.annotation, *get_args(field.annotation))
        if isinstance(annotation, type) and issubclass(annotation, BaseModel)
    }


def write_template(path: Path | str) -> None:
    """Write a campaign file with every setting's description and default.

    Raises:
        InputError: `path` exists or cannot be written.
    """
    path = Path(path)
    lines = ["# A hullscan campaign. Energies are eV/atom, and paths are relative to this file."]
    for key, field in Settings.model_fields.items():
        lines += ["", *_format_comment(field.description)]
        if key in _get_sections():
            section = [f"{key}:", *(f"  {line}" for line in _format_section(_get_sections()[key]))]
            lines += section if key == "space" else [f"# {line}" for line in section]
        else:
            lines.append(_format_line(key, path.stem if key == "name" else field.default))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _format_section(model: type[BaseModel]) -> Iterator[str]:
    for key, field in model.model_fields.items():
        yield from _format_comment(field.description)
        yield _format_line(key, None if field.is_required() else field.default)


def _format_comment(description: str | None) -> list[str]:
    return textwrap.wrap(description or "", 100, initial_indent="# ", subsequent_indent="# ")


def _format_line(key: str, default: Any) -> str:
    value = to_jsonable_python(default[0] if key == "budget" else default)
    is_unquoted = isinstance(value, str) and key != "name"
    return f"{key}: {value if is_unquoted else json.dumps(value, ensure_ascii=False)}"
