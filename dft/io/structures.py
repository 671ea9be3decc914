"""Structures from users' files: CIF, POSCAR and extended XYZ."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.errors import InputError
from dft.io.poscar import parse_poscar
from dft.io.tables import open_text

if TYPE_CHECKING:
    from ase import Atoms

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
XYZ_SUFFIXES = (".xyz", ".extxyz")
CIF_SUFFIXES = (".cif", ".mcif")
_COMPRESSED = (".gz", ".bz2", ".zst")


def get_format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format: `.json` for `Entries.JSON.gz`."""
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()


def read_crystals(path: Path | str) -> list[Crystal]:
    """Read every structure in a file.

    Args:
        path: Extended XYZ (`.xyz`, `.extxyz`), CIF (`.cif`, `.mcif`, or any file with `_cell_length_a`), or
            else a POSCAR. It may be compressed.

    Returns:
        At least one structure, in the file's order.

    Raises:
        InputError: The file is unreadable, or a structure is disordered, not periodic or ambiguous.
    """
    path = Path(path)
    crystals = []
    with open_text(path) as text:
        if get_format_suffix(path) in XYZ_SUFFIXES:
            for number, atoms in enumerate(read_extxyz_frames(path, text), 1):
                with _wrap_parse_errors(f"{path}: frame {number}", "extxyz"):
                    crystals.append(validate_crystal(convert_periodic_atoms(atoms)))
        else:
            content = text.read().replace("\r\n", "\n").replace("\r", "\n")
            if "\0" in content:
                raise InputError(f"{path}: is not UTF-8 text")
            kind, parse = "POSCAR", parse_poscar
            if get_format_suffix(path) in CIF_SUFFIXES or re.search(
                r"^\s*_cell[._]length_a", content, re.MULTILINE
            ):
                from dft.io.cif import parse_cif

                kind, parse = "CIF", parse_cif
            with _wrap_parse_errors(str(path), kind):
                crystals += map(validate_crystal, parse(content))
    if not crystals:
        raise InputError(f"{path}: holds no structure")
    return crystals


@contextmanager
def _wrap_parse_errors(location: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    except Exception as error:  # the parsers raise every kind of error on damaged files
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{location}: not readable as {kind}: {cause}") from None


def validate_crystal(crystal: Crystal) -> Crystal:
    """Return `crystal` unchanged.

    Raises:
        InputError: It has no atoms, no volume, an unknown element or a value that is not finite.
    """
    if not len(crystal) or crystal.frac_coords.shape != (len(crystal), 3):
        raise InputError(f"{len(crystal)} atoms, but {len(crystal.frac_coords)} positions")
    if crystal.numbers.min() < 1 or crystal.numbers.max() >= len(SYMBOLS):
        raise InputError("a site holds no known element")
    if not (np.isfinite(crystal.lattice).all() and np.isfinite(crystal.frac_coords).all()):
        raise InputError("the cell or a position is not a finite number")
    if crystal.volume_per_atom < 1e-3:
        raise InputError("the cell has no volume")
    return crystal


def convert_periodic_atoms(atoms: "Atoms") -> Crystal:
    """Convert ASE atoms.

    Raises:
        InputError: They are not periodic in three directions.
    """
    if atoms.cell.rank < 3 or not atoms.pbc.all():
        raise InputError("not periodic in three directions: it needs a Lattice")
    return Crystal.from_ase(atoms)


def read_extxyz_frames(path: Path, text: TextIO) -> Iterator["Atoms"]:
    """Yield one frame at a time. ASE alone would index the whole file first, and stop at a blank line.

    Args:
        path: The file, for error messages.
        text: Its content.

    Raises:
        InputError: A frame is truncated or invalid.
    """
    from ase.io.extxyz import read_extxyz

    for number, count in enumerate(filter(str.strip, text), 1):
        with _wrap_parse_errors(f"{path}: frame {number}", "extxyz"):
            lines = [count, *islice(text, int(count) + 1)]
            if len(lines) < int(count) + 2:
                raise InputError("the file ends too early")
            atoms = next(read_extxyz(StringIO("".join(lines), newline=None)))
        yield atoms
