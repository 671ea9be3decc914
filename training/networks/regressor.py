"""A network with its input element vectors and the normalisation of its targets."""

import json
from copy import deepcopy
from importlib.metadata import PackageNotFoundError, distribution

import torch
from torch import Tensor, nn

from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.errors import InputError
from training.graphs.batch import Batch
from training.networks.architecture import Architecture
from training.networks.cgat import CGAT
from training.networks.elemnet import ElemNet
from training.networks.hypernetwork import HyperLinear
from training.networks.layers import ELEMENT_VECTOR_SIZE, ByteLinear
from training.networks.roost import Roost

NETWORKS = {"cgat": CGAT, "roost": Roost, "elemnet": ElemNet}


def has_half_precision(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than full precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Regressor(nn.Module):
    """Wraps the network that `architecture` names, and converts its outputs to the targets' units."""

    element_vectors: Tensor  # (elements, 200), by atomic number
    centre: Tensor  # (targets,) the targets' mean; checkpoints store the buffers under these names
    spread: Tensor  # (targets,) the targets' standard deviation
    sigma_factor: Tensor  # (targets,) calibration factor of σ, fitted on held-out data

    def __init__(self, architecture: Architecture, target_count: int) -> None:
        super().__init__()
        self.network = NETWORKS[architecture.network](architecture, 2 * target_count)
        self.register_buffer("element_vectors", torch.zeros(len(SYMBOLS), ELEMENT_VECTOR_SIZE))
        self.register_buffer("centre", torch.zeros(target_count))
        self.register_buffer("spread", torch.ones(target_count))
        self.register_buffer("sigma_factor", torch.ones(target_count))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The mean and the uncalibrated log σ, each (graphs, targets), in the targets' units."""
        mean, log_sigma = self.network(batch, self.element_vectors).view(-1, len(self.centre), 2).unbind(2)
        return self.centre + self.spread * mean, log_sigma + self.spread.log()

    def to_half_precision(self) -> "Regressor":
        """Return a copy for inference in bfloat16, except for the last layer.

        The layers that generate a hypernetwork's weights, nearly all of its cost, may use 8-bit integers.
        """
        copy = deepcopy(self)
        copy.network.bfloat16()
        copy.network.set_submodule("readout.output", self.network.get_submodule("readout.output"))
        if self.centre.is_cpu and torch.cpu._is_vnni_supported():
            for name, layer in self.network.named_modules():
                if isinstance(layer, HyperLinear):
                    copy.network.set_submodule(f"{name}.weights", ByteLinear(layer.weights))
        copy.element_vectors = self.element_vectors.bfloat16()
        return copy

    def compute_sigma(self, log_sigma: Tensor) -> Tensor:
        return log_sigma.exp() * self.sigma_factor


def load_matscholar_vectors() -> Tensor:
    """Load the element vectors (elements, 200) of Weston et al., J. Chem. Inf. Model. 59, 3692 (2019).

    They are scaled to unit variance and stored in checkpoints.

    Raises:
        InputError: The package elementembeddings is not installed.
    """
    try:
        package = distribution("elementembeddings")  # importing it would load its plotting libraries
    except PackageNotFoundError:
        raise InputError(
            "training from scratch needs element vectors: pip install elementembeddings"
        ) from None
    file = package.locate_file("elementembeddings/data/element_representations/matscholar-embedding.json")
    vector_by_symbol = json.loads(file.read_text())
    table = torch.tensor(list(vector_by_symbol.values()))
    vectors = torch.zeros(len(SYMBOLS), ELEMENT_VECTOR_SIZE)
    vectors[[NUMBERS[symbol] for symbol in vector_by_symbol]] = (table - table.mean(dim=0)) / table.std()
    return vectors
