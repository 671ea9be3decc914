"""A batch of crystals, with their energies as functions of the symmetry-allowed coordinates."""

from collections.abc import Sequence

import numpy as np
import torch

from dft.core.crystal import Crystal
from dft.core.elements import SYMBOLS
from dft.core.plausibility import PLAUSIBLE_VOLUMES
from dft.potentials.neighbours import find_edges, sum_gradients
from dft.potentials.network import Graph, Network
from dft.potentials.symmetry import SymmetricCell
from dft.potentials.weights import NetworkWeights

TEMPLATE_VOLUME = 20.0  # Å³/atom. Crystals that differ only in scale and elements share a template.
_CPU_COMPONENTS = 6_000  # of all nodes in one evaluation; with more, the activations leave the cache
_GPU_BYTES_PER_COMPONENT = 3_000_000  # with the edges of a dense cell


class CellBatch:
    """Crystals of similar size, each a decoration of one of `templates`."""

    def __init__(
        self,
        weights: NetworkWeights,
        templates: Sequence[SymmetricCell],
        crystals: Sequence[Crystal],
        device: str,
    ) -> None:
        positions = {template: index for index, template in enumerate(dict.fromkeys(templates))}
        cells, self.templates = list(positions), np.array([positions[template] for template in templates])
        self.weights = weights
        self.atom_counts = np.array([len(cell.nodes) for cell in cells])[self.templates]
        volumes = np.abs(np.linalg.det([crystal.lattice for crystal in crystals])) / self.atom_counts
        self.lattices = np.array([cell.crystal.lattice for cell in cells])[self.templates]
        self.lattices *= np.cbrt(volumes / TEMPLATE_VOLUME)[:, None, None]
        self.frac_coords = _stack_padded([cell.crystal.frac_coords for cell in cells])
        self.strains = _stack_padded([cell.strains for cell in cells])
        self.displacements = _stack_padded([cell.displacements for cell in cells])

        representatives = _stack_padded([cell.representatives for cell in cells])
        species = np.full(len(SYMBOLS), -1)
        species[weights.atomic_numbers] = range(len(weights.atomic_numbers))
        numbers = _stack_padded([crystal.numbers for crystal in crystals])
        self._species = species[np.take_along_axis(numbers, representatives[self.templates], axis=1)]
        self._atom_fractions = _stack_padded([np.bincount(cell.nodes) / len(cell.nodes) for cell in cells])
        self._component_counts = _stack_padded([cell.component_counts for cell in cells])
        bases, basis_ids, first_kinds = _list_edge_kinds(cells)
        self._topology = (
            representatives,
            _stack_padded([cell.nodes for cell in cells], -1),
            _stack_padded([cell.domain_normals for cell in cells]),
            _stack_padded([cell.site_orders for cell in cells]),
            basis_ids,
            first_kinds,
        )
        self._network, self._edges_per_node = Network(weights, bases, device), 16.0
        limit = (
            _CPU_COMPONENTS if device == "cpu" else torch.cuda.mem_get_info()[0] // _GPU_BYTES_PER_COMPONENT
        )
        self._cells_per_call = max(1, limit // (self._network.component_count * representatives.shape[1]))

    def deform_cells(self, rows: np.ndarray, coordinates: np.ndarray) -> tuple[np.ndarray, ...]:
        """Deformation gradients, lattices and fractional coordinates; `coordinates` begin with the strains.

        The energy is nearly quadratic in the inverse lengths, so the strain is linear in those.
        """
        templates, (strains, shifts) = self.templates[rows], np.hsplit(coordinates, [self.strains.shape[1]])
        deformations = np.linalg.inv(np.eye(3) - np.einsum("nq,nqab->nab", strains, self.strains[templates]))
        shifts = np.einsum("nq,nqia->nia", shifts, self.displacements[templates])
        return deformations, self.lattices[rows] @ deformations, self.frac_coords[templates] + shifts

    def evaluate_cells(
        self, rows: np.ndarray, lattices: np.ndarray, frac_coords: np.ndarray, with_gradients: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Energies in eV/atom, infinite for a collapsed cell, and their gradients by strain and by position.

        Only a gradient's projection on the symmetric deformations has a meaning.
        """
        chunks = np.array_split(np.arange(len(rows)), -(-len(rows) // self._cells_per_call))
        try:
            parts = [
                self._evaluate_chunk(rows[c], lattices[c], frac_coords[c], with_gradients) for c in chunks
            ]
        except torch.OutOfMemoryError:  # another process may share the GPU
            if len(chunks[0]) == 1:
                raise
            self._cells_per_call, parts = len(chunks[0]) // 2, []
        if not parts:  # outside the handler, whose traceback holds the failed call's tensors
            return self.evaluate_cells(rows, lattices, frac_coords, with_gradients)
        energies, by_strain, by_position = map(np.concatenate, zip(*parts, strict=True))
        return energies, by_strain, by_position

    def _evaluate_chunk(
        self, rows: np.ndarray, lattices: np.ndarray, frac_coords: np.ndarray, with_gradients: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        templates, cutoff = self.templates[rows], self.weights.cutoff
        cells, nodes = self._atom_fractions[templates].nonzero()
        extents = cutoff * np.linalg.norm(np.linalg.inv(lattices), axis=1)
        volumes = np.abs(np.linalg.det(lattices)) / self.atom_counts[rows]
        extents[volumes < PLAUSIBLE_VOLUMES[0]] = np.inf  # collapsed, and its edges could exhaust the memory
        count = capacity = -1
        while count >= capacity:
            capacity = int(self._edges_per_node * len(nodes)) + 1
            count, indices, values, is_collapsed = find_edges(
                lattices, extents, frac_coords, templates, *self._topology, cutoff, capacity
            )
            self._edges_per_node = max(self._edges_per_node, 1.2 * count / len(nodes))
        species, fractions = self._species[rows[cells], nodes], self._atom_fractions[templates[cells], nodes]
        component_counts = np.ascontiguousarray(self._component_counts[templates[cells], nodes].T)
        receivers, senders, kinds = indices[:3, :count]
        graph = Graph(species, component_counts, receivers, senders, kinds, values[3, :count])
        vectors = torch.tensor(values[:3, :count], device=self._network.device, requires_grad=with_gradients)
        gradients = np.zeros((3, 0), np.float32)
        with torch.set_grad_enabled(with_gradients):
            node_energies = self._network.compute_energies(graph, vectors)
            if with_gradients:
                (by_vector,) = torch.autograd.grad(
                    node_energies, vectors, node_energies.new_tensor(fractions)
                )
                gradients = by_vector.cpu().numpy()
        totals = node_energies.detach().cpu().numpy() + self.weights.atom_energies[species].astype(float)
        energies = np.bincount(cells, totals * fractions)
        energies[is_collapsed | ~np.isfinite(energies)] = np.inf
        return energies, *sum_gradients(indices, values, gradients, *frac_coords.shape[:2])


def _list_edge_kinds(cells: Sequence[SymmetricCell]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of bases for `Network`. An edge's kind is its receiver's first kind plus its sender's id."""
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    basis_ids, first_kinds = [], []
    for cell in cells:
        ids: dict[bytes, int] = {}
        basis_ids.append(np.array([ids.setdefault(basis.tobytes(), len(ids)) for basis in cell.bases]))
        distinct = cell.bases[np.unique(basis_ids[-1], return_index=True)[1]]
        receivers, inverse = np.unique(basis_ids[-1][cell.representatives], return_inverse=True)
        first_kinds.append(len(pairs) + inverse * len(distinct))
        pairs += [(distinct[receiver], sender) for receiver in receivers for sender in distinct]
    return np.array(pairs), _stack_padded(basis_ids), _stack_padded(first_kinds)


def _stack_padded(arrays: Sequence[np.ndarray], fill: int = 0) -> np.ndarray:
    if len(shapes := {array.shape for array in arrays}) == 1:
        return np.array(arrays)
    stacked = np.full((len(arrays), *np.max(list(shapes), axis=0)), fill, arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked
