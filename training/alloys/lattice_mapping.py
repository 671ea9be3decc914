"""Recognise a crystal as an ordering on an ideal lattice, for any choice and orientation of its cell."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.core.plausibility import USUAL_VOLUMES
from dft.io.structures import validate_crystal
from training.alloys.lattices import (
    LATTICES,
    POINT_DENOMINATOR,
    Lattice,
    Ordering,
    Structure,
    Supercell,
    compute_hermite_form,
    get_elements,
)
from training.graphs.building import InvalidCrystalError, build_graphs

# In nearest-neighbour distances. It tolerates the rounding in a structure file, but no relaxation.
TOLERANCE = 1e-3
MAX_ATOMS = 1000
_IMAGES = np.array(list(product(range(-2, 3), repeat=3)))
_get_supercell = cache(Supercell)


def map_structures(structures: Sequence[Structure], *, lattice_only: bool = False) -> list[Structure]:
    """Convert each crystal that lies on an ideal lattice to an `Ordering`.

    Raises:
        InvalidCrystalError: A crystal is invalid, not binary, too large or of implausible volume; or it is
            off the lattices and `lattice_only` is set.
    """
    result = []
    for position, structure in enumerate(structures):
        try:
            result.append(
                _validate_structure(structure, lattice_only) if isinstance(structure, Crystal) else structure
            )
        except InputError as error:
            raise InvalidCrystalError(str(error), position) from None
    return result


def _validate_structure(crystal: Crystal, lattice_only: bool) -> Structure:
    formula = validate_crystal(crystal).formula
    if len(get_elements(crystal)) > 2:
        raise InputError(f"{formula} has more than two elements, and these models are for binary alloys")
    if len(crystal) > MAX_ATOMS:
        raise InputError(f"{formula} has {len(crystal):,} atoms, and the limit is {MAX_ATOMS:,}")
    if not USUAL_VOLUMES[0] <= crystal.volume_per_atom <= USUAL_VOLUMES[1]:
        raise InputError(
            f"{formula} has {crystal.volume_per_atom:.3g} Å³/atom: "
            "give its cell in Å, or use --vegard to scale it by Vegard's law"
        )
    if ordering := map_to_lattice(crystal):
        return ordering
    if lattice_only:
        raise InputError(
            f"{formula} is off the lattice: a cluster expansion needs the ideal sites of fcc, bcc or hcp"
        )
    build_graphs([crystal])  # rejects overlapping atoms
    return crystal


def map_to_lattice(crystal: Crystal) -> Ordering | None:
    """The same structure on fcc, bcc or ideal hcp, or None if it is on none of them."""
    from ase.geometry import minkowski_reduce

    cell, _ = minkowski_reduce(crystal.lattice)
    positions = (crystal.frac_coords - crystal.frac_coords[0]) @ crystal.lattice
    fractions = positions @ np.linalg.inv(cell)
    positions = (fractions - np.rint(fractions)) @ cell
    images = (positions[:, None] + _IMAGES @ cell).reshape(-1, 3)
    distances = np.linalg.norm(images, axis=1)
    for lattice in LATTICES.values():
        spacing = lattice.compute_spacing(crystal.volume_per_atom)
        bonds = images[abs(distances / spacing - 1) < 2 * TOLERANCE] / spacing
        if len(bonds) == len(lattice.find_neighbours(1)):
            for rotation in _list_orientations(lattice, bonds):
                match = _match_sites(lattice, cell @ rotation / spacing, positions @ rotation / spacing)
                if match is not None:
                    supercell, sites = match
                    return Ordering(supercell, crystal.numbers[np.argsort(sites)], spacing)
    return None


@cache
def _find_neighbour_basis(lattice: Lattice) -> np.ndarray:
    """Three bonds of the lattice that span the largest volume."""
    triples = np.array(list(product(lattice.to_cartesian(lattice.find_neighbours(1)), repeat=3)))
    return triples[np.linalg.det(triples).argmax()]


def _list_orientations(lattice: Lattice, bonds: np.ndarray) -> np.ndarray:
    """The rotations and reflections that map three of the crystal's `bonds` onto the neighbour basis."""
    neighbour_basis = _find_neighbour_basis(lattice)
    matches = abs((bonds @ bonds.T)[..., None, None] - neighbour_basis @ neighbour_basis.T) < 0.05
    triples = np.argwhere(matches[:, :, None, 0, 1] & matches[:, None, :, 0, 2] & matches[None, :, :, 1, 2])
    return np.linalg.solve(bonds[triples], neighbour_basis)


def _match_sites(
    lattice: Lattice, cell: np.ndarray, positions: np.ndarray
) -> tuple[Supercell, np.ndarray] | None:
    to_primitive = np.linalg.inv(lattice.vectors)
    matrix = np.rint(cell @ to_primitive)
    if round(abs(np.linalg.det(matrix))) * len(lattice.sites) != len(positions):
        return None
    # The whole cell fixes the orientation more exactly than three bonds do.
    rotation = np.linalg.solve(cell, matrix @ lattice.vectors)
    points = np.rint(positions @ rotation @ to_primitive * POINT_DENOMINATOR).astype(np.int64)
    if (
        abs(rotation @ rotation.T - np.eye(3)).max() > 2 * TOLERANCE
        or abs(lattice.to_cartesian(points) - positions @ rotation).max() > TOLERANCE
        or (
            (points - lattice.sites.take(lattice.get_sublattice(points), axis=0, mode="clip"))
            % POINT_DENOMINATOR
        ).any()
    ):
        return None
    supercell = _get_supercell(lattice, compute_hermite_form(matrix.astype(np.int64)))
    sites = supercell.fold_points(points)
    return (supercell, sites) if len(set(sites.tolist())) == len(sites) else None
