"""Which atoms of a compound are anions, and of what kind: what the MP2020 corrections depend on.

The rules are pymatgen's, with two changes. Oxidation states are guessed at any formula size, and ties are
broken in the order that a VASP input set lists the elements, so that no answer depends on site order.
"""

from collections.abc import Mapping
from functools import cache
from math import gcd, isnan

import numpy as np
from pymatgen.core import Composition, Element, Species
from pymatgen.optimization.neighbors import find_points_in_spheres

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, SYMBOLS

# Bond lengths in Å below which oxygen belongs to these ions.
_HYDROXIDE, _SUPEROXIDE, _PEROXIDE = 1.05 * 0.93, 1.05 * 1.35, 1.05 * 1.49
_OXYGEN_CHARGES = {"oxide": 2, "peroxide": 1, "superoxide": 1 / 2, "ozonide": 1 / 3}
_MAX_ATOMS = 500  # a larger reduced formula gets no oxidation states


@cache
def get_electronegativity(symbol: str) -> float:
    """Return Pauling's electronegativity, or 0 if the element has none."""
    value = Element(symbol).data.get("X") or 0.0
    return 0.0 if isnan(value) else value


def sort_by_electronegativity(composition: Mapping[str, float]) -> list[str]:
    """Return the elements in ascending order of electronegativity."""
    return sorted(composition, key=lambda symbol: (get_electronegativity(symbol), symbol))


@cache
def _get_state_counts(symbol: str) -> dict[int, int]:
    """How often each usual oxidation state of an element occurs in the ICSD."""
    if Composition.oxi_prob is None:
        Composition("NaCl").oxi_state_guesses()  # loads the table
    counts, element = Composition.oxi_prob or {}, Element(symbol)
    states = element.icsd_oxidation_states or element.common_oxidation_states
    return {state: counts.get(Species(symbol, state), 0) for state in states}


@cache
def _score_charges(symbol: str, atoms: int) -> dict[int, int]:
    """For each possible total charge of this many atoms, the score of its most probable assignment."""
    if atoms == 1:
        return _get_state_counts(symbol)
    scores: dict[int, int] = {}
    for first, first_score in _score_charges(symbol, atoms // 2).items():
        for second, second_score in _score_charges(symbol, atoms - atoms // 2).items():
            scores[first + second] = max(scores.get(first + second, 0), first_score + second_score)
    return scores


def guess_oxidation_states(composition: Mapping[str, float]) -> dict[str, float]:
    """The most probable mean oxidation states that add up to zero; empty if none do."""
    if any(amount != int(amount) for amount in composition.values()):
        return {}
    divisor = gcd(*map(int, composition.values()))
    atoms = {symbol: int(composition[symbol]) // divisor for symbol in sort_by_electronegativity(composition)}
    if sum(atoms.values()) > _MAX_ATOMS:
        return {}
    # Dynamic programming over the charge so far, where trying every combination would be exponential.
    best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}
    for symbol, count in atoms.items():
        previous, best = best, {}
        for total, (score, charges) in previous.items():
            for charge, gain in _score_charges(symbol, count).items():
                if total + charge not in best or score + gain > best[total + charge][0]:
                    best[total + charge] = (score + gain, (*charges, charge))
    if 0 not in best:
        return {}
    return {symbol: charge / atoms[symbol] for symbol, charge in zip(atoms, best[0][1], strict=True)}


def _find_neighbours(
    crystal: Crystal, symbol: str, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(centre, neighbour, distance) for the atoms within `radius` of each atom of an element."""
    lattice = np.ascontiguousarray(crystal.lattice, dtype=float)
    positions = crystal.frac_coords @ lattice
    sites = np.flatnonzero(crystal.numbers == NUMBERS[symbol])
    centre, neighbour, _, distance = find_points_in_spheres(
        positions, positions[sites], radius, np.ones(3, dtype=np.int64), lattice
    )
    apart = distance > 1e-8
    return sites[centre[apart]], neighbour[apart], distance[apart]


def classify_oxide(composition: Mapping[str, float], crystal: Crystal | None) -> str:
    """oxide, peroxide, superoxide or ozonide: from the bond lengths, or else from the charge balance."""
    if crystal is None:
        max_cation_charge = sum(
            amount * max(*Element(symbol).common_oxidation_states, *_get_state_counts(symbol), 0, 0)
            for symbol, amount in composition.items()
        )
        charge = max_cation_charge / composition["O"]
        return min(_OXYGEN_CHARGES, key=lambda name: abs(_OXYGEN_CHARGES[name] - charge))
    centre, neighbour, distance = _find_neighbours(crystal, "O", _PEROXIDE)
    partner = crystal.numbers[neighbour]
    if np.any((partner == NUMBERS["H"]) & (distance < _HYDROXIDE)):
        return "oxide"
    bonded = (partner == NUMBERS["O"]) & (centre != neighbour)
    close = bonded & (distance < _SUPEROXIDE)
    if short_bonds := set(zip(centre[close], neighbour[close], strict=True)):
        return "ozonide" if len(short_bonds) > len(set(centre[close])) else "superoxide"
    return "peroxide" if bonded.any() else "oxide"


def classify_sulfide(composition: Mapping[str, float], crystal: Crystal | None) -> str:
    """sulfate if any sulfur is a cation, else sulfide: from its neighbours, or else from its charge."""
    if crystal is None:
        return "sulfate" if guess_oxidation_states(composition).get("S", 0) > 0 else "sulfide"
    sulfur = get_electronegativity("S")
    if all(get_electronegativity(symbol) <= sulfur for symbol in composition):
        return "sulfide"
    electronegativities = np.array([get_electronegativity(SYMBOLS[number]) for number in crystal.numbers])
    centre, neighbour, distance = _find_neighbours(crystal, "S", 4.0)
    for site in np.unique(centre):
        lengths, neighbour_values = distance[centre == site], electronegativities[neighbour[centre == site]]
        nearest = np.lexsort((neighbour_values, lengths.round(6)))[:4]
        if neighbour_values[nearest[lengths[nearest] < lengths.min() + 0.4]].mean() > sulfur + 1e-9:
            return "sulfate"
    return "sulfide"
