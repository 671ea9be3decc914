"""The few parts of a vasprun.xml that an entry needs.

Nearly all of the file is trajectory, densities of states and projections. They are skipped by a byte
search, and only the header, the last ionic step and the final structure are parsed. That is 3 to 4 times as
fast as pymatgen's `Vasprun`, against which the tests compare it.
"""

import mmap
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import numpy as np
from lxml import etree
from monty.io import zopen

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.errors import CalculationError

COMPRESSED = (".gz", ".bz2", ".xz")
_HUBBARD_TAGS = {"LDAUL": 2.0, "LDAUU": 0.0, "LDAUJ": 0.0}  # with VASP's defaults
_TRUNCATED_SYMBOLS = {"X": "Xe", "r": "Zr"}  # as some versions of VASP write them


@dataclass(frozen=True)
class Species:
    """One row of the POSCAR's species line."""

    symbol: str
    potcar: str  # such as "PAW_PBE Fe_pv 06Sep2000"
    hubbard_u: float  # U − J in eV; 0 without a Hubbard term
    hubbard_shell: int  # LDAUL


@dataclass(frozen=True)
class VasprunXml:
    """The settings and the last ionic step of a run."""

    tags: dict[str, str]  # the parameters as VASP understood them, and the INCAR's others
    species: list[Species]
    valence_electrons: float  # of the neutral cell
    crystal: Crystal
    energy: float  # eV for the cell, extrapolated to no smearing
    ionic_energy_term: float  # eV that the ionic step adds to its last electronic step: dispersion or PV
    ionic_steps: int
    electronic_steps: int  # of the last ionic step
    forces: np.ndarray  # (atoms, 3) eV/Å
    stress: np.ndarray  # (3, 3) kB; empty if it was not calculated
    has_fixed_atoms: bool
    mesh: tuple[int, ...]  # divisions; empty for an explicit list of k-points
    weights: np.ndarray  # (k-points,)
    bands: np.ndarray | None  # (spins, k-points, bands, 2): energy and occupation

    @property
    def max_force(self) -> float | None:
        """The largest force in eV/Å; None if selective dynamics fixed some atoms."""
        return None if self.has_fixed_atoms else float(np.linalg.norm(self.forces, axis=1).max())

    def get_number(self, tag: str, default: float = 0.0) -> float:
        """Return the first value of a numeric tag, or `default` if it is absent."""
        return float(next(iter(self.tags.get(tag, "").split()), default))

    def is_set(self, tag: str) -> bool:
        """Return whether a logical tag is true."""
        return _is_true(self.tags.get(tag, ""))


def read_vasprun_xml(path: Path) -> VasprunXml:
    """Parse a vasprun.xml, which may be compressed with gzip, bzip2 or xz.

    Raises:
        CalculationError: The file is missing, truncated or damaged, or its last step is not DFT.
    """
    with _open_finished(path) as data:
        try:
            return _parse_vasprun(data)
        except (etree.XMLSyntaxError, ValueError, LookupError) as error:  # VASP prints ***** on overflow
            if re.search(rb'name="ML_LMLFF"\s*>\s*\.?T', data):  # such steps have no electronic part
                raise CalculationError(f"{path} is from a machine-learned force field (ML_LMLFF)") from None
            raise CalculationError(f"{path} is damaged: {str(error)[:200]}") from None


def require_finished(path: Path) -> None:
    """Raise `CalculationError` unless the vasprun.xml at `path` exists and is complete."""
    with _open_finished(path):
        pass


@contextmanager
def _open_finished(path: Path) -> Iterator[mmap.mmap]:
    with ExitStack() as stack:
        unfinished = CalculationError(f"the run did not finish: {path} is truncated")
        if not path.is_file():
            raise CalculationError(f"the run did not finish: there is no {path}")
        if path.suffix in COMPRESSED:
            file = stack.enter_context(tempfile.TemporaryFile())
            with zopen(path, "rb") as compressed:
                try:
                    shutil.copyfileobj(compressed, file)
                except Exception as error:  # each format has errors of its own
                    raise CalculationError(f"{path} cannot be decompressed: {error}") from None
            file.flush()
        else:
            file = stack.enter_context(path.open("rb"))  # type: ignore[assignment]
        if not file.seek(0, 2):
            raise unfinished
        data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if not data[-200:].rstrip().endswith(b"</modeling>"):
            raise unfinished
        yield data


def _parse_vasprun(data: mmap.mmap) -> VasprunXml:
    first, last = data.find(b"<calculation>"), data.rfind(b"<calculation>")
    final = data.rfind(b'<structure name="finalpos"')
    if not 0 < first <= last < final:
        raise LookupError("it holds no ionic step or no final structure")
    bulk = (data.find(tag, last) for tag in (b"<eigenvalues", b"<dos", b"<projected", b"</calculation>"))
    step_end = min(offset for offset in bulk if offset > 0)
    head = _parse_element(data[data.find(b"<modeling") : first] + b"</modeling>")
    step = _parse_element(data[last:step_end] + b"</calculation>")
    structure = _parse_element(
        data[final : data.rfind(b"</modeling>")].partition(b"</structure>")[0] + b"</structure>"
    )

    incar = {tag.get("name"): (tag.text or "").strip() for tag in head.xpath("incar/*")}
    # Reversed, because the response functions repeat names such as NELM further down.
    parameters = head.xpath("parameters//*[@name][not(*)]")[::-1]
    tags = incar | {tag.get("name"): (tag.text or "").strip() for tag in parameters}
    # Under <parameters>, VASP 5 lists these for the first species only.
    tags |= {tag: incar[tag] for tag in _HUBBARD_TAGS if incar.get(tag)}
    types = [
        [cell.text.strip() for cell in row] for row in head.xpath("atominfo/*[@name='atomtypes']/set/rc")
    ]
    symbols = [_TRUNCATED_SYMBOLS.get(row[1], row[1]) for row in types]
    counts = [int(row[0]) for row in types]
    crystal = Crystal(
        _parse_rows(structure, "crystal/varray[@name='basis']/v"),
        np.repeat([NUMBERS[symbol] for symbol in symbols], counts),
        _parse_rows(structure, "varray[@name='positions']/v"),
    )
    if crystal.lattice.shape != (3, 3) or crystal.frac_coords.shape != (len(crystal), 3):
        raise ValueError("its final structure does not fit its atoms")
    electronic = step.findall("scstep")
    # The ionic step's own e_0_energy is wrong in VASP 5, so the extrapolation is the last electronic one's.
    extrapolation = _parse_energy(electronic[-1], "e_0_energy") - _parse_energy(electronic[-1], "e_fr_energy")
    free_energy = _parse_energy(step, "e_fr_energy")
    weights = _parse_rows(head, "kpoints/varray[@name='weights']/v").ravel()
    return VasprunXml(
        tags=tags,
        species=_parse_species(tags, symbols, [row[4] for row in types]),
        valence_electrons=sum(int(row[0]) * float(row[3]) for row in types),
        crystal=crystal,
        energy=round(free_energy + extrapolation, 8),
        ionic_energy_term=free_energy - _parse_energy(electronic[-1], "e_fr_energy"),
        ionic_steps=_count_tags(data, b"<calculation>", first, last + 1),
        electronic_steps=len(electronic),
        forces=_parse_rows(step, "*[@name='forces']/v").reshape(len(crystal), 3),
        stress=_parse_rows(step, "*[@name='stress']/v"),
        has_fixed_atoms=bool(structure.xpath("varray[@name='selective']")),
        mesh=tuple(map(int, _parse_rows(head, "kpoints/generation/v[@name='divisions']").ravel())),
        weights=weights,
        bands=_parse_bands(data, step_end, len(weights)),
    )


def _parse_element(text: bytes) -> etree._Element:
    return etree.fromstring(text, etree.XMLParser(encoding="latin1", resolve_entities=False))


def _parse_rows(parent: etree._Element, path: str) -> np.ndarray:
    return np.array([row.split() for row in parent.xpath(f"{path}/text()", smart_strings=False)], dtype=float)


def _parse_energy(step: etree._Element, name: str) -> float:
    return float(step.xpath(f"energy/i[@name='{name}']/text()")[0])


def _count_tags(data: mmap.mmap, tag: bytes, start: int, end: int) -> int:
    count = 0
    while 0 <= (start := data.find(tag, start)) < end:
        count, start = count + 1, start + 1
    return count


def _is_true(value: str) -> bool:
    return value.lstrip(".").upper().startswith("T")


def _parse_species(tags: dict[str, str], symbols: list[str], potcars: list[str]) -> list[Species]:
    is_enabled = _is_true(tags.get("LDAU", ""))
    columns = [
        chain(map(float, tags.get(tag, "").split() if is_enabled else ()), repeat(default))
        for tag, default in _HUBBARD_TAGS.items()
    ]
    return [
        Species(symbol, potcar, u - j if shell >= 0 else 0.0, int(shell))
        for symbol, potcar, shell, u, j in zip(symbols, potcars, *columns, strict=False)
    ]


def _parse_bands(data: mmap.mmap, start: int, kpoints: int) -> np.ndarray | None:
    if data[start : start + 13] != b"<eigenvalues>":
        return None
    eigenvalues = _parse_element(data[start : data.find(b"</eigenvalues>", start)] + b"</eigenvalues>")
    spins = eigenvalues.findall("array/set/set")
    numbers = " ".join(eigenvalues.xpath("array/set/set/set/r/text()", smart_strings=False)).split()
    try:
        return np.array(numbers, dtype=float).reshape(len(spins), kpoints, -1, 2)
    except ValueError:  # an overflow in a high empty band does not invalidate the energy
        return None
