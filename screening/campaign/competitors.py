"""The known phases that a DFT code must calculate before its results can be compared with a hull."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from dft.core.crystal import Crystal
from dft.hull import Hull
from screening.campaign.context import CampaignContext

GROUND_STATES = Path(__file__).parent / "data" / "ground-states.parquet"
# Such phases as Mg149H would take days, and they lower the hull by less than DFT's own error.
LARGE_CELL_ATOMS, MIN_HULL_DEPTH = 50, 0.01  # eV/atom


class Competitors:
    """On a scale of its own: all stable phases. On the reference's: elements whose total energy it lacks."""

    def __init__(self, context: CampaignContext) -> None:
        self.context = context

    def find_within(self, systems: Iterable[Iterable[str]]) -> list[Crystal]:
        """Return the phases that contain only elements of one of these chemical systems."""
        distinct = {frozenset(system) for system in systems} if self._phases else set()
        systems_by_element: dict[str, set[frozenset[str]]] = {}
        for system in distinct:
            for symbol in system:
                systems_by_element.setdefault(symbol, set()).add(system)
        return [
            crystal
            for crystal in self._phases
            if set.intersection(*(systems_by_element.get(symbol, set()) for symbol in crystal.composition))
        ]

    @cached_property
    def _phases(self) -> list[Crystal]:
        reference, elements = self.context.reference, self.context.space.elements
        if reference is None or not self.context.calculator.is_dft:
            return []
        if not self.context.shares_scale:
            return [
                c for c in reference.read_crystals(elements) if not _is_large_and_shallow(c, reference.listed)
            ]
        missing_elements = set(elements) - reference.elemental.keys()
        rows = pq.read_table(GROUND_STATES).to_pylist()
        return [Crystal.from_row(row) for row in rows if row["formula"] in missing_elements]


def _is_large_and_shallow(crystal: Crystal, hull: Hull) -> bool:
    if (
        len(crystal.composition) == 1
        or len(crystal) <= LARGE_CELL_ATOMS
        or len(crystal.to_primitive()) <= LARGE_CELL_ATOMS
    ):
        return False
    e_form = hull.energy([crystal.numbers], np.ones(len(crystal)))  # its own, since it is on the hull
    return bool(hull.e_above_hull([crystal.formula], e_form)[0] > -MIN_HULL_DEPTH)
