"""Relax decorations with Nequix-OAM in worker processes, and put the energies on the MP2020 scale."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.entry import Entry
from screening.cluster.resources import count_allocated_cpus

MAX_PROCESSES_PER_GPU = 6  # while one applies corrections or launches small kernels, the others compute
_CHUNK_SIZE = {"cpu": 2_000, "cuda": 8_000}


class Labeller:
    """A context manager that owns the worker processes. `data` is the directory of the data sets."""

    def __init__(self, data: Path) -> None:
        self.data, self.device = data, "cuda" if torch.cuda.is_available() else "cpu"
        count = (
            min(count_allocated_cpus(), MAX_PROCESSES_PER_GPU)
            if self.device == "cuda"
            else count_allocated_cpus()
        )
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(count, context, initializer=torch.set_num_threads, initargs=(1,))

    def __enter__(self) -> "Labeller":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def label_decorations(
        self, cell: Crystal, numbers: np.ndarray, volumes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Formation energies in eV/atom (NaN where a relaxation failed) and the relaxed cells' lengths in Å.

        `numbers` (decorations, sites) go on the site labels of `cell`, scaled to `volumes` in Å³/atom.
        """
        chunk_count = -(-len(numbers) // _CHUNK_SIZE[self.device])
        chunks = (np.array_split(array, chunk_count) for array in (numbers, volumes))
        e_form, lengths = zip(
            *self._pool.map(partial(_label_chunk, self.data, self.device, cell), *chunks), strict=True
        )
        return np.concatenate(e_form), np.concatenate(lengths)


def _label_chunk(
    data: Path, device: str, cell: Crystal, numbers: np.ndarray, volumes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    os.environ["HULLSCAN_WEIGHTS_DIRECTORY"] = str(data / "potentials")
    table = pq.read_table(data / "reference" / "mp_elemental_references.parquet").to_pydict()
    elemental = dict(zip(table["element"], table["energy_2022_ev_atom"], strict=True))
    starts = [
        Crystal(cell.lattice * scale, row[cell.numbers], cell.frac_coords)
        for row, scale in zip(numbers, np.cbrt(volumes / cell.volume_per_atom), strict=True)
    ]
    e_form, lengths = np.full(len(starts), np.nan), np.full((len(starts), 3), np.nan)
    for row, entry in enumerate(Potential().relax(starts, device)):
        if isinstance(entry, Entry):
            e_form[row] = entry.compute_formation_energy(elemental)
            lengths[row] = np.linalg.norm(entry.crystal.lattice, axis=1)
    return e_form, lengths
