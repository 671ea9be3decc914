"""Fetch and read the makers' file of Nequix-OAM (Koker, Kotak and Smidt, 2025; MIT licence).

The file is one line of JSON settings followed by `.npy` arrays. Nothing in it is pickled.
"""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from itertools import count, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from dft.core.download import download_file
from dft.core.errors import InputError
from dft.core.files import get_cache_directory
from dft.potentials.harmonics import DEGREES, compute_coupling
from dft.potentials.weights import (
    CHANNEL_MULTIPLE,
    LayerWeights,
    NetworkWeights,
    TensorProductPath,
    compute_bessel_basis,
    compute_polynomial_envelope,
    fit_radial_spline,
    split_channels,
)

FILE_NAME = "nequix-oam-1.nqx"
URL = f"https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28/models/{FILE_NAME}"
SHA256 = "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c"


def fetch_nequix_file() -> Path:
    """Return the file in HULLSCAN_WEIGHTS_DIRECTORY if that is set, else in the cache, downloading it once.

    Raises:
        InputError: The download is forbidden, fails, or has the wrong checksum.
    """
    if directory := os.environ.get("HULLSCAN_WEIGHTS_DIRECTORY"):
        return Path(directory) / FILE_NAME
    path = get_cache_directory() / "potentials" / FILE_NAME
    try:
        download_file(URL, path, "sha256", SHA256, "Downloading Nequix-OAM")
    except InputError as error:
        raise InputError(
            f"no weights for nequix-oam: {error}. Save {URL} in a directory and set "
            "HULLSCAN_WEIGHTS_DIRECTORY to it, or choose the potential 7net-l3i5, which needs no download"
        ) from None
    return path


def read_nequix_weights(path: Path) -> NetworkWeights:
    """Read `nequix-oam-1.nqx`. Raises `InputError` if `path` holds anything else."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; the file is at {URL}") from None
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise InputError(f"{path}: the SHA-256 checksum is not that of {FILE_NAME} ({SHA256})")
    file = io.BytesIO(content)
    settings = json.loads(file.readline())
    arrays = (np.load(file) for _ in count())
    atom_energies = next(arrays) + settings["shift"]
    degree_counts = [1, *[len(DEGREES)] * (settings["n_layers"] - 1), 1]
    layers = [_read_layer(arrays, inputs, outputs, settings) for inputs, outputs in pairwise(degree_counts)]
    (readout,) = _read_linear(arrays, 1)
    return NetworkWeights(
        layers,
        np.tile(readout.T * settings["scale"], (len(atom_energies), 1)),
        atom_energies,
        sorted(settings["atomic_numbers"]),
        settings["cutoff"],
        activation_gain=1.6765635,
        has_parity=True,
    )


def _read_layer(
    arrays: Iterator[np.ndarray], input_count: int, output_count: int, settings: dict[str, Any]
) -> LayerWeights:
    """`input_count` and `output_count` are the numbers of degrees, from 0, in the layer's features."""
    cutoff, radial = settings["cutoff"], [next(arrays) for _ in range(3)]
    inputs, outputs = _read_linear(arrays, input_count), _read_linear(arrays, output_count)
    skips = _read_linear(arrays, min(input_count, output_count))
    norms = [next(arrays) for _ in range(output_count)]

    def compute_basis(distances: np.ndarray) -> np.ndarray:
        frequencies = np.arange(1, len(radial[0]) + 1) * np.pi / cutoff
        envelope = compute_polynomial_envelope(distances, cutoff)
        return compute_bessel_basis(distances, frequencies, cutoff) * envelope

    triples = [
        (source, edge, target)
        for target, source, edge in product(range(output_count), range(input_count), DEGREES)
        if abs(source - edge) <= target <= source + edge and (source + edge + target) % 2 == 0
    ]
    sizes = [inputs[source].shape[1] for source, _, _ in triples]
    splines = split_channels(fit_radial_spline(compute_basis, radial, cutoff), sizes, axis=1)
    paths = []
    for degrees, spline in zip(triples, splines, strict=True):
        output, outputs[degrees[2]] = np.split(outputs[degrees[2]], [spline.shape[1]])
        coupling = compute_coupling(*degrees) * (2 * degrees[2] + 1) ** 0.5
        output = _pad_channels(output.T).T / settings["avg_n_neighbors"] ** 0.5
        paths.append(TensorProductPath(*degrees, coupling, _pad_channels(spline), output))
    return LayerWeights(list(map(_pad_channels, inputs)), skips, paths, norms)


def _pad_channels(matrix: np.ndarray) -> np.ndarray:
    """The first layer has one channel an element, which is no multiple of `CHANNEL_MULTIPLE`."""
    return np.ascontiguousarray(np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % CHANNEL_MULTIPLE)]))


def _read_linear(arrays: Iterator[np.ndarray], degree_count: int) -> list[np.ndarray]:
    """One matrix a degree. e3nn stores them without their fan-in normalisation."""
    return [(matrix := next(arrays)) / len(matrix) ** 0.5 for _ in range(degree_count)]
