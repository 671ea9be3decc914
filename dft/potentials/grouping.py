"""Group crystals into batches of similar size and symmetry, within bounds on their memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from dft.core.crystal import Crystal
from dft.potentials.batch import TEMPLATE_VOLUME, CellBatch
from dft.potentials.symmetry import SymmetricCell, parametrise_cell
from dft.potentials.weights import NetworkWeights

_MIN_OWN_BATCH = 48  # crystals; fewer are padded to the feature components of others
_MAX_TEMPLATE_ATOMS = 1_500  # in all templates of a batch, which bounds its coupling tables
_MAX_ATOM_PAIRS = 2_000_000  # in the crystals at hand, which bounds their templates and Hessians
_MAX_CACHED_ATOMS = 40


def split_batches(
    weights: NetworkWeights, crystals: Sequence[Crystal], device: str
) -> Iterator[tuple[list[int], CellBatch]]:
    """Yield the indices of some of `crystals` and their batch, until all have been in one."""
    windows = np.cumsum([len(crystal) ** 2 for crystal in crystals]) // _MAX_ATOM_PAIRS
    for window in np.unique(windows):
        indices = np.flatnonzero(windows == window).tolist()
        templates = _find_templates([crystals[index] for index in indices], weights.has_parity)
        for group in _group_templates(templates):
            members, cells = [indices[row] for row in group], [templates[row] for row in group]
            yield members, CellBatch(weights, cells, [crystals[index] for index in members], device)


def _group_templates(templates: list[SymmetricCell]) -> Iterator[list[int]]:
    sizes = {cell: len(cell.nodes).bit_length() for cell in set(templates)}
    shapes = {cell: (size, *cell.component_counts.max(axis=0).tolist()) for cell, size in sizes.items()}
    counts, groups = Counter(map(shapes.get, templates)), defaultdict(list)
    for index, cell in enumerate(templates):
        groups[shapes[cell] if counts[shapes[cell]] >= _MIN_OWN_BATCH else sizes[cell]].append(index)
    for group in groups.values():
        atom_count = sum(len(cell.nodes) for cell in {templates[index] for index in group})
        group.sort(key=lambda index: templates[index].crystal.frac_coords.tobytes())
        for part in np.array_split(group, min(atom_count // _MAX_TEMPLATE_ATOMS + 1, len(group))):
            yield part.tolist()


def _find_templates(crystals: Sequence[Crystal], has_parity: bool) -> list[SymmetricCell]:
    lattices = np.array([crystal.lattice for crystal in crystals], float)
    volumes = np.abs(np.linalg.det(lattices)) / [len(crystal) for crystal in crystals]
    lattices = (lattices * np.cbrt(TEMPLATE_VOLUME / volumes)[:, None, None]).round(9) + 0
    templates = []
    for crystal, lattice in zip(crystals, lattices, strict=True):
        build = _build_template if len(crystal) <= _MAX_CACHED_ATOMS else _build_template.__wrapped__
        positions = np.asarray(crystal.frac_coords, float).tobytes()
        templates.append(build(lattice.tobytes(), positions, crystal.element_labels, has_parity))
    return templates


@lru_cache(maxsize=2048)
def _build_template(
    lattice: bytes, frac_coords: bytes, labels: tuple[int, ...], has_parity: bool
) -> SymmetricCell:
    vectors, positions = (np.frombuffer(array).reshape(-1, 3) for array in (lattice, frac_coords))
    return parametrise_cell(Crystal(vectors, np.array(labels), positions), has_parity)
