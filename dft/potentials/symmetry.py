"""What a crystal's space group fixes: its free coordinates, its orbits, and their invariant features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dft.core.crystal import Crystal
from dft.core.symmetry import analyse_symmetry
from dft.potentials.harmonics import COMPONENTS, compute_wigner_matrices

SYMPREC = 1e-3  # Å
# Å of root-mean-square displacement per unit coordinate, which makes it about as stiff as a unit strain.
DISPLACEMENT_UNIT = 1.2
_GENERIC_DIRECTION = np.array([0.9371, 0.3163, 0.1476])  # on no symmetry element of a usual setting


@dataclass(frozen=True)
class Operations:
    matrices: np.ndarray  # (operations, 3, 3) on fractional coordinates
    translations: np.ndarray  # (operations, 3)
    rotations: np.ndarray  # (operations, 3, 3) Cartesian


@dataclass(frozen=True)
class Orbit:
    atoms: np.ndarray  # the first is its representative
    operations: np.ndarray  # for each atom, an operation that maps the representative to it
    stabiliser: np.ndarray  # the operations that map the representative to itself


@dataclass(frozen=True, eq=False)
class SymmetricCell:
    """An exactly symmetric crystal, its deformations and its graph. Coordinate 0 is the isotropic strain."""

    crystal: Crystal
    strains: np.ndarray  # (strain coordinates, 3, 3)
    displacements: np.ndarray  # (displacement coordinates, atoms, 3) fractional
    representatives: np.ndarray  # (nodes,) one atom of each orbit
    nodes: np.ndarray  # (atoms,) the orbit of each
    bases: np.ndarray  # (atoms, 16, 16) block diagonal; each block's leading rows span the invariant features
    # (nodes, 48, 3), padded with zeros. Of equivalent edges, one has no negative product with these.
    domain_normals: np.ndarray
    site_orders: np.ndarray  # (nodes,) the order of the site symmetry group

    @cached_property
    def component_counts(self) -> np.ndarray:
        """(nodes, degrees) the number of invariant components."""
        is_used = self.bases[self.representatives].any(axis=2)
        return np.add.reduceat(is_used, [block.start for block in COMPONENTS], axis=1, dtype=np.int64)


def parametrise_cell(crystal: Crystal, has_parity: bool = True) -> SymmetricCell:
    """Find the symmetry of `crystal` to within `SYMPREC`, and make it exact.

    Without `has_parity` the graph uses the proper operations only. The deformations keep them all.
    """
    lattice, operations = _find_operations(crystal)
    orbits = _find_orbits(crystal, operations, np.arange(len(operations.matrices)))
    frac_coords = _symmetrise_positions(crystal.frac_coords, operations, orbits)
    displacements = _list_displacements(operations.rotations, orbits, len(crystal)) @ np.linalg.inv(lattice)
    if not has_parity:
        orbits = _find_orbits(crystal, operations, np.flatnonzero(np.linalg.det(operations.matrices) > 0))

    distinct, inverse = np.unique(operations.rotations.round(12), axis=0, return_inverse=True)
    wigner = compute_wigner_matrices(distinct)
    nodes, bases = np.zeros(len(crystal), np.int64), np.zeros((len(crystal), 16, 16))
    normals = np.zeros((len(orbits), 48, 3))
    for node, orbit in enumerate(orbits):
        projector, basis = wigner[inverse[orbit.stabiliser]].mean(axis=0), np.zeros((16, 16))
        for block in COMPONENTS:
            rows = _find_range_basis(projector[block, block])
            basis[block, block][: len(rows)] = rows
        nodes[orbit.atoms], bases[orbit.atoms] = node, basis @ wigner[inverse[orbit.operations]].mT
        images = operations.rotations[orbit.stabiliser] @ _GENERIC_DIRECTION
        normals[node, : len(images)] = _GENERIC_DIRECTION - images
    return SymmetricCell(
        Crystal(lattice, crystal.numbers, frac_coords),
        _list_strains(distinct),
        displacements,
        np.array([orbit.atoms[0] for orbit in orbits]),
        nodes,
        bases.round(7).astype(np.float32) + 0,  # equal bases get equal bytes
        normals,
        np.array([len(orbit.stabiliser) for orbit in orbits]),
    )


def _find_operations(crystal: Crystal) -> tuple[np.ndarray, Operations]:
    """The symmetrised lattice, in the orientation of the given one, and the operations."""
    try:
        found = analyse_symmetry(crystal, SYMPREC).operations
        matrices, translations = np.array(found.rotations, float), np.array(found.translations)
    except ValueError:  # overlapping atoms, which the neighbour search reports
        matrices, translations = np.eye(3)[None], np.zeros((1, 3))
    metric = crystal.lattice @ crystal.lattice.T
    averaged = (matrices.mT @ metric @ matrices).mean(axis=0)
    lattice = np.linalg.cholesky(averaged) @ np.linalg.solve(np.linalg.cholesky(metric), crystal.lattice)
    return lattice, Operations(matrices, translations, lattice.T @ matrices @ np.linalg.inv(lattice.T))


def _find_orbits(crystal: Crystal, operations: Operations, subgroup: np.ndarray) -> list[Orbit]:
    orbits, is_assigned = [], np.zeros(len(crystal), bool)
    for atom, position in enumerate(crystal.frac_coords):
        if not is_assigned[atom]:
            images = operations.matrices[subgroup] @ position + operations.translations[subgroup]
            offsets = images[:, None] - crystal.frac_coords
            distances = np.square((offsets - offsets.round()) @ crystal.lattice).sum(axis=2)
            distances[:, is_assigned] = np.inf
            targets = distances.argmin(axis=1)
            atoms, first = np.unique(targets, return_index=True)
            is_assigned[atoms] = True
            orbits.append(Orbit(atoms, subgroup[first], subgroup[targets == atom]))
    return orbits


def _symmetrise_positions(frac_coords: np.ndarray, operations: Operations, orbits: list[Orbit]) -> np.ndarray:
    def map_position(position: np.ndarray, indices: np.ndarray, near: np.ndarray) -> np.ndarray:
        images = operations.matrices[indices] @ position + operations.translations[indices]
        return images - (images - near).round()

    symmetrised = np.empty_like(frac_coords, dtype=float)
    for orbit in orbits:
        given = frac_coords[orbit.atoms]
        position = map_position(given[0], orbit.stabiliser, given[0]).mean(axis=0)
        symmetrised[orbit.atoms] = map_position(position, orbit.operations, given)
    return symmetrised


def _list_strains(rotations: np.ndarray) -> np.ndarray:
    """The identity, and an orthonormal basis of the invariant symmetric tensors without a trace."""
    identity = np.eye(3)
    transposition = np.eye(9).reshape(3, 3, 9).transpose(1, 0, 2).reshape(9, 9)
    deviatoric = (np.eye(9) + transposition) / 2 - np.outer(identity, identity) / 3
    average = np.einsum("gac,gbd->abcd", rotations, rotations).reshape(9, 9) / len(rotations)
    return np.concatenate([identity[None], _find_range_basis(average @ deviatoric).reshape(-1, 3, 3)])


def _list_displacements(rotations: np.ndarray, orbits: list[Orbit], atom_count: int) -> np.ndarray:
    """(coordinates, atoms, 3) in Å. Each moves one orbit along a direction that its site symmetry allows."""
    modes = []
    for orbit in orbits:
        for direction in _find_range_basis(rotations[orbit.stabiliser].mean(axis=0)):
            modes.append(np.zeros((atom_count, 3)))
            length = DISPLACEMENT_UNIT * (atom_count / len(orbit.atoms)) ** 0.5
            modes[-1][orbit.atoms] = length * rotations[orbit.operations] @ direction
    return np.reshape(modes, (-1, atom_count, 3))


def _find_range_basis(projector: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the range of an orthogonal projector. Rounding makes them reproducible."""
    eigenvalues, eigenvectors = np.linalg.eigh(projector.round(10) + 0)
    return eigenvectors[:, eigenvalues > 0.5].T
