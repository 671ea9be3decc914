"""The energies of a batch of graphs under a NequIP network.

A node is a whole orbit of atoms. Of each degree's features it holds only the components that its site
symmetry leaves invariant: one in all on a cubic site, three of sixteen on a perovskite's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, starmap

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dft.potentials.convolution import EdgeFeatures, PathLayout, convolve
from dft.potentials.gates import GateWeights, apply_gates
from dft.potentials.harmonics import COMPONENTS, fit_monomial_matrix
from dft.potentials.weights import SPLINE_INTERVALS, LayerWeights, NetworkWeights


@dataclass(frozen=True)
class Graph:
    species: np.ndarray  # (nodes,) indices into the network's elements
    component_counts: np.ndarray  # (degrees, nodes)
    receivers: np.ndarray  # (edges,) nodes
    senders: np.ndarray
    kinds: np.ndarray  # (edges,) indices into the network's pairs of bases
    multiplicities: np.ndarray  # (edges,) float32, the number of equivalent edges that each represents


class Network:
    """A network restricted to the invariant components of a batch of cells.

    Args:
        weights: The trained network.
        bases: (kinds, 2, 16, 16). For each kind of edge, the invariant components of its receiver and of its
            sender, as rows. They lead each degree's diagonal block, and the rows after them are zero.
        device: Where it runs.
    """

    def __init__(self, weights: NetworkWeights, bases: np.ndarray, device: str) -> None:
        self.weights, self.device = weights, device
        to_tensor = partial(torch.tensor, dtype=torch.float32, device=device)
        sizes = [int(bases[:, 0, block].any(axis=(0, 2)).sum()) for block in COMPONENTS]
        self.component_count = sum(sizes)
        blocks = [bases[:, :, block, block][:, :, :n] for block, n in zip(COMPONENTS, sizes, strict=True)]
        paths = {path.degrees: path for layer in weights.layers for path in layer.paths}
        first_terms, tables = {}, dict[int, list[np.ndarray]]()
        for (source, edge, target), path in paths.items():
            if sizes[source] and sizes[target]:
                table = (
                    blocks[target][:, 0, None]
                    @ path.coupling.transpose(1, 2, 0)
                    @ blocks[source][:, 1, None].mT
                )
                first_terms[path.degrees] = sum(part.shape[1] for part in tables.setdefault(edge, []))
                tables[edge].append(table.reshape(-1, sizes[target] * sizes[source]))
        # By edge degree: (kinds × harmonics, terms), the coefficients that each harmonic contributes.
        self._couplings = {edge: to_tensor(np.hstack(parts)) for edge, parts in tables.items()}
        self._monomial_matrices = {edge: to_tensor(fit_monomial_matrix(edge)) for edge in tables}
        self._layers = [
            _Layer(layer, weights.activation_gain, sizes, first_terms, to_tensor) for layer in weights.layers
        ]
        self._readout = to_tensor(weights.readout)

    def compute_energies(self, graph: Graph, vectors: Tensor) -> Tensor:
        """Each node's energy in eV without its element's `atom_energies`.

        `vectors` is (3, edges), in Å from the receiver to the sender.
        """
        edges, species = self._embed_edges(graph, vectors), torch.as_tensor(graph.species, device=self.device)
        features = self._layers[0].update_features(species, edges)
        for layer in self._layers[1:]:
            features = layer.update_features(features, edges)
        return (features[0][:, 0] * self._readout.index_select(0, species)).sum(dim=1)

    def _embed_edges(self, graph: Graph, vectors: Tensor) -> EdgeFeatures:
        receivers, senders, kinds, multiplicities = (
            torch.as_tensor(array, device=self.device)
            for array in (graph.receivers, graph.senders, graph.kinds, graph.multiplicities)
        )
        distances = vectors.square().sum(dim=0).sqrt()
        directions, monomials, coefficients = vectors / distances, [multiplicities[None]], {}
        for _ in range(max(self._couplings)):
            monomials.append((monomials[-1][:, None] * directions).flatten(0, 1))
        for degree, table in self._couplings.items():
            harmonics = monomials[degree].T @ self._monomial_matrices[degree]
            rows = kinds[:, None] * (2 * degree + 1) + torch.arange(2 * degree + 1, device=self.device)
            coefficients[degree] = embedding_bag(rows, table, per_sample_weights=harmonics, mode="sum")
        positions = (distances * (SPLINE_INTERVALS / self.weights.cutoff)).clamp(max=SPLINE_INTERVALS - 1e-3)
        return EdgeFeatures(receivers, senders, positions, coefficients, graph.component_counts)


class _Layer:
    """Convolution, skip connection and gates, for the degrees that have components in `sizes`."""

    def __init__(
        self,
        weights: LayerWeights,
        gain: float,
        sizes: list[int],
        first_terms: dict[tuple[int, int, int], int],
        to_tensor: Callable[[np.ndarray], Tensor],
    ) -> None:
        self.paths, outputs = [], dict[int, list[np.ndarray]]()
        for path in weights.paths:
            if path.degrees in first_terms:
                offsets = first_terms[path.degrees], sum(map(len, outputs.setdefault(path.output_degree, [])))
                self.paths.append(PathLayout(path.degrees, to_tensor(path.spline), *offsets))
                outputs[path.output_degree].append(path.output)
        self.outputs = {degree: to_tensor(np.vstack(parts)) for degree, parts in sorted(outputs.items())}
        self.shapes = {degree: (sizes[degree], len(matrix)) for degree, matrix in self.outputs.items()}
        widths = list({path.output_degree: path.output.shape[1] for path in weights.paths}.values())
        self.inputs, self.skips, norms = (
            {degree: to_tensor(array) for degree, array in enumerate(arrays) if sizes[degree]}
            for arrays in (weights.inputs, weights.skips, weights.norms or list(map(np.ones, widths)))
        )
        bounds = accumulate([widths[0] - sum(widths[1:]), *widths[1:]], initial=0)
        self.gates = GateWeights(list(starmap(slice, pairwise(bounds))), norms, bool(weights.norms), gain)

    def update_features(self, features: dict[int, Tensor] | Tensor, edges: EdgeFeatures) -> dict[int, Tensor]:
        """`features` are (nodes, components, channels) by degree, or for the first layer the species."""
        senders, skips = (
            {0: matrices[0].index_select(0, features)[:, None]}
            if isinstance(features, Tensor)
            else {degree: features[degree] @ matrix for degree, matrix in matrices.items()}
            for matrices in (self.inputs, self.skips)
        )
        updated = {}
        for degree, messages in convolve(self.paths, edges, senders, self.shapes).items():
            updated[degree] = messages @ self.outputs[degree]
            if degree in skips:
                updated[degree] += skips[degree]
        return apply_gates(self.gates, updated)
