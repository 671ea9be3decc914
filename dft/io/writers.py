"""Structures as CIF text, with their space group, and as POSCAR text."""

import re
from collections import Counter
from functools import cache
from itertools import groupby

import gemmi
import numpy as np
from moyopy import HallSymbolEntry

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.symmetry import analyse_symmetry

SYMPREC = 1e-2  # Å
_SAME_POSITION = 1e-5  # fractional, in an exactly symmetric cell
_CELL_TAGS = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
_SITE_TAGS = ("label", "type_symbol", "symmetry_multiplicity", "fract_x", "fract_y", "fract_z", "occupancy")


def format_cif(crystal: Crystal, name: str, comment: str) -> str:
    """Format one CIF data block: the conventional cell, its space group and its asymmetric unit.

    Args:
        crystal: Its symmetry is found to within `SYMPREC` and made exact. If that fails, the group is P1.
        name: The block's name.
        comment: The text of the comment line before the block.
    """
    cell, hall_number = _standardise_cell(crystal.to_right_handed())
    group_lines, rotations, translations = _describe_space_group(hall_number)
    lengths = np.linalg.norm(cell.lattice, axis=1)
    directions = cell.lattice / lengths[:, None]
    angles = np.degrees(np.arccos((directions @ directions.T)[[1, 0, 0], [2, 2, 1]]))
    lines = [
        f"# {' '.join(comment.split())}",
        f"data_{re.sub(r'[^!-~]', '_', name)}",
        f"_chemical_formula_sum '{' '.join(f'{symbol}{n:g}' for symbol, n in cell.composition.items())}'",
        "_cell_formula_units_Z 1",
        *(f"_cell_{tag} {value:.6f}" for tag, value in zip(_CELL_TAGS, [*lengths, *angles], strict=True)),
        group_lines,
        "loop_",
        *(f"_atom_site_{tag}" for tag in _SITE_TAGS),
    ]
    is_listed, site_counts = np.zeros(len(cell), bool), Counter[str]()
    for atom, position in enumerate(cell.frac_coords):
        if not is_listed[atom]:
            offsets = (rotations @ position + translations)[:, None] - cell.frac_coords
            in_orbit = (np.abs(offsets - offsets.round()).max(axis=2) < _SAME_POSITION).any(axis=0)
            is_listed |= in_orbit
            site_counts[symbol := SYMBOLS[cell.numbers[atom]]] += 1
            coordinates = _format_vector((position.round(8) % 1).tolist())
            lines.append(f"{symbol}{site_counts[symbol]} {symbol} {in_orbit.sum()} {coordinates} 1")
    return "\n".join(lines) + "\n"


def format_poscar(crystal: Crystal, title: str) -> str:
    """Format a right-handed cell for VASP 5, with the atoms in their given order and `title` as line 1."""
    crystal = crystal.to_right_handed()
    species = [(SYMBOLS[number], len(list(run))) for number, run in groupby(crystal.numbers.tolist())]
    lines = [
        " ".join(title.split()),
        "1.0",
        *map(_format_vector, crystal.lattice.tolist()),
        " ".join(symbol for symbol, _ in species),
        " ".join(str(count) for _, count in species),
        "Direct",
        *map(_format_vector, crystal.frac_coords.tolist()),
    ]
    return "\n".join(lines) + "\n"


def _standardise_cell(crystal: Crystal) -> tuple[Crystal, int]:
    """Return the conventional cell, and the Hall number of its setting."""
    try:
        dataset = analyse_symmetry(crystal, SYMPREC)
    except ValueError:
        return crystal, 1
    cell = dataset.std_cell
    return Crystal(
        np.array(cell.basis), np.array(cell.numbers), np.array(cell.positions)
    ), dataset.hall_number


@cache
def _describe_space_group(hall_number: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Return a setting's CIF items, its (operations, 3, 3) rotations and its (operations, 3) translations."""
    entry = HallSymbolEntry(hall_number)
    operations = gemmi.symops_from_hall(entry.hall_symbol.replace("=", '"'))
    group = gemmi.find_spacegroup_by_ops(operations)
    lines = [
        f"_symmetry_space_group_name_H-M '{group.hm}'",
        f"_symmetry_Int_Tables_number {entry.number}",
        f"_space_group_name_Hall '{group.hall}'",
        "loop_",
        "_symmetry_equiv_pos_as_xyz",
        *(f"'{operation.triplet()}'" for operation in operations),
    ]
    matrices = np.array([operation.float_seitz() for operation in operations])
    return "\n".join(lines), matrices[:, :3, :3], matrices[:, :3, 3]


def _format_vector(values: list[float]) -> str:
    return " ".join(f"{value:z.8f}" for value in values)
