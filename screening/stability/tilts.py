"""Larger cells of a five-atom perovskite: tilted octahedra, and the cis ordering of its anions."""

from functools import cache
from itertools import product

import numpy as np

from dft.core.crystal import Crystal

# Glazer's notation: about each axis, neighbouring layers turn the same way (+), opposite ways (-) or not (0).
TILTS = {"a0a0c+": "00+", "a0a0c-": "00-", "a-a-c0": "--0", "a-a-a-": "---", "a-a-c+": "--+"}
CIS_TILTS = {"cis": "000", "cis a-a-c+": "--+"}
TILT_ANGLE = np.radians(8)  # enough to leave the saddle point; a relaxation finds the rest

# In halves of the cell: A, B, and the anion along each axis from B.
_SITES = [(0, 0, 0), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)]
_TOLERANCE = 2e-3


def is_perovskite(cell: Crystal) -> bool:
    """Whether it is a five-atom perovskite with orthogonal axes, whichever atom lies at the origin."""
    return _find_site_elements(cell) is not None


def build_distortions(cell: Crystal) -> dict[str, Crystal]:
    """Build the tilted cells and, with two kinds of anion, the cis cells of a five-atom perovskite.

    They are cubic, at the volume of `cell`, so that all compounds share their symmetry analysis.

    Returns:
        The primitive cell of each distortion, by name. Empty if `cell` is no perovskite.
    """
    if (elements := _find_site_elements(cell)) is None:
        return {}
    anions = elements[2:]
    if len(set(anions)) == 2:  # the minority anion goes on the axis that the patterns single out
        elements[2:] = anions = sorted(anions, key=anions.count, reverse=True)
    patterns = [(name, tilt, False) for name, tilt in TILTS.items()]
    patterns += [(name, tilt, True) for name, tilt in CIS_TILTS.items() if len(set(anions)) == 2]
    labels, cells = (0, 1, *(2 + anions.index(anion) for anion in anions)), {}
    for name, tilt, is_cis in patterns:
        template = _build_template(labels, tilt, is_cis)
        lattice = template.lattice * np.cbrt(cell.volume_per_atom / template.volume_per_atom)
        cells[name] = Crystal(lattice, np.array(elements)[template.numbers], template.frac_coords)
    return cells


def _find_site_elements(cell: Crystal) -> list[int] | None:
    """The atomic numbers of A, of B, and of the anions along each axis from B."""
    metric = cell.lattice @ cell.lattice.T
    if len(cell) != 5 or np.abs(np.triu(metric, 1)).max() > _TOLERANCE * metric.diagonal().min():
        return None
    for origin in cell.frac_coords:
        halves = 2 * (cell.frac_coords - origin)
        elements = dict(zip(map(tuple, (halves.round() % 2).tolist()), cell.numbers.tolist(), strict=True))
        if np.abs(halves - halves.round()).max() < _TOLERANCE and elements.keys() == set(_SITES):
            return [elements[site] for site in _SITES]
    return None


@cache
def _build_template(labels: tuple[int, ...], tilt: str, is_cis: bool) -> Crystal:
    """`labels` stand for the elements of `_SITES`."""
    numbers: list[int] = []
    positions = []
    for corner in map(np.array, product((0, 1), repeat=3)):
        # Octahedra share corners, so within a layer neighbours always turn opposite ways.
        rotation_signs = [
            (sign != "0") * (-1) ** (corner.sum() - (sign == "+") * corner[axis])
            for axis, sign in enumerate(tilt)
        ]
        numbers += labels[:2]
        positions += [corner, corner + 0.5]
        for axis, bond in enumerate(-0.5 * np.eye(3)):
            # In cis, the minority anion occupies two adjacent corners of each octahedron, in zigzag chains.
            in_chain = axis == (corner[0] + corner[1]) % 2
            numbers.append(labels[(4 if in_chain else 2) if is_cis else 2 + axis])
            positions.append(corner + 0.5 + bond + np.cross(TILT_ANGLE * np.array(rotation_signs), bond))
    return Crystal(8 * np.eye(3), np.array(numbers), np.array(positions) / 2).to_primitive(1e-4)
