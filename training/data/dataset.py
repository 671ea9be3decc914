"""Graphs with their labels, and their split into training, validation and test sets."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from dft.core.elements import SYMBOLS, get_atomic_number
from dft.core.errors import InputError
from training.graphs import Graphs


@dataclass(frozen=True, eq=False)
class GraphDataset:
    """Graphs with their labels and sampling weights: the input of `fit_model`."""

    graphs: Graphs
    targets: tuple[str, ...]
    values: np.ndarray  # (graphs, targets), NaN where a label is missing
    sample_weights: np.ndarray  # (graphs,) the expected number of times that an epoch samples each

    @classmethod
    def of(cls, graphs: Graphs, labels: Mapping[str, ArrayLike]) -> GraphDataset:
        """Build a dataset with unit sample weights.

        Args:
            graphs: n graphs.
            labels: For each target n values, NaN where the label is missing.

        Raises:
            InputError: There is no target, or a target has the wrong length or an infinite value.
        """
        columns = [np.asarray(column, dtype=np.float32) for column in labels.values()]
        if not columns or any(column.shape != (len(graphs),) or np.isinf(column).any() for column in columns):
            raise InputError(
                f"each target needs one finite or missing value for each of {len(graphs)} structures"
            )
        return cls(graphs, tuple(labels), np.stack(columns, axis=1), np.ones(len(graphs)))

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, selection: np.ndarray) -> GraphDataset:
        """Select by an index array or a boolean mask."""
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return GraphDataset(
            self.graphs.take(indices), self.targets, self.values[indices], self.sample_weights[indices]
        )

    def scale_weights(self, sample_weights: ArrayLike) -> GraphDataset:
        return replace(self, sample_weights=self.sample_weights * np.asarray(sample_weights))

    def get_labels(self, target: str) -> np.ndarray:
        if target not in self.targets:
            return np.full(len(self), np.nan, np.float32)
        return self.values[:, self.targets.index(target)]

    def with_targets(self, targets: Sequence[str]) -> GraphDataset:
        return replace(
            self, targets=tuple(targets), values=np.stack([*map(self.get_labels, targets)], axis=1)
        )

    @classmethod
    def join(cls, parts: Sequence[GraphDataset]) -> GraphDataset:
        targets = tuple(dict.fromkeys(target for part in parts for target in part.targets))
        return cls(
            Graphs.join([part.graphs for part in parts]),
            targets,
            np.concatenate([part.with_targets(targets).values for part in parts]),
            np.concatenate([part.sample_weights for part in parts]),
        )

    @property
    def elements(self) -> set[str]:
        return {SYMBOLS[number] for number in np.flatnonzero(np.bincount(self.graphs.numbers))}

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.targets).encode())
        for array in (*self.graphs.get_arrays().values(), self.values, self.sample_weights):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def contains_element(self, symbol: str) -> np.ndarray:
        """Return a mask of the graphs that contain the element `symbol`."""
        return (
            np.bincount(self.graphs.owners, self.graphs.numbers == get_atomic_number(symbol), len(self)) > 0
        )


def hash_compositions_to_unit(graphs: Graphs, seed: int = 0) -> np.ndarray:
    """Hash each graph's composition to a uniform number in [0, 1), the same in every dataset."""
    keys, member_of_node = np.unique(graphs.owners * len(SYMBOLS) + graphs.numbers, return_inverse=True)
    owners, numbers = np.divmod(keys, len(SYMBOLS))
    # The offset keeps fractions such as 1/32 away from a rounding boundary.
    quantised = np.floor(np.bincount(member_of_node, graphs.shares) * 5040 + 0.4321).astype(np.int64)
    uniform = np.random.default_rng(seed).random((len(SYMBOLS), 5041))
    return np.bincount(owners, uniform[numbers, quantised]) % 1


def split_dataset(
    dataset: GraphDataset,
    validation: float = 0.1,
    test: float = 0.1,
    *,
    by_composition: bool = True,
    hold_out: str | None = None,
    seed: int = 0,
) -> tuple[GraphDataset, GraphDataset, GraphDataset]:
    """Split into training, validation and test sets.

    Args:
        dataset: The labelled graphs.
        validation: The fraction in the validation set.
        test: The fraction in the test set.
        by_composition: Keep polymorphs in one set, since one's energy leaks most of another's.
        hold_out: An element symbol. If given, its compounds are the test set.
        seed: The seed of the split.

    Raises:
        InputError: No structure contains `hold_out`.
    """
    if by_composition:
        uniform = hash_compositions_to_unit(dataset.graphs, seed)
    else:
        uniform = np.random.default_rng(seed).permutation(len(dataset)) / len(dataset)
    is_test = dataset.contains_element(hold_out) if hold_out else uniform < test
    if hold_out and not is_test.any():
        raise InputError(f"{hold_out} cannot be held out: no structure contains it")
    is_validation = (uniform >= 1 - validation) & ~is_test
    return dataset[~is_test & ~is_validation], dataset[is_validation], dataset[is_test]
