"""The symmetry-inequivalent edges of a batch of cells, and the sums of gradients over them.

`templates` (cells,) indexes the padded arrays of a `SymmetricCell` each.
"""

import numpy as np
from numba import njit

MIN_DISTANCE = 0.6  # Å: a cell with closer atoms has collapsed
_MAX_IMAGES = 20_000  # of one atom that may be examined; a flatter cell has collapsed
_TIE_TOLERANCE = 1e-7  # Å


@njit(cache=True, nogil=True, error_model="numpy")
def find_edges(
    lattices: np.ndarray,
    extents: np.ndarray,
    frac_coords: np.ndarray,
    templates: np.ndarray,
    representatives: np.ndarray,
    nodes: np.ndarray,
    domain_normals: np.ndarray,
    site_orders: np.ndarray,
    basis_ids: np.ndarray,
    first_kinds: np.ndarray,
    cutoff: float,
    capacity: int,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """List one edge of each set that the receiver's site symmetry makes equivalent.

    `extents` (cells, 3) is the cutoff in units of the distances between lattice planes.

    Returns:
        The edge count, which may exceed `capacity`; (6, capacity) receiving node, sending node, kind, cell,
        receiving atom and sending atom; (4, capacity) vector in Å and multiplicity; and a mask of the
        collapsed cells, which have no edges.
    """
    indices, values = np.empty((6, capacity), np.int64), np.empty((4, capacity), np.float32)
    is_collapsed = np.zeros(len(lattices), np.bool_)
    count = first_node = 0
    for cell, template in enumerate(templates):
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = lattices[cell]
        extent_a, extent_b, extent_c = extents[cell]
        is_collapsed[cell] = not (2 * extent_a + 1) * (2 * extent_b + 1) * (2 * extent_c + 1) < _MAX_IMAGES
        first_edge, node_count = count, nodes[template].max() + 1
        for node in range(node_count):
            if is_collapsed[cell]:
                break
            centre, order = representatives[template, node], site_orders[template, node]
            normals = domain_normals[template, node]
            for atom, sender in enumerate(nodes[template]):
                if sender < 0:
                    break
                da = frac_coords[cell, atom, 0] - frac_coords[cell, centre, 0]
                db = frac_coords[cell, atom, 1] - frac_coords[cell, centre, 1]
                dc = frac_coords[cell, atom, 2] - frac_coords[cell, centre, 2]
                for i in _list_images(da, extent_a):
                    for j in _list_images(db, extent_b):
                        for k in _list_images(dc, extent_c):
                            x = (da + i) * ax + (db + j) * bx + (dc + k) * cx
                            y = (da + i) * ay + (db + j) * by + (dc + k) * cy
                            z = (da + i) * az + (db + j) * bz + (dc + k) * cz
                            squared = x * x + y * y + z * z
                            if squared < MIN_DISTANCE**2:
                                is_collapsed[cell] |= atom != centre or squared > 0
                            elif squared < cutoff**2:
                                tie_count = _count_ties(normals, order, x, y, z)
                                if not tie_count:
                                    continue
                                if count < capacity:
                                    kind = first_kinds[template, node] + basis_ids[template, atom]
                                    row = (first_node + node, first_node + sender, kind, cell, centre, atom)
                                    for field in range(6):
                                        indices[field, count] = row[field]
                                    values[0, count], values[1, count], values[2, count] = x, y, z
                                    values[3, count] = order / tie_count
                                count += 1
        count = first_edge if is_collapsed[cell] else count
        first_node += node_count
    return count, indices, values, is_collapsed


@njit
def _list_images(offset: float, extent: float) -> range:
    return range(int(np.ceil(-extent - offset)), int(np.floor(extent - offset)) + 1)


@njit
def _count_ties(normals: np.ndarray, order: int, x: float, y: float, z: float) -> int:
    """How many operations keep the vector in the site's fundamental domain; 0 if it is outside."""
    count = 0
    for index in range(order):
        product = normals[index, 0] * x + normals[index, 1] * y + normals[index, 2] * z
        if product < -_TIE_TOLERANCE:
            return 0
        count += product <= _TIE_TOLERANCE
    return count


@njit(cache=True, nogil=True)
def sum_gradients(
    indices: np.ndarray, vectors: np.ndarray, gradients: np.ndarray, cell_count: int, atom_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """From gradients (3, edges) by edge vector to those by strain (cells, 3, 3) and by atom position."""
    by_strain, by_position = np.zeros((cell_count, 3, 3)), np.zeros((cell_count, atom_count, 3))
    for edge in range(gradients.shape[1]):
        cell, receiver, sender = indices[3, edge], indices[4, edge], indices[5, edge]
        for b in range(3):
            by_position[cell, sender, b] += gradients[b, edge]
            by_position[cell, receiver, b] -= gradients[b, edge]
            for a in range(3):
                by_strain[cell, a, b] += vectors[a, edge] * gradients[b, edge]
    return by_strain, by_position
