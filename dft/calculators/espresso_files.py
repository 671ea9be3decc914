"""The input and the output of pw.x."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import Bohr, GPa, Hartree
from lxml import etree

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.errors import CalculationError
from dft.io.bands import compute_band_gap

UNCONVERGED_ELECTRONS = "the electronic loop did not converge"
UNCONVERGED_IONS = "the relaxation did not converge"
_OPEN_SHELLS = frozenset([*range(21, 30), *range(39, 47), *range(57, 79)])  # d and f elements
_GEOMETRY = re.compile(
    r"CELL_PARAMETERS \(angstrom\)\n((?:.+\n){3})\s*"
    r"ATOMIC_POSITIONS \(crystal\)\n((?:[A-Z][a-z]? .+\n)+)(?=\n|End)"
)


@dataclass(frozen=True)
class Result:
    crystal: Crystal
    energy: float  # eV for the cell
    band_gap: float  # eV
    magnetization: float  # μB for the cell
    stress_kbar: float  # the largest component


def format_input(
    crystal: Crystal,
    pseudopotentials: Mapping[str, Path],
    system: Mapping[str, Any],
    mixing: Mapping[str, Any],
    kpoint_spacing: float,
    relaxation: bool,
) -> str:
    """Return the text of pw.in. `system` and `mixing` add namelist entries; `kpoint_spacing` is in 1/Å."""
    atom_count = len(crystal)
    namelists: dict[str, dict[str, Any]] = {
        "control": {
            "calculation": "vc-relax" if relaxation else "scf",
            "pseudo_dir": ".",
            "outdir": ".",
            "disk_io": "nowf",
            "tstress": True,
            "nstep": 60,
            "etot_conv_thr": 2e-5 * atom_count,  # Ry
            "forc_conv_thr": 4e-4,  # Ry/bohr, or 0.01 eV/Å
        },
        "system": {"ibrav": 0, "nat": atom_count, "ntyp": len(pseudopotentials), "occupations": "smearing"}
        | {"smearing": "cold", **system, **_get_spin_settings(crystal)},
        "electrons": {"conv_thr": 2e-9 * atom_count, "mixing_beta": 0.5, **mixing},
        "ions": {},
        "cell": {"press_conv_thr": 0.5},  # kbar
    }
    lines = []
    for name, values in namelists.items():
        lines += [f"&{name}", *(f"  {key} = {_format_fortran(value)}" for key, value in values.items()), "/"]
    lines += ["ATOMIC_SPECIES", *(f"{element} 1.0 {file.name}" for element, file in pseudopotentials.items())]
    lines += ["CELL_PARAMETERS angstrom", *map(_format_vector, crystal.lattice), "ATOMIC_POSITIONS crystal"]
    lines += [
        f"{SYMBOLS[z]} {_format_vector(position)}"
        for z, position in zip(crystal.numbers, crystal.frac_coords, strict=True)
    ]
    reciprocal = 2 * np.pi * np.linalg.norm(np.linalg.inv(crystal.lattice), axis=0)
    grid = np.ceil(reciprocal / kpoint_spacing - 1e-6).astype(int)
    return "\n".join([*lines, "K_POINTS automatic", "{} {} {} 0 0 0".format(*grid), ""])


def _get_spin_settings(crystal: Crystal) -> dict[str, Any]:
    """Start ferromagnetic, except for main-group cells with an even electron count and no oxygen."""
    numbers = set(crystal.numbers.tolist())
    if numbers.isdisjoint(_OPEN_SHELLS | {NUMBERS["O"]}) and crystal.numbers.sum() % 2 == 0:
        return {}
    return {"nspin": 2} | {
        f"starting_magnetization({index})": 0.5 if NUMBERS[element] in _OPEN_SHELLS else 0.2
        for index, element in enumerate(crystal.composition, start=1)
    }


def _format_fortran(value: Any) -> str:
    return f".{str(value).lower()}." if isinstance(value, bool) else repr(value)


def _format_vector(values: np.ndarray) -> str:
    return " ".join(f"{value:.10f}" for value in values)


def find_failure(output: str, *, relaxation: bool) -> str | None:
    """Return `UNCONVERGED_ELECTRONS`, `UNCONVERGED_IONS`, pw.x's error message, or None on success."""
    if "convergence NOT achieved" in output:
        return UNCONVERGED_ELECTRONS
    if error := re.search(r"%{20,}\n(.*?)%{20,}", output, re.DOTALL):
        # These errors occur when the cell has changed much; a restart from the last geometry fixes them.
        is_restartable = re.search(r"scale_h|checkallsym|sym_rho_init|bfgs|Not enough space", error[1])
        return (
            UNCONVERGED_IONS if is_restartable and parse_last_geometry(output) else " ".join(error[1].split())
        )
    if "JOB DONE" not in output:
        return f"it ends with {' '.join(output[-200:].split())!r}"
    if relaxation and "bfgs converged" not in output:
        return UNCONVERGED_IONS
    return None


def parse_last_geometry(output: str) -> Crystal | None:
    """Return the last complete geometry in pw.x's standard output, or None."""
    if not (steps := _GEOMETRY.findall(output)):
        return None
    cell, atoms = steps[-1]
    rows = [line.split() for line in atoms.splitlines()]
    try:
        lattice = np.array(cell.split(), dtype=float).reshape(3, 3)
        coords = np.array([row[1:4] for row in rows], dtype=float)
    except ValueError:  # Fortran prints asterisks for a number that overflows its field
        return None
    return Crystal(lattice, np.array([NUMBERS[row[0]] for row in rows]), coords)


def read_result(path: Path) -> Result:
    """Parse pwscf.xml and convert from Hartree and bohr. Raises `CalculationError` if it is incomplete."""
    try:
        output = etree.parse(path).find("output")
    except (OSError, etree.XMLSyntaxError):
        raise CalculationError(f"the run did not finish: {path} is missing or truncated") from None

    def read_array(query: str) -> np.ndarray:
        return np.array([text.split() for text in output.xpath(f"{query}/text()")], dtype=float)

    cell = read_array("atomic_structure/cell/*")
    atoms = "atomic_structure/atomic_positions/atom"
    elements = np.array([NUMBERS[name] for name in output.xpath(f"{atoms}/@name")])
    spins = 2 if output.findtext("band_structure/lsda") == "true" else 1
    energies, occupations = (
        np.stack(np.split(read_array(f"band_structure/ks_energies/{name}"), spins, axis=1))
        for name in ("eigenvalues", "occupations")
    )
    return Result(
        crystal=Crystal(cell * Bohr, elements, read_array(atoms) @ np.linalg.inv(cell)),
        energy=float(output.findtext("total_energy/etot")) * Hartree,
        band_gap=round(compute_band_gap(energies * Hartree, occupations), 4),
        magnetization=round(abs(float(output.findtext("magnetization/total") or 0)), 3),
        stress_kbar=float(np.abs(read_array("stress")).max()) * Hartree / Bohr**3 / GPa * 10,
    )
