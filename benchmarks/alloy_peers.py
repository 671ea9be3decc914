"""DScribe and icet with the settings of the alloy models: the oracle of tests and the peer of benchmarks."""

from functools import cache

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from dscribe.core import System
from dscribe.descriptors import MBTR, SOAP
from dscribe.descriptors import mbtr as dscribe_mbtr

from dft.core.crystal import Crystal
from training.alloys import mbtr, soap
from training.alloys.binary import Pair
from training.alloys.lattices import POINT_DENOMINATOR, Lattice


class KeywordSystem(System):
    """DScribe 2.1 passes ASE positional arguments in an order that ASE 3.30 no longer has."""

    def __init__(self, atoms: Atoms) -> None:
        Atoms.__init__(self, numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc)

    @staticmethod
    def from_atoms(atoms: Atoms) -> System:
        return KeywordSystem(atoms)


dscribe_mbtr.System = KeywordSystem


@cache
def _create_descriptors(pair: Pair) -> tuple[list[MBTR], SOAP]:
    shared = {"species": pair, "periodic": True}
    terms = [MBTR(**term, **shared, normalization="n_atoms") for term in (mbtr.DISTANCES, *mbtr.ANGLES)]
    return terms, SOAP(**soap.SETTINGS, **shared)


def compute_dscribe_mbtr(pair: Pair, crystal: Crystal) -> list[np.ndarray]:
    atoms = crystal.to_ase()
    return [term.create(atoms) for term in _create_descriptors(pair)[0]]


def compute_dscribe_soap(pair: Pair, crystal: Crystal) -> np.ndarray:
    return _create_descriptors(pair)[1].create(crystal.to_ase())


def build_primitive_cell(lattice: Lattice, spacing: float, number: int) -> Atoms:
    return Crystal(
        lattice.vectors * spacing, np.full(len(lattice.sites), number), lattice.sites / POINT_DENOMINATOR
    ).to_ase()


def build_icet_cluster_space(lattice: Lattice, spacing: float, pair: Pair, cutoffs: tuple[float, ...]):
    """`cutoffs` are in nearest-neighbour distances."""
    from icet import ClusterSpace

    symbols = [chemical_symbols[number] for number in pair]
    return ClusterSpace(
        build_primitive_cell(lattice, spacing, pair[0]), [c * spacing + 1e-3 for c in cutoffs], symbols
    )
