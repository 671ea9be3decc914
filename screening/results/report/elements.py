"""The periodic table's layout, and the kinds of perovskite."""

from collections.abc import Mapping
from typing import Any

from dft.core.elements import NUMBERS, SYMBOLS

PERIOD_ENDS = (0, 2, 10, 18, 36, 54, 86, 118)
NONMETALS = frozenset({"H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "As", "Se", "Br", "Te", "I"})
# The sites at the three vertices of the octahedron around B.
PEROVSKITE_VERTICES = {"ABC2D": ("C", "C", "D"), "ABX3": ("X", "X", "X"), "ABXYZ": ("X", "Y", "Z")}


def classify_perovskite(prototype: str, sites: Mapping[str, str]) -> str | None:
    """Normal: most vertices are nonmetals. Inverted: most are metals, around a nonmetal."""
    if prototype not in PEROVSKITE_VERTICES:
        return None
    if sum(sites[site] in NONMETALS for site in PEROVSKITE_VERTICES[prototype]) >= 2:
        return "normal"
    return "inverted" if sites["B"] in NONMETALS else "neither"


def list_table_cells(used: set[str]) -> list[dict[str, Any]]:
    """Return the cells of the periods 1 to 6, and of any further row that has an element of `used`."""
    positions = {symbol: get_table_position(number) for symbol, number in NUMBERS.items()}
    rows = {1, 2, 3, 4, 5, 6} | {positions[symbol][0] for symbol in used}
    return [
        {"symbol": symbol, "row": row, "column": column, "used": symbol in used}
        for symbol, (row, column) in positions.items()
        if row in rows
    ]


def get_table_position(number: int) -> tuple[int, int]:
    """Row and column in the 18-column table. Ce–Lu and Th–Lr have the rows 8 and 9."""
    period = next(row for row, end in enumerate(PERIOD_ENDS) if number <= end)
    from_left, from_right = number - PERIOD_ENDS[period - 1], PERIOD_ENDS[period] - number
    if period >= 6 and 4 <= from_left <= 17:
        return period + 2, from_left
    on_left = SYMBOLS[number] != "He" and from_left <= (3 if period >= 4 else 2)
    return period, from_left if on_left else 18 - from_right
