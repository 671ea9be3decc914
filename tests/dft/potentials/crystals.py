"""Crystals with free coordinates, and the makers' calculator of SevenNet."""

import warnings
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from ase.spacegroup import crystal as build_from_space_group

from dft.core.crystal import Crystal


def build_crystal(symbols, space_group, basis, lengths_and_angles):
    atoms = build_from_space_group(symbols.split(), basis, spacegroup=space_group, cellpar=lengths_and_angles)
    return Crystal.from_ase(atoms).to_primitive()


RUTILE = build_crystal("Ti O", 136, [(0, 0, 0), (0.29, 0.29, 0)], [4.8, 4.8, 2.9, 90, 90, 90])
WURTZITE = build_crystal("Zn O", 186, [(1 / 3, 2 / 3, 0), (1 / 3, 2 / 3, 0.36)], [3.2, 3.2, 5.4, 90, 90, 120])
PYRITE = build_crystal("Fe S", 205, [(0, 0, 0), (0.39, 0.39, 0.39)], [5.5, 5.5, 5.5, 90, 90, 90])
QUARTZ = build_crystal("Si O", 152, [(0.47, 0, 1 / 3), (0.41, 0.27, 0.21)], [5, 5, 5.5, 90, 90, 120])


def rattle_crystal(crystal):
    """A copy without any symmetry."""
    random = np.random.default_rng(0)
    return replace(
        crystal,
        lattice=crystal.lattice + random.normal(0, 0.05, (3, 3)),
        frac_coords=crystal.frac_coords + random.normal(0, 0.01, crystal.frac_coords.shape),
    )


@cache
def load_sevennet_calculator(model):
    # sevenn 0.13 compiles one activation with TorchScript, which torch 2.16 has removed.
    with (
        patch.object(torch.jit, "script", lambda function: function, create=True),
        warnings.catch_warnings(action="ignore"),  # it advertises optional GPU kernels
    ):
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator(model)
