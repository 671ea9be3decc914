"""Structures from POSCAR text, in the formats of VASP 4, 5 and 6."""

import re
from io import StringIO
from itertools import groupby

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import InputError

_SPECIES_LINE = 5  # 0-based
_LATTICE_NAMES = ("SC", "BCC", "FCC", "HCP")  # which also parse as formulas


def parse_poscar(text: str) -> list[Crystal]:
    """Parse a POSCAR or CONTCAR. Species and counts may be wrapped over several lines.

    Args:
        text: The file's content. Without a species line, the species are read from the labels after the
            coordinates, or else from the title.

    Returns:
        A list of one structure, with the atoms in the file's order.

    Raises:
        InputError: The species are unknown or do not match the counts, or coordinates are missing.
        Exception: ASE raises various errors for other defects.
    """
    from ase.io.vasp import read_vasp_configuration

    title, *lines = text.splitlines() or [""]
    lines = [title, *(line for line in lines if line.strip())]
    index, species, counts = _SPECIES_LINE, [], []
    while (words := _split_line(lines, index)) and not words[0].isdigit():
        species += words
        index += 1
    while (words := _split_line(lines, index)) and words[0].isdigit():
        counts += [int(word) for word in words if word.isdigit()]
        index += 1
    if not counts:
        raise InputError("not readable as POSCAR: no line of atom counts follows the cell vectors")
    first_atom = index + 1 + "".join(_split_line(lines, index)).lower().startswith("s")
    if len(lines) - first_atom < sum(counts):
        raise InputError(
            f"not readable as POSCAR: the counts sum to {sum(counts)} atoms, "
            f"but {max(len(lines) - first_atom, 0)} lines of coordinates follow"
        )
    symbols = [_parse_potcar_label(word) for word in species]
    symbols = symbols or _read_site_labels(lines[first_atom:], counts) or _read_title(title, counts)
    if len(symbols) != len(counts):
        raise InputError(f"line 6 names {len(symbols)} species, but {len(counts)} counts follow")
    for symbol in symbols:
        if symbol not in NUMBERS:
            raise InputError(f"line 6: unknown element {symbol!r}")
    normalised = [*lines[:_SPECIES_LINE], " ".join(symbols), " ".join(map(str, counts)), *lines[index:]]
    # Fortran writes 1.0D+00 for 1.0E+00.
    content = re.sub(r"(?<=[\d.])[dD](?=[-+]?\d)", "E", "\n".join(normalised)).replace("−", "-")
    return [Crystal.from_ase(read_vasp_configuration(StringIO(content + "\n")))]


def _split_line(lines: list[str], index: int) -> list[str]:
    return re.split("[!#]", lines[index])[0].split() if index < len(lines) else []


def _parse_potcar_label(label: str) -> str:
    """Return the element of a label such as `Fe`, `Fe_pv`, `Na_pv/6a2f546d` or `H.75`."""
    return re.split(r"[_/.\d]", label)[0].title() or label


def _read_site_labels(lines: list[str], counts: list[int]) -> list[str]:
    """Read the species from the last word of each coordinate line. The result is empty if any is missing."""
    symbols: list[str] = []
    start = 0
    for count in counts:
        group = [
            line.replace("!", " ").replace("#", " ").split()[3:] for line in lines[start : start + count]
        ]
        # With selective dynamics the first three words are flags, of which F is also an element.
        labels = {_parse_potcar_label(words[-1]) if len(words) in (1, 4) else "" for words in group}
        if len(labels) != 1 or not labels <= NUMBERS.keys():
            return []
        symbols += labels
        start += count
    return symbols


def _read_title(title: str, counts: list[int]) -> list[str]:
    """Read the species from a title such as `Sr Ti O`, `Sr1 Ti1 O3` or `cubic SrTiO3`."""
    readings = set()
    words = [_parse_terms(word) for word in re.split(r"[\s,;:()-]+", re.sub(r"_[a-z]+\b", "", title))]
    for _, run in groupby(words, key=bool):
        formulas = list(run)
        for terms in (*(each for each in formulas if len(each) > 1), [t for each in formulas for t in each]):
            if len(terms) != len(counts):
                continue
            amounts = [int(amount or 1) for _, amount in terms]
            is_symbol_list = len(formulas) == len(terms) and not any(amount for _, amount in terms)
            if is_symbol_list or all(
                a * counts[0] == n * amounts[0] for a, n in zip(amounts, counts, strict=True)
            ):
                readings.add(tuple(symbol for symbol, _ in terms))
    if len(readings) != 1:
        raise InputError(
            f"line 6 names no elements, and the title does not name {len(counts)} that fit the counts: "
            "add their symbols above the counts, as VASP 5 does"
        )
    return list(readings.pop())


def _parse_terms(word: str) -> list[tuple[str, str]]:
    """Split a formula into symbols and amounts. The result is empty for any other word."""
    terms = re.findall(r"([A-Z][a-z]?)(\d*)", word)
    is_formula = "".join(map("".join, terms)) == word and all(symbol in NUMBERS for symbol, _ in terms)
    return terms if is_formula and word not in _LATTICE_NAMES else []
