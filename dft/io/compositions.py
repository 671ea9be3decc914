"""pymatgen's `Composition` as an input, recognised without importing pymatgen."""

from typing import Protocol, TypeGuard

from dft.core.elements import write_formula


class CompositionLike(Protocol):
    def get_el_amt_dict(self) -> dict[str, float]: ...


def is_composition(value: object) -> TypeGuard[CompositionLike]:
    return hasattr(value, "get_el_amt_dict")


def write_composition(composition: CompositionLike) -> str:
    """Return the reduced formula, without oxidation states."""
    return write_formula(composition.get_el_amt_dict())
