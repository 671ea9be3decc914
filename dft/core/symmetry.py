"""A crystal's space group."""

import logging

from moyopy import Cell, MoyoDataset

from dft.core.crystal import Crystal

logging.getLogger("moyo").setLevel(logging.ERROR)  # it warns of each supercell that breaks a symmetry


def analyse_symmetry(crystal: Crystal, symprec: float) -> MoyoDataset:
    """By moyo, since spglib can take longer than a relaxation. Raises `ValueError` if it fails."""
    cell = Cell(crystal.lattice.tolist(), crystal.frac_coords.tolist(), crystal.numbers.tolist())
    return MoyoDataset(cell, symprec=symprec)
