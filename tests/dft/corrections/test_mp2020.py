import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.core import Composition, Lattice, Structure
from pymatgen.entries.compatibility import MaterialsProject2020Compatibility
from pymatgen.entries.computed_entries import ComputedStructureEntry

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS, parse_formula
from dft.corrections.anions import guess_oxidation_states, sort_by_electronegativity
from dft.corrections.mp2020 import (
    classify_anions,
    compute_correction,
    compute_mp2020_correction,
    get_hubbard_values,
)

SITES = np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0, 0.5], [0, 0.5, 0.5], [0.5, 0.5, 0]])
ANIONS = ["H", "N", "O", "F", "Si", "S", "Cl", "Se", "Br", "Sb", "Te", "I"]
elements = st.sampled_from(PEROVSKITE_ELEMENTS) | st.sampled_from(ANIONS)


def pymatgen_correction(crystal):
    """For the sites in the order that a VASP input set gives them. pymatgen checks the U values too."""
    parameters = {"run_type": "GGA", "hubbards": get_hubbard_values(crystal.composition)}
    entry = ComputedStructureEntry(crystal.to_pymatgen().get_sorted_structure(), 0, parameters=parameters)
    with warnings.catch_warnings(action="ignore"):
        adjustments = MaterialsProject2020Compatibility(check_potcar=False).get_adjustments(entry)
    return sum(adjustment.value for adjustment in adjustments) / len(crystal)


@settings(max_examples=300)
@given(st.tuples(elements, elements, elements, elements), st.floats(3, 5), st.sampled_from([0.8, 0.95, 1.15]))
def test_perovskites_equal_pymatgen_in_any_site_order(symbols, a, c_over_a):
    numbers = np.array([NUMBERS[symbols[site]] for site in (0, 1, 2, 2, 3)])
    lattice = np.diag([a, a, a * c_over_a])
    expected = pytest.approx(pymatgen_correction(Crystal(lattice, numbers, SITES)), abs=1e-12)
    assert compute_mp2020_correction(Crystal(lattice, numbers, SITES)) == expected
    assert compute_mp2020_correction(Crystal(lattice, numbers[::-1], SITES[::-1])) == expected


def test_real_structures_equal_pymatgen(shared_data):
    rows = pq.read_table(shared_data / "reference" / "mp20_mpts52_structures.parquet")
    crystals = [Crystal.from_row(row) for row in rows.take(list(range(0, len(rows), 30))).to_pylist()]
    crystals = [crystal for crystal in crystals if len(crystal) <= 20]  # pymatgen gives up on larger ones
    expected = [pymatgen_correction(crystal) for crystal in crystals]
    assert [compute_mp2020_correction(crystal) for crystal in crystals] == pytest.approx(expected, abs=1e-12)


def test_the_published_corrections_of_wbm_structures(shared_data):
    rows = pq.read_table(shared_data / "reference" / "wbm_sample.parquet").to_pylist()
    corrected = [row["energy_raw_ev_atom"] + compute_mp2020_correction(Crystal.from_row(row)) for row in rows]
    wrong = [
        r["formula"]
        for r, e in zip(rows, corrected, strict=True)
        if abs(r["energy_mp2020_ev_atom"] - e) > 1e-4
    ]
    assert wrong == ["Tm3(Cu2Si)2"]  # Cu and Si tie in electronegativity, and pymatgen goes by site order


@settings(max_examples=100)
@given(st.dictionaries(elements, st.integers(1, 4), min_size=2, max_size=3).filter(lambda c: 1 in c.values()))
def test_oxidation_states_equal_pymatgen(composition):
    ordered = {symbol: composition[symbol] for symbol in sort_by_electronegativity(composition)}
    assert guess_oxidation_states(composition) == next(iter(Composition(ordered).oxi_state_guesses()), {})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        # A second anion is corrected too, but not hydrogen or nitrogen as cations.
        ("LaOF", -1.149),
        ("TaON", -1.048),
        ("LaHO", -0.866),
        ("LiOH", -0.687),
        ("LiNO3", -2.061),
        # One rule at any size of formula.
        ("Li3OCl", -1.301),
        ("Li20O9Cl2", -6.183 - 2 * 0.614),
        # Sulfate is no sulfide, and a peroxide no oxide, even without a structure.
        ("Li2SO4", -2.748),
        ("Li2S", -0.503),
        ("CdO2", -0.930),
        ("KO2", -0.322),
        ("TiO2", -1.374),
        # A charge of -1/3 makes no anion.
        ("CuI9", 0),
        ("CuI", -0.379),
        ("Fe2O3", -6.573),
        ("O2", 0),
    ],
)
def test_corrections_from_the_formula_alone(formula, expected):
    composition = parse_formula(formula)
    per_atom = compute_correction(composition, classify_anions(composition))
    assert per_atom * sum(composition.values()) == pytest.approx(expected)


def molecule_in_a_box(symbols, positions):
    return Crystal.from_pymatgen(Structure(Lattice.cubic(7), symbols, positions, coords_are_cartesian=True))


@pytest.mark.parametrize(
    ("bond", "kind"), [(1.33, "superoxide"), (1.5, "peroxide"), (2.8, "oxide")], ids=lambda value: value
)
def test_the_structure_decides_the_kind_of_oxygen(bond, kind):
    crystal = molecule_in_a_box(["Cd", "O", "O"], [[3, 3, 3], [0, 0, 0], [-bond, 0, 0]])
    assert classify_anions(crystal.composition, crystal) == {"oxide_type": kind}
    assert compute_mp2020_correction(crystal) == pytest.approx(pymatgen_correction(crystal))


def test_ozonide_and_sulfate_structures_equal_pymatgen():
    ozonide = molecule_in_a_box(["K", "O", "O", "O"], [[3, 3, 3], [0, 0, 0], [1.1, 0.7, 0], [-1.1, 0.7, 0]])
    corners = 0.86 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    sulfate = molecule_in_a_box(["Li", "Li", "S", *"OOOO"], [[3, 0, 0], [0, 3, 3], [0, 0, 0], *corners])
    assert compute_mp2020_correction(ozonide) == pymatgen_correction(ozonide) == 0
    assert compute_mp2020_correction(sulfate) == pytest.approx(pymatgen_correction(sulfate)) == -2.748 / 7
