"""The Materials Project's correction constants and VASP settings, from the files that pymatgen ships.

They are read as plain YAML, because importing pymatgen's classes for them takes seconds.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML


@cache
def load_corrections() -> dict[str, Any]:
    """Return `CompositionCorrections` by anion type and `GGAUMixingCorrections` by anion and metal (eV)."""
    return _load_yaml("analysis/compatibility/MP2020Compatibility.yaml")["Corrections"]


@cache
def load_input_set() -> dict[str, Any]:
    """`MPRelaxSet`: its `INCAR`, and the name of each element's potential under `POTCAR`."""
    return _load_yaml("io/vasp/MPRelaxSet.yaml")


def _load_yaml(name: str) -> dict[str, Any]:
    return YAML(typ="safe").load(files("pymatgen").joinpath(name).read_bytes())
