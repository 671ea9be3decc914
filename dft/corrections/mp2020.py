"""The Materials Project's 2020 energy corrections (Wang et al., Sci. Rep. 11, 15496, 2021).

A correction is a function of the compound alone, never of an energy, so it cannot be applied twice.
"""

from collections.abc import Mapping
from typing import Any

from dft.core.crystal import Crystal
from dft.corrections import anions
from dft.corrections.scheme import load_corrections, load_input_set

_OXIDE_TYPES = ("oxide", "hydroxide", "peroxide", "superoxide", "ozonide")


def get_hubbard_values(composition: Mapping[str, float]) -> dict[str, float]:
    """Return the U values in eV with which the Materials Project calculates this compound, by element."""
    values = load_input_set()["INCAR"]["LDAUU"].get(anions.sort_by_electronegativity(composition)[-1], {})
    return {symbol: values[symbol] for symbol in composition if symbol in values}


def _list_charge_dependent_anions(composition: Mapping[str, float]) -> list[str]:
    """The elements whose correction depends on their oxidation state."""
    return sorted(load_corrections()["CompositionCorrections"].keys() & (composition.keys() - {"S"}))


def classify_anions(
    composition: Mapping[str, float], crystal: Crystal | None = None, known: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Classify the anions whose correction depends on their bonding.

    Args:
        composition: Atoms by element.
        crystal: The structure. Without it, charge balance is used.
        known: Classes that a file states, which are kept.

    Returns:
        Those of `oxide_type`, `sulfide_type` and `oxidation_states` that apply to the composition.
    """
    known = known or {}
    classes: dict[str, Any] = {}
    if len(composition) == 1:
        return classes
    if "O" in composition:
        given = known.get("oxide_type")
        classes["oxide_type"] = (
            given if given in _OXIDE_TYPES else anions.classify_oxide(composition, crystal)
        )
    if "S" in composition:
        classes["sulfide_type"] = known.get("sulfide_type") or anions.classify_sulfide(composition, crystal)
    if _list_charge_dependent_anions(composition):
        classes["oxidation_states"] = known.get("oxidation_states") or anions.guess_oxidation_states(
            composition
        )
    return classes


def compute_correction(composition: Mapping[str, float], classes: Mapping[str, Any]) -> float:
    """Return the correction in eV/atom for a composition and its `classify_anions`."""
    if len(composition) == 1:
        return 0.0
    corrections = load_corrections()["CompositionCorrections"]
    most_negative = anions.sort_by_electronegativity(composition)[-1]
    mixing = load_corrections()["GGAUMixingCorrections"].get(most_negative, {})
    total = sum(mixing.get(symbol, 0) * amount for symbol, amount in composition.items())
    if "O" in composition:
        total += corrections[classes["oxide_type"].replace("hydroxide", "oxide")] * composition["O"]
    if classes.get("sulfide_type") in ("sulfide", "polysulfide"):
        total += corrections["S"] * composition["S"]
    for symbol in _list_charge_dependent_anions(composition):
        state = classes["oxidation_states"].get(symbol, 0)
        # A charge between -1 and 0 is outside the data that the corrections were fitted to.
        if state <= -1 or (state >= 0 and symbol == most_negative):
            total += corrections[symbol] * composition[symbol]
    return total / sum(composition.values())


def compute_mp2020_correction(crystal: Crystal) -> float:
    """Return the eV/atom to add to a raw energy that was calculated with the Materials Project's settings."""
    composition = crystal.composition
    return compute_correction(composition, classify_anions(composition, crystal))
