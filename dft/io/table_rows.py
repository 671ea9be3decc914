"""Splitting delimited text and spreadsheets into a header and rows of text cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from dft.core.errors import InputError
from dft.io.table_headers import count_matches

Rows = Iterator[tuple[int, list[str]]]  # each row's 1-based line number, and its cells

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t| "
_SENTINEL = "\x04end"
# In a space-separated header: a quoted name, or a word with the words and the units that continue it.
_SPACED_HEADER = re.compile(
    r'"[^"]*"|(?:(?:formation|band|chemical|total) (?=energy|enthalpy|gap|formula))?\S+'
    r"(?: per atom\b|\s+\([^()]*\)|\s+\[[^\[\]]*\]|\s+m?eV(?:/\S+)?(?!\S))*",
    re.IGNORECASE,
)
_FREE_TEXT_HEADER = re.compile(r"(note|comment|remark)s?", re.IGNORECASE)


def read_text_rows(path: Path, text: TextIO, names: Collection[str]) -> tuple[list[str], Rows]:
    """Split delimited text, detecting its header line and its separator.

    Args:
        path: The file, for error messages.
        text: Its content.
        names: The column names that identify the header.

    Returns:
        The header's cells, and the rows below it.

    Raises:
        InputError: The text is not UTF-8, a quotation mark is not closed, or a space-separated row has fewer
            cells than the header.
    """
    top = [text.readline(1 << 20) for _ in range(_HEADER_SEARCH_ROWS + 1)]
    if "\0" in top[0]:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV UTF-8 or as Parquet")
    index, separator, header = _find_header(top, names)
    lines = chain(top[index + 1 :], text)
    if separator != " ":
        return header, _split_lines(path, lines, separator, index + 2)
    rows = _split_lines(path, map(_normalise_spaces, lines), separator, index + 2)
    return header, _check_row_widths(path, header, rows)


def read_workbook_rows(path: Path, names: Collection[str]) -> tuple[list[str], Rows]:
    """Read the worksheet whose header has the most of `names`; of several such, the first.

    Returns:
        The header's cells, and the rows below it.

    Raises:
        InputError: The file is not a workbook.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    from dft.core.progress import console

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path}: cannot be read as a workbook: {error}") from None
    options = [
        (count_matches(_format_cells(cells), names), name, index)
        for name, rows in sheets.items()
        for index, cells in enumerate(rows[:_HEADER_SEARCH_ROWS])
    ]
    if not options:
        raise InputError(f"{path}: the workbook is empty")
    match_count, sheet, index = max(options, key=lambda option: option[0])
    if match_count and (unread := {name for count, name, _ in options if count == match_count} - {sheet}):
        console.print(f"{path}: reading the sheet {sheet!r} only, not {', '.join(map(repr, sorted(unread)))}")
    header, *rows_below = map(_format_cells, sheets[sheet][index:])
    return header, enumerate(rows_below, index + 2)


def _format_cells(cells: Iterable[object]) -> list[str]:
    return [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in cells]


def _find_header(top: list[str], names: Collection[str]) -> tuple[int, str, list[str]]:
    """Choose the line and the separator that give the most of `names`.

    Ties go to a header with as many cells as the next data row, and then to the earliest line.

    Returns:
        The line's 0-based index, the separator of the data rows, and the header's cells.
    """
    options = []
    for index, line in enumerate(top[:_HEADER_SEARCH_ROWS]):
        next_row = next((row for row in top[index + 1 :] if row.strip() and row.lstrip()[0] != "#"), "")
        widths = {separator: _list_row_widths(next_row, separator) for separator in _SEPARATORS}
        readings = [(separator, _split_line(line, separator)) for separator in _SEPARATORS[:-1]]
        # np.savetxt writes the header as given, whatever the delimiter of the rows.
        for header in _split_spaced_header(line):
            readings += [
                (separator, header) for separator in " ,;\t" if separator == " " or separator not in line
            ]
        readings += [(" ", _split_line(line, ","))]
        for separator, header in readings:
            score = (count_matches(header, names), len(header) in widths[separator])
            options.append((score, index, separator, header))
    # If no line has a requested column, the first reading of the first line is reported.
    return max(options, key=lambda option: option[0] if option[0][0] else (0, False))[1:]


def _list_row_widths(line: str, separator: str) -> range:
    """List the header widths above 1 that fit a row, with or without its trailing empty cells."""
    trimmed = _split_line(line.rstrip(separator + "\r\n"), separator)
    return range(max(len(trimmed), 2), len(_split_line(line, separator)) + 1)


def _split_spaced_header(line: str) -> list[list[str]]:
    """List the readings of a space-separated header. A leading `#` is a comment mark or an index column."""
    text = line.strip().lstrip("#%").strip()
    words = [word.strip('"') for word in _SPACED_HEADER.findall(text[:10_000])]
    readings = [words, re.split(r"\s{2,}|\t", text)]
    return readings + [["#", *cells] for cells in readings if line.lstrip().startswith("#")]


def _normalise_spaces(line: str) -> str:
    stripped = line.strip()
    is_comment = stripped[:1] == "#" and not stripped[1:2].strip()
    return "\n" if is_comment else stripped.replace("\t", " ") + "\n" * bool(line)


def _split_line(line: str, separator: str) -> list[str]:
    line = _normalise_spaces(line) if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _split_lines(path: Path, lines: Iterator[str], separator: str, first_row: int) -> Rows:
    # Without a sentinel line, an unclosed quotation mark would silently consume the rest of the file.
    reader = csv.reader(chain(lines, [_SENTINEL]), delimiter=separator, skipinitialspace=True)
    row = first_row
    for cells in reader:
        if cells == [_SENTINEL]:
            return
        if cells and cells[-1].endswith(_SENTINEL):
            raise InputError(f"{path}: row {row}: a quotation mark is never closed")
        yield row, cells
        row = first_row + reader.line_num


def _check_row_widths(path: Path, header: list[str], rows: Rows) -> Rows:
    """Refuse short rows: spaces do not show which cell is missing, so the columns could shift."""
    min_width = len(header) - bool(header and _FREE_TEXT_HEADER.fullmatch(header[-1]))
    for row, cells in rows:
        if 0 < len(cells) < min_width and not cells[0].startswith("#"):
            raise InputError(
                f"{path}: row {row}: {len(cells)} cells under the {len(header)} headers {header!r:.200}; "
                "a space-separated table needs a value in every cell, and quotes around a header with spaces"
            )
        yield row, cells
