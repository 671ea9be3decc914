"""The weights of a NequIP network as plain matrices, whichever package trained it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

SPLINE_INTERVALS = 200  # from 0 to the cutoff
CHANNEL_MULTIPLE = 32  # the CPU's kernels process so many channels at once


@dataclass(frozen=True)
class TensorProductPath:
    """Couples sender features of `input_degree` with harmonics of `edge_degree`, channel by channel."""

    input_degree: int
    edge_degree: int
    output_degree: int
    coupling: np.ndarray  # (input components, edge components, output components)
    spline: np.ndarray  # (SPLINE_INTERVALS + 3, channels): cubic B-spline of the radial network's output
    output: np.ndarray  # (channels, output channels): the linear layer after the sum over edges

    def __post_init__(self) -> None:
        assert self.spline.shape[1] % CHANNEL_MULTIPLE == 0

    @property
    def degrees(self) -> tuple[int, int, int]:
        return self.input_degree, self.edge_degree, self.output_degree


@dataclass(frozen=True)
class LayerWeights:
    """The lists of matrices are indexed by degree. The first layer's have one row an element."""

    inputs: list[np.ndarray]
    skips: list[np.ndarray]
    paths: list[TensorProductPath]
    norms: list[np.ndarray]  # the gains of the RMS normalisation; empty without one


@dataclass(frozen=True, eq=False)
class NetworkWeights:
    layers: list[LayerWeights]
    readout: np.ndarray  # (elements, channels) eV
    atom_energies: np.ndarray  # (elements,) eV
    atomic_numbers: Sequence[int]  # (elements,)
    cutoff: float  # Å
    activation_gain: float  # e3nn scales an activation to unit variance on normal inputs
    has_parity: bool  # False: only proper rotations are symmetries of the features


def fit_radial_spline(
    compute_basis: Callable[[np.ndarray], np.ndarray], matrices: Sequence[np.ndarray], cutoff: float
) -> np.ndarray:
    """Interpolate a radial network with SiLU activations by a uniform cubic B-spline.

    Args:
        compute_basis: Its inputs (n, basis size) at distances (n, 1) in Å, smooth across the cutoff.
        matrices: Its layers.
        cutoff: In Å.

    Returns:
        (SPLINE_INTERVALS + 3, outputs) coefficients. Row i belongs to the knot i − 1.
    """
    margin = 10  # knots; the error of the end conditions falls by 3.7 with each
    distances = np.arange(-1 - margin, SPLINE_INTERVALS + 2 + margin)[:, None] * (cutoff / SPLINE_INTERVALS)
    hidden = compute_basis(distances)
    for matrix in matrices[:-1]:
        hidden = hidden @ matrix
        hidden *= (1 + np.tanh(hidden / 2)) / 2
    size = len(distances)
    knot_values = (np.eye(size, k=-1) + 4 * np.eye(size) + np.eye(size, k=1)) / 6
    return (np.linalg.solve(knot_values, hidden)[margin:-margin] @ matrices[-1]).astype(np.float32)


def compute_bessel_basis(distances: np.ndarray, frequencies: np.ndarray, cutoff: float) -> np.ndarray:
    """2 sin(f r) / (cutoff r), for `distances` r (n, 1) and `frequencies` f."""
    return 2 / cutoff * frequencies * np.sinc(frequencies * distances / np.pi)


def compute_polynomial_envelope(distances: np.ndarray, cutoff: float) -> np.ndarray:
    """DimeNet's envelope with p = 6."""
    x = distances / cutoff
    return 1 - 28 * x**6 + 48 * x**7 - 21 * x**8


def split_channels(matrix: np.ndarray, sizes: Sequence[int], axis: int) -> list[np.ndarray]:
    return [np.ascontiguousarray(part) for part in np.split(matrix, np.cumsum(sizes)[:-1], axis)]
