"""A fitted surrogate model of any of the five methods: validation, prediction and storage."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError
from safetensors.numpy import load, save

from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.errors import InputError
from dft.core.files import write_atomically
from training.alloys.binary import SMALL_CELL, Binary, Pair, Weights, format_alloy_name
from training.alloys.lattice_mapping import map_structures
from training.alloys.lattices import Structure, get_elements
from training.alloys.vegard import scale_to_vegard_volume

# Each is a module of this package with two functions: `fit(alloys, e_forms)` returns the weights, and
# `predict(weights, pairs, alloy)` returns formation energies and σ (or None), in eV/atom.
METHODS = {
    "ce": "cluster_expansion",
    "mbtr-krr": "kernel_ridge",
    "mbtr-dnn": "network",
    "soap-gp": "gaussian_process",
    "mtp": "moment_tensor",
}
MIN_STRUCTURES = 20  # of each alloy, besides its small cells
_PARENT_PREFIX = "parent/"


def check_method(method: str) -> None:
    """Raise `InputError` if `method` is unknown or the alloys extra is not installed."""
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if not all(map(importlib.util.find_spec, ("dscribe", "sklearn"))):
        raise InputError("fitting alloy models needs the alloys extra: pip install 'hullscan[alloys]'")


class AlloyMetadata(BaseModel):
    """The metadata stored in a model's file. `format` also versions the descriptors' settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())

    format: Literal["hullscan alloy model 1"]
    method: Literal["ce", "mbtr-krr", "mbtr-dnn", "soap-gp", "mtp"]
    pairs: list[Pair]
    elemental: dict[str, float]  # eV/atom that formation energies are relative to
    volumes: dict[str, float]  # Å³/atom of those pure structures
    scale: str
    model_labelled: bool
    parent: AlloyMetadata | None  # the model to whose residuals this one is fitted


@dataclass(frozen=True)
class AlloyPrediction:
    """The result of `AlloyModel.predict`: arrays (structures,), in eV/atom."""

    e_form: np.ndarray  # eV/atom
    sigma: np.ndarray | None  # a standard deviation; only the Gaussian process has one


class AlloyModel:
    """A surrogate for the formation energies of binary alloys. Create it with `fit` or `load`."""

    def __init__(self, metadata: AlloyMetadata, weights: Weights) -> None:
        self.metadata, self.weights = metadata, weights
        self.alloys = [format_alloy_name(pair) for pair in metadata.pairs]

    @classmethod
    def fit(
        cls,
        method: str,
        structures: Sequence[Structure],
        energies: Sequence[float] | np.ndarray,
        *,
        elemental: Mapping[str, float] | None = None,
        scale: str = "unknown",
        model_labelled: bool = False,
        parent: AlloyModel | None = None,
    ) -> AlloyModel:
        """Fit one model to all the alloys among `structures`.

        Args:
            method: `ce`, `mbtr-krr`, `mbtr-dnn`, `soap-gp` or `mtp`.
            structures: n crystals or orderings of one or two elements each.
            energies: Total or formation energies (n,), in eV/atom.
            elemental: Reference energies by symbol, in eV/atom. Default: each element's lowest pure
                structure.
            scale: The name of the energy scale.
            model_labelled: Whether the energies come from a potential.
            parent: A model to whose residuals this one is fitted, which needs far fewer structures.

        Raises:
            InputError: The method, a structure or an energy is invalid, an element has no reference energy,
                or an alloy has fewer than `MIN_STRUCTURES` mixed cells of over `SMALL_CELL` atoms.
        """
        check_method(method)
        energies = np.asarray(energies, dtype=float)
        if energies.shape != (len(structures),) or not np.isfinite(energies).all():
            raise InputError(f"each of the {len(structures)} structures needs one finite energy")
        structures = map_structures(structures, lattice_only=method == "ce")
        indices = _group_by_elements(structures)
        pairs = sorted((key[0], key[1]) for key in indices if len(key) == 2)
        if not pairs:
            raise InputError("too few structures: none holds two elements")

        references, volumes = dict(elemental or {}), {}
        for number in {number for pair in pairs for number in pair}:
            # Sets for several alloys repeat the pure elements. Each counts once.
            distinct = {
                (energies[n].round(9), round(structures[n].volume_per_atom, 5)): n for n in indices[number,]
            }
            indices[number,] = list(distinct.values())
            if distinct:
                references.setdefault(SYMBOLS[number], min(distinct)[0])
                volumes[SYMBOLS[number]] = min(distinct)[1]
            elif SYMBOLS[number] not in references:
                raise InputError(f"no structure of pure {SYMBOLS[number]}: formation energies need one")

        alloys, e_forms = [], []
        for pair in pairs:
            rows = sorted(indices[pair] + indices[pair[:1]] + indices[pair[1:]])
            alloy = Binary(pair, [structures[row] for row in rows])
            if alloy.is_scored.sum() < MIN_STRUCTURES:
                raise InputError(
                    f"too few structures of {format_alloy_name(pair)}: {alloy.is_scored.sum()} with over "
                    f"{SMALL_CELL} atoms, and a fit needs {MIN_STRUCTURES}"
                )
            e_form = energies[rows] - alloy.fractions @ [references[SYMBOLS[number]] for number in pair]
            alloys.append(alloy)
            e_forms.append(
                e_form - parent.predict(alloy.structures, vegard=True).e_form if parent else e_form
            )

        weights = _import_method(method).fit(alloys, e_forms)
        metadata = AlloyMetadata.model_validate(
            {
                "format": "hullscan alloy model 1",
                "method": method,
                "pairs": pairs,
                "elemental": {
                    s: e
                    for s, e in sorted(references.items())
                    if any(NUMBERS.get(s) in pair for pair in pairs)
                },
                "volumes": dict(sorted(volumes.items())),
                "scale": scale,
                "model_labelled": model_labelled or bool(parent and parent.metadata.model_labelled),
                "parent": parent and parent.metadata,
            }
        )
        inherited = (
            {_PARENT_PREFIX + name: values for name, values in parent.weights.items()} if parent else {}
        )
        return cls(metadata, weights | inherited)

    def predict(self, structures: Sequence[Structure], *, vegard: bool = False) -> AlloyPrediction:
        """Predict formation energies.

        Args:
            structures: n crystals or orderings.
            vegard: First scale each cell to Vegard's law between the model's elemental volumes.

        Returns:
            `e_form` (n,) and, for `soap-gp` only, `sigma` (n,), in eV/atom.

        Raises:
            InputError: A structure is invalid, of an alloy that was not fitted or, for `ce`, off the
                lattices.
        """
        if vegard:
            structures = scale_to_vegard_volume(structures, self.metadata.volumes)
        structures = map_structures(structures, lattice_only=self.metadata.method == "ce")
        indices = _group_by_elements(structures)
        rows: dict[Pair, list[int]] = defaultdict(list)
        for key, group_rows in indices.items():
            matching_pairs = [pair for pair in self.metadata.pairs if set(key) <= set(pair)]
            if not matching_pairs:
                name = "".join(sorted(SYMBOLS[number] for number in key))
                raise InputError(
                    f"the model was fitted to {', '.join(self.alloys)}, and has no data on {name}"
                )
            # A pure element is predicted with an alloy that is also among the structures, if any.
            rows[max(matching_pairs, key=lambda pair: pair in indices)] += group_rows

        e_form, sigma = np.empty(len(structures)), np.zeros(len(structures))
        for pair, group_rows in rows.items():
            alloy = Binary(pair, [structures[row] for row in group_rows])
            e_form[group_rows], alloy_sigma = _import_method(self.metadata.method).predict(
                self.weights, self.metadata.pairs, alloy
            )
            sigma[group_rows] = 0 if alloy_sigma is None else alloy_sigma
        if self.metadata.parent:
            inherited = {
                n.removeprefix(_PARENT_PREFIX): w
                for n, w in self.weights.items()
                if n.startswith(_PARENT_PREFIX)
            }
            e_form += AlloyModel(self.metadata.parent, inherited).predict(structures, vegard=True).e_form
        return AlloyPrediction(e_form, sigma if sigma.any() else None)

    def compute_formation_energies(self, structures: Sequence[Structure], energies: np.ndarray) -> np.ndarray:
        """Subtract the model's elemental reference energies from `energies` (n,), in eV/atom."""
        elemental = np.full(len(SYMBOLS), np.nan)
        elemental[[NUMBERS[symbol] for symbol in self.metadata.elemental]] = list(
            self.metadata.elemental.values()
        )
        return energies - [elemental[structure.numbers].mean() for structure in structures]

    @classmethod
    def load(cls, path: Path | str) -> AlloyModel:
        """Load a file written by `save`.

        Raises:
            InputError: `path` is unreadable, truncated or corrupt, or has another format.
        """
        try:
            weights = load(Path(path).read_bytes())
            digest, metadata = weights.pop("digest"), weights.pop("card")
            model = cls(AlloyMetadata.model_validate_json(metadata.tobytes()), weights)
            if digest.tobytes().decode() == model.digest:
                return model
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (SafetensorError, KeyError, ValueError):
            pass
        raise InputError(f"{path}: not a hullscan alloy model of format 1, or truncated or corrupt")

    def save(self, path: Path | str) -> None:
        """Write the weights, the metadata and their digest atomically to the safetensors file `path`.

        Raises:
            InputError: `path` cannot be written.
        """
        texts = {"card": self.metadata.model_dump_json(), "digest": self.digest}
        arrays = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        try:
            with write_atomically(Path(path)) as temporary:
                temporary.write_bytes(
                    save(arrays | {n: np.ascontiguousarray(w) for n, w in self.weights.items()})
                )
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.metadata.model_dump_json().encode())
        for name, values in sorted(self.weights.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]


def _import_method(method: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{METHODS[method]}")


def _group_by_elements(structures: Sequence[Structure]) -> dict[tuple[int, ...], list[int]]:
    indices = defaultdict(list)
    for index, structure in enumerate(structures):
        indices[get_elements(structure)].append(index)
    return indices
