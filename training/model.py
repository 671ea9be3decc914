"""A trained network with its metadata and its prediction methods."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.errors import InputError
from dft.core.files import write_atomically
from training.graphs import Graphs, build_graphs
from training.graphs.batch import MIN_FUSED_EDGES, Batch
from training.inference.prototype_predictor import PrototypePredictor
from training.networks.architecture import Architecture
from training.networks.regressor import Regressor

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import IStructure

type AnyStructure = Crystal | IStructure | Atoms

SHIPPED = Path(__file__).with_name("shipped.safetensors")
# Edges in one batch: on a CPU few enough to stay in the cache, on a GPU enough to keep it busy.
CPU_BATCH_EDGES = 18_000
GPU_BATCH_EDGES = 500_000


def convert_structures(structures: Sequence[AnyStructure]) -> list[Crystal]:
    """Convert each with `Crystal.from_any`. Raises `InputError` for a structure outside a sequence."""
    if hasattr(structures, "lattice") or hasattr(structures, "cell"):  # iterating it would yield its atoms
        raise InputError("expected a sequence of structures: put a single structure in a list")
    return [Crystal.from_any(structure) for structure in structures]


class ModelMetadata(BaseModel):
    """The metadata stored in a checkpoint."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())

    format: Literal[1] = 1
    architecture: Architecture
    targets: tuple[str, ...]
    scale: str
    elements: tuple[str, ...] = ()  # seen in training
    prototypes: tuple[str, ...] = ()  # whose unrelaxed cells it was trained on
    data_digest: str = ""  # includes the data of the models that it was fine-tuned from
    model_labelled: bool = False  # some labels came from a potential


@dataclass(frozen=True)
class Prediction:
    """Predicted values, as arrays keyed by target. Energies are in eV/atom.

    Attributes:
        mean: The predicted values.
        sigma: Their standard deviations under a Laplace distribution: ±1.63 σ is the 90% interval.
    """

    mean: dict[str, np.ndarray]
    sigma: dict[str, np.ndarray]


class Model:
    """A trained network. Its weights are immutable: training returns a new model.

    Attributes:
        targets: The names of the predicted properties, such as `e_form`.
        scale: The energy scale of the training labels, such as `mp2020`.
        elements: The symbols of the elements in the training data.
        prototypes: The prototypes whose unrelaxed cells are in the training data.
    """

    def __init__(self, metadata: ModelMetadata, regressor: Regressor) -> None:
        self.metadata, self.regressor = metadata, regressor.eval()
        self.scale, self.targets = metadata.scale, metadata.targets
        self.elements, self.prototypes = metadata.elements, metadata.prototypes

    @classmethod
    def load(cls, path: Path | str | None = None, device: torch.device | str = "cpu") -> Model:
        """Load a checkpoint.

        Args:
            path: A safetensors file. Default: the shipped model.
            device: The torch device for the weights.

        Raises:
            InputError: The file is missing, truncated or corrupt, has another format, or has non-finite
                weights.
        """
        path = Path(path or SHIPPED)
        if not path.is_file():
            raise InputError(f"{path}: there is no such checkpoint file")
        try:
            with safe_open(path, "pt") as file:
                metadata = ModelMetadata.model_validate_json((file.metadata() or {}).get("hullscan", "{}"))
                weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            with torch.device("meta"):  # allocate nothing until the weights confirm the sizes
                regressor = Regressor(metadata.architecture, len(metadata.targets))
            regressor.load_state_dict(weights, assign=True)
        except (SafetensorError, ValidationError, RuntimeError, OSError):
            raise InputError(
                f"{path}: not a hullscan checkpoint of format 1, or truncated or corrupt"
            ) from None
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise InputError(f"{path}: some of its weights are not finite numbers")
        return cls(metadata, regressor.to(device))

    def save(self, path: Path | str) -> None:
        """Write the weights and the metadata atomically to the safetensors file `path`."""
        with write_atomically(Path(path)) as temporary:
            temporary.write_bytes(self._serialise_weights())

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._serialise_weights()).hexdigest()[:16]

    @property
    def device(self) -> torch.device:
        return self.regressor.centre.device

    def to(self, device: torch.device | str) -> Model:
        """Move the weights to `device` in place, and return this model."""
        self.regressor.to(device)
        return self

    def update_metadata(self, prototype: str | None, model_labelled: bool = False) -> Model:
        """Return a model with the same weights that also records `prototype` and `model_labelled`."""
        changes = {
            "prototypes": tuple(dict.fromkeys([*self.prototypes, *filter(None, [prototype])])),
            "model_labelled": self.metadata.model_labelled or model_labelled,
        }
        return Model(self.metadata.model_copy(update=changes), self.regressor)

    def check_elements(self, numbers: np.ndarray) -> None:
        """Raise `InputError` if an atomic number is not in the training data: its σ would be too small."""
        if unseen := sorted(set(np.unique(numbers).tolist()) - {NUMBERS[symbol] for symbol in self.elements}):
            names = ", ".join(SYMBOLS[z] if 0 <= z < len(SYMBOLS) else f"element {z}" for z in unseen)
            raise InputError(f"the model was never trained on {names}")

    def check_scale(self, scale: str) -> None:
        """Raise `InputError` unless the model predicts energies on `scale`."""
        if scale != self.scale:
            raise InputError(f"the model predicts energies on the {self.scale} scale, not on {scale}")

    def build_graphs(self, crystals: Sequence[Crystal]) -> Graphs:
        return build_graphs(crystals, merged=self.metadata.architecture.network != "elemnet")

    def predict(self, crystals: Sequence[AnyStructure]) -> Prediction:
        """Predict all targets for arbitrary structures.

        Args:
            crystals: n ordered, periodic structures: pymatgen `Structure`s, ASE `Atoms` or `Crystal`s.

        Returns:
            The mean and σ of each target, as arrays (n,).

        Raises:
            InputError: A structure is disordered, not periodic or too large, has overlapping atoms, or
                contains an element that is not in the training data.
        """
        crystals = convert_structures(crystals)
        self.check_elements(np.array([number for crystal in crystals for number in crystal.numbers.tolist()]))
        return self.predict_graphs(self.build_graphs(crystals))

    @torch.inference_mode()
    def predict_graphs(self, graphs: Graphs) -> Prediction:
        """Return arrays (graphs,). Elements are not checked, so that held-out elements can be evaluated."""
        means, log_sigmas = torch.empty(2, len(graphs), len(self.targets), device=self.device)
        batch_starts = np.unique(graphs.edge_offsets[:-1] // self._edges_per_batch, return_index=True)[1]
        fused = len(graphs.ranks) >= MIN_FUSED_EDGES
        for start, stop in pairwise([*batch_starts, len(graphs)]):
            batch = Batch.from_graphs(graphs.take(np.arange(start, stop)), self.device, fused=fused)
            means[start:stop], log_sigmas[start:stop] = self.regressor(batch)
        return self._build_prediction(means, self.regressor.compute_sigma(log_sigmas))

    def predict_decorations(
        self,
        site_graphs: Sequence[Graphs],
        numbers: np.ndarray | Tensor,
        *,
        rows: int | None = None,
        half: bool = False,
    ) -> Prediction:
        """Predict many decorations of one prototype, much faster than `predict`.

        Args:
            site_graphs: One result of `build_site_graph` for each variant of the prototype.
            numbers: Atomic numbers (n, sites).
            rows: Decorations per batch. Default: chosen for the device.
            half: Compute in bfloat16.

        Returns:
            The mean and σ of each target, as arrays (n, variants).

        Raises:
            InputError: An element is not in the training data, or the network is ElemNet.
        """
        on_device = torch.asarray(numbers, dtype=torch.int64, device=self.device, copy=True)
        elements = on_device.unique().cpu().numpy()
        predictor = self.create_predictor(site_graphs, elements, half=half, expected=len(numbers))
        return self._build_prediction(*predictor(on_device, rows=rows))

    def create_predictor(
        self,
        site_graphs: Sequence[Graphs],
        elements: np.ndarray,
        *,
        half: bool = False,
        expected: float = math.inf,
    ) -> PrototypePredictor:
        """Create a reusable predictor for decorations of one prototype.

        Args:
            site_graphs: One result of `build_site_graph` for each variant of the prototype.
            elements: All atomic numbers that may occur.
            half: Compute in bfloat16.
            expected: The expected number of decorations, which decides whether precomputation is worthwhile.

        Raises:
            InputError: An element is not in the training data, or the network is ElemNet.
        """
        self.check_elements(elements)
        if self.metadata.architecture.network == "elemnet":
            raise InputError("ElemNet is a baseline for whole structures: it cannot screen a space")
        sites = Graphs.join(site_graphs)
        rows = max(1, self._edges_per_batch // len(sites.ranks))
        # The table of element pairs costs about as much as one decoration for every four pairs.
        table_elements = np.unique(elements) if 4 * expected > len(np.unique(elements)) ** 2 else None
        return PrototypePredictor(
            self.regressor, sites, table_elements, half, expected * len(sites.ranks) >= MIN_FUSED_EDGES, rows
        )

    @property
    def _edges_per_batch(self) -> int:
        architecture = self.metadata.architecture
        if self.device.type == "cpu":
            return CPU_BATCH_EDGES // architecture.heads
        return GPU_BATCH_EDGES // (architecture.heads * (8 if architecture.node_update == "hyper" else 1))

    def _build_prediction(self, mean: Tensor, sigma: Tensor) -> Prediction:
        by_target = (values.movedim(-1, 0).contiguous().cpu().numpy() for values in (mean, sigma))
        return Prediction(*(dict(zip(self.targets, arrays, strict=True)) for arrays in by_target))

    def _serialise_weights(self) -> bytes:
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.regressor.state_dict().items()}
        return save(weights, {"hullscan": self.metadata.model_dump_json()})
