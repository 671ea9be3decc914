"""Find the records in a JSON or JSON Lines file of any size and layout, in constant memory.

The standard decoder reads whatever fits in a window, and larger containers are opened a member at a time.
Streaming libraries refuse the bare NaN that Python writes, and pymatgen's entries often hold one.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from dft.core.errors import InputError
from dft.io.tables import open_text

WINDOW_SIZE = 2_000_000  # characters: a record may be this long, which is some 8,000 atoms
_MAX_DEPTH = 8
_LISTS_OF_RECORDS = (None, "entries", "data")  # None: the whole file
_SPACE = re.compile(r"\s*")

Members = Iterator[tuple[str | int, Any]]  # of a container: (key or position, value)


def find_records(
    path: Path, is_record: Callable[[dict[str, Any]], bool], envelope: dict[str, Any] | None = None
) -> Iterator[Any]:
    """Yield each object that passes `is_record`, and any other item of a list of records.

    Args:
        path: The file, which may be compressed.
        is_record: Tests a JSON object.
        envelope: Receives the members `links` and `meta` of the last top-level object that has them.

    Raises:
        InputError: The file is not valid JSON, is nested too deeply, or has a record above `WINDOW_SIZE`.
    """

    def search(value: Any, name: str | int | None, depth: int) -> Iterator[Any]:
        if depth > _MAX_DEPTH and isinstance(value, Iterator):
            raise InputError(f"{path}: is nested more than {_MAX_DEPTH} deep")
        members: Iterable[tuple[str | int, Any]] = ()
        if isinstance(value, Iterator):
            members = value
        elif isinstance(value, dict) and is_record(value):
            yield value
        elif isinstance(value, dict | list) and depth <= _MAX_DEPTH:
            members = value.items() if isinstance(value, dict) else enumerate(value)
        oversized = False
        for key, member in members:
            if envelope is not None and depth == 0 and key in ("links", "meta") and isinstance(member, dict):
                envelope[str(key)] = member
            oversized |= key in ("energy", "formation_energy_per_atom", "nsites") and isinstance(
                member, float | int
            )
            found = False
            for record in search(member, key, depth + 1):
                found = True
                yield record
            if not found and isinstance(key, int) and name in _LISTS_OF_RECORDS:
                yield member
        if oversized and isinstance(value, Iterator):
            raise InputError(f"{path}: an entry is longer than {WINDOW_SIZE:,} characters")

    with open_text(path) as text:
        stream = _Stream(path, text)
        while stream.peek_character():
            yield from search(stream.read_value(), None, 0)


class _Stream:
    def __init__(self, path: Path, text: TextIO) -> None:
        self.path, self.text = path, text
        self.window, self.position, self.lines_before = "", 0, 0
        self.ended = False
        self.decode = json.JSONDecoder().raw_decode

    def peek_character(self) -> str:
        """The next character that is not white space, with a full window after it; empty at the end."""
        while True:
            self.position = _SPACE.match(self.window, self.position).end()  # type: ignore[union-attr]
            if self.ended or len(self.window) - self.position >= WINDOW_SIZE:
                return self.window[self.position : self.position + 1]
            more = self.text.read(WINDOW_SIZE)
            self.lines_before += self.window.count("\n", 0, self.position)
            self.window, self.position, self.ended = self.window[self.position :] + more, 0, not more

    def read_value(self) -> Any:
        """The next value, or its `Members` if it is a container that runs past the window."""
        opening = self.peek_character()
        try:
            value, self.position = self.decode(self.window, self.position)
        except RecursionError:
            self.raise_error("it is nested too deeply")
        except ValueError as error:
            if self.ended or opening not in ("[", "{"):
                self.position = getattr(error, "pos", self.position)
                self.raise_error(
                    getattr(error, "msg", str(error)).removesuffix(" at").removesuffix(" starting")
                )
            return self.iterate_members("]" if opening == "[" else "}")
        return value

    def iterate_members(self, closing: str) -> Members:
        self.position += 1
        count = 0
        while self.peek_character() != closing:
            if count:
                self.expect_character(",")
            key = count
            if closing == "}":
                key = self.read_value()
                self.expect_character(":")
            yield key, self.read_value()
            count += 1
        self.position += 1

    def expect_character(self, character: str) -> None:
        if self.peek_character() != character:
            self.raise_error(f"Expecting {character!r}")
        self.position += 1

    def raise_error(self, cause: str) -> NoReturn:
        line = self.lines_before + self.window.count("\n", 0, self.position) + 1
        if "\0" in self.window[:10]:
            cause = "it is not UTF-8 text"
        elif self.ended and self.position >= len(self.window.rstrip()):
            cause = "the file ends too early"
        raise InputError(f"{self.path}: line {line}: not valid JSON: {cause}")
