"""A table of finished DFT results as a substitute for DFT, for benchmarks and dry runs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from dft.calculators.calculator import Calculator
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.entry import Entry
from dft.core.errors import CalculationError, InputError
from dft.io.tables import STRUCTURE_COLUMNS, read_table

_TOLERANCE = 2e-3  # of coordinates, and of the metric of a cell of unit volume


class Replay(Calculator):
    """Returns a row's value as the formation energy. Of several rows for a structure, the lowest is used."""

    name: ClassVar[str] = "replay"
    is_lookup: ClassVar[bool] = True

    table: Path = Field(description="a CSV or Parquet file of finished results")
    column: str = Field("e_form", description="the column with the energy, in eV/atom")
    sites: tuple[str, ...] = Field(
        (),
        description="the column that names each atom, equivalent ones together, as in [A, B, X1 X2 X3]; "
        "none: match the columns lattice, numbers and frac_coords",
    )
    table_scale: str | None = Field(
        None, description="the scale of the column's formation energies; none: it holds hull distances"
    )

    pre_relax: bool = Field(True, description="select by the potential's relaxed energies, as for DFT")

    @field_validator("table")
    @classmethod
    def _resolve_path(cls, table: Path) -> Path:
        return table.expanduser().resolve()  # workers have other working directories

    @property
    def scale(self) -> str:
        return self.table_scale or f"replay:{self.column}:{self._digest[:8]}"

    @property
    def gives_hull_distances(self) -> bool:
        return self.table_scale is None

    @property
    def needs_pre_relaxation(self) -> bool:
        return self.pre_relax

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"pre_relax"}) | {"table": self._digest}

    def check(self, elements: Iterable[str]) -> None:
        _load_table(self.table, self._digest, self.column, self.sites)

    def calculate(self, crystal: Crystal, directory: Path) -> Entry:
        rows = _load_table(self.table, self._digest, self.column, self.sites)
        if self.sites:
            values = rows.get(_build_site_key(crystal.numbers.tolist(), self.sites), np.empty(0))
        else:
            shape = _describe_shape(crystal)
            same_composition = rows.get(
                tuple(sorted(crystal.numbers.tolist())), np.empty((0, len(shape) + 1))
            )
            values = same_composition[np.abs(same_composition[:, 1:] - shape).max(axis=1) < _TOLERANCE, 0]
        if not len(values):
            raise CalculationError(f"{self.table.name} has no {self.column} for this {crystal.formula}")
        return Entry(
            id=crystal.formula,
            composition=crystal.composition,
            scale=self.scale,
            e_form=float(values.min()),
            crystal=crystal,
            source=self.name,
        )

    @cached_property
    def _digest(self) -> str:
        try:
            file_stat = self.table.stat()
            return _hash_file(self.table, file_stat.st_size, file_stat.st_mtime_ns)
        except OSError as error:
            raise InputError(f"replay.table: {self.table}: {error.strerror}") from None


@lru_cache(maxsize=8)
def _hash_file(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=8)
def _load_table(
    path: Path, _digest: str, column: str, sites: tuple[str, ...]
) -> dict[tuple[int, ...], np.ndarray]:
    """By site key, the values; or by sorted atomic numbers, rows of a value and a shape."""
    atoms = " ".join(sites).split()
    table = read_table(path, dict.fromkeys(atoms, str) or STRUCTURE_COLUMNS, {column: float})
    if column not in table.column_names:
        raise InputError(f"{path}: no column {column}")
    groups: dict[tuple[int, ...], list[Any]] = defaultdict(list)
    for row in table.to_pylist():
        if row[column] is None:  # a calculation that failed
            continue
        try:
            if sites:
                groups[_build_site_key([NUMBERS[row[atom]] for atom in atoms], sites)].append(row[column])
            else:
                crystal = Crystal.from_row(row)
                groups[tuple(sorted(crystal.numbers.tolist()))].append(
                    [row[column], *_describe_shape(crystal)]
                )
        except KeyError as error:
            raise InputError(f"{path}: row {row['row']}: unknown element {error}") from None
        except ValueError:
            raise InputError(
                f"{path}: row {row['row']}: lattice needs 9 numbers, and frac_coords 3 for each atom"
            ) from None
    return {key: np.array(values) for key, values in groups.items()}


def _build_site_key(numbers: list[int], sites: Sequence[str]) -> tuple[int, ...]:
    key: list[int] = []
    for group in sites:
        key += sorted(numbers[len(key) : len(key) + len(group.split())])
    return (*key, *numbers[len(key) :])


def _describe_shape(crystal: Crystal) -> np.ndarray:
    """Return a descriptor that is invariant to the cell's volume and orientation and to the site order."""
    metric = crystal.lattice @ crystal.lattice.T / abs(np.linalg.det(crystal.lattice)) ** (2 / 3)
    # The offset keeps simple fractions away from the discontinuities of wrapping and rounding.
    coords = (crystal.frac_coords + 0.00137) % 1
    order = np.lexsort([*np.floor(coords * 101).T, crystal.numbers])
    return np.concatenate([metric.ravel(), coords[order].ravel()])
