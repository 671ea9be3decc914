"""One calculated energy, with the scale on which it may be compared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dft.core.crystal import Crystal
from dft.core.elements import write_formula

# PBE and PBE+U with the Materials Project's settings and its 2020 corrections.
MP2020 = "mp2020"
IMPORT_PREFIX = "import-"  # of the ids of imported entries


@dataclass(frozen=True, eq=False, kw_only=True)
class Entry:
    """Energies are eV/atom. `energy` stays raw and `correction` apart, so a correction applies once."""

    id: str
    composition: dict[str, float]  # atoms in the cell
    scale: str
    energy: float | None = None
    correction: float = 0.0
    e_form: float | None = None  # only from sources that give no total energy
    crystal: Crystal | None = None
    source: str = ""  # the calculator, or the file and the location in it
    model_labelled: bool = False  # from a potential: never enters a hull that judges DFT results
    properties: dict[str, Any] = field(default_factory=dict)  # band_gap (eV), magnetization (μB/cell), …

    @property
    def formula(self) -> str:
        return write_formula(self.composition)

    @property
    def comparable_energy(self) -> float:
        """From a zero that is linear in composition: enough to order polymorphs, or for mixing energies."""
        return self.compute_formation_energy(dict.fromkeys(self.composition, 0.0))

    def compute_formation_energy(self, elemental: Mapping[str, float]) -> float:
        """Corrected energy relative to the elements, whose energies on this scale are `elemental`."""
        if self.energy is None:
            assert self.e_form is not None, "an entry has a total or a formation energy"
            return self.e_form
        elements = sum(elemental[symbol] * amount for symbol, amount in self.composition.items())
        return self.energy + self.correction - elements / sum(self.composition.values())

    def to_document(self) -> dict[str, Any]:
        fields = vars(self) | {"crystal": self.crystal and self.crystal.to_row()}
        return {
            "_id": fields.pop("id"),
            "formula": self.formula,
            "elements": sorted(self.composition),
        } | fields

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Entry:
        fields = {name: document[name] for name in cls.__dataclass_fields__ if name in document}
        crystal = fields.pop("crystal", None)
        return cls(id=document["_id"], crystal=crystal and Crystal.from_row(crystal), **fields)
