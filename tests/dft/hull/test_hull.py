import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from scipy.optimize import linprog

from dft.core.elements import NUMBERS, SYMBOLS, parse_formula
from dft.core.entry import MP2020, Entry
from dft.core.errors import InputError
from dft.hull import Hull
from dft.hull.formulas import compute_atom_fractions

ELEMENTS = ["Li", "O", "Fe", "Hf", "Bi"]  # on both sides of atomic number 64, where the bit masks split


def diagram(phases):
    return PhaseDiagram([PDEntry(name, energy * Composition(name).num_atoms) for name, energy in phases])


@st.composite
def degenerate_phases(draw):
    """Few compositions and round energies, so that ties, duplicates and coplanar phases abound."""
    elements = draw(st.lists(st.sampled_from(ELEMENTS), min_size=2, max_size=5, unique=True))
    counts = st.lists(st.integers(0, 2), min_size=len(elements), max_size=len(elements)).filter(any)
    phases = [(symbol, 0.0) for symbol in elements]
    for atoms in draw(st.lists(counts, min_size=1, max_size=14)):
        formula = "".join(f"{symbol}{n}" for symbol, n in zip(elements, atoms, strict=True) if n)
        # Energies in proportion to the first element's share put many phases on one facet.
        energy = draw(st.sampled_from([0.25, 0.0, -0.5, -1.0, -2 * atoms[0] / sum(atoms)]))
        phases += [(formula, energy)] * draw(st.integers(1, 2))
    return elements, phases


@settings(max_examples=60)
@given(degenerate_phases(), st.integers(0, 1000))
def test_hull_energies_equal_pymatgen_on_degenerate_hulls(system, seed):
    elements, phases = system
    amounts = np.random.default_rng(seed).integers(0, 3, (8, len(elements)))
    amounts = amounts[amounts.any(axis=1)]
    numbers = np.tile([NUMBERS[symbol] for symbol in elements], (len(amounts), 1))
    oracle = diagram(phases)
    expected = [
        oracle.get_hull_energy_per_atom(Composition(zip(elements, row, strict=True))) for row in amounts
    ]
    assert Hull.from_formulas(*zip(*phases, strict=True)).energy(numbers, amounts) == pytest.approx(
        expected, abs=1e-9
    )


@given(degenerate_phases())
def test_signed_distances_equal_pymatgen_without_the_phase(system):
    phases = system[1]
    formulas, energies = zip(*phases, strict=True)
    for row in Hull.from_formulas(formulas, energies).distances(formulas, energies):
        own = Composition(row["formula"]).fractional_composition
        others = [
            (name, energy)
            for name, energy in phases
            if abs(energy - row["e_form"]) > 1e-6 or Composition(name).fractional_composition != own
        ]
        if own.is_element and all(Composition(name).fractional_composition != own for name, _ in others):
            assert row["e_above_hull"] == 0
            continue
        inside = [phase for phase in others if set(Composition(phase[0])) <= set(own)]
        expected = row["e_form"] - diagram(inside).get_hull_energy_per_atom(own)
        assert row["e_above_hull"] == pytest.approx(expected, abs=1e-9)
        parts = [Composition(name).fractional_composition * x for name, x in row["decomposition"].items()]
        assert sum(parts, Composition()).almost_equals(own, rtol=0, atol=1e-8)


def test_thirty_elements_equal_a_general_solver():
    random = np.random.default_rng(0)
    symbols = list(SYMBOLS[50:80])
    formulas = symbols + [
        "".join(
            f"{symbol}{random.integers(1, 4)}" for symbol in random.choice(symbols, random.integers(2, 7))
        )
        for _ in range(500)
    ]
    energies = np.append(np.zeros(30), -random.integers(0, 8, 500) / 4)
    matrix = np.array([[Composition(name).get_atomic_fraction(s) for name in formulas] for s in symbols])
    expected = linprog(energies, A_eq=matrix, b_eq=np.full(30, 1 / 30)).fun
    (row,) = Hull.from_formulas(formulas, energies).distances(["".join(symbols)], [0.0])
    assert row["e_above_hull"] == pytest.approx(-expected, abs=1e-8)


def test_one_system_with_very_many_entries():
    random = np.random.default_rng(0)
    silver = random.integers(1, 12, 100_000)
    energies = -4 * (silver / 12) * (1 - silver / 12) + random.uniform(0, 0.001, len(silver))
    formulas = [f"Ag{n}Pd{12 - n}" for n in silver]
    distances = Hull.from_formulas(formulas, energies).e_above_hull(formulas, energies)
    lowest = np.array([energies[silver == n].min(initial=0) for n in range(12)])
    above = energies - lowest[silver]
    assert distances[above > 1e-5] == pytest.approx(above[above > 1e-5], abs=1e-9)
    assert (distances[above == 0] < 0).all()


def build_entry(formula, total, scale=MP2020, **more):
    composition = parse_formula(formula)
    energy = total / sum(composition.values())
    return Entry(id=formula, composition=composition, scale=scale, energy=energy, **more)


def test_a_candidate_below_the_hull_is_negative():
    hull = Hull.from_entries([build_entry("Li", -2), build_entry("O2", -10), build_entry("Li2O", -15)])
    (row,) = hull.distances(
        ["Li2O"], [build_entry("Li2O", -15.3).compute_formation_energy({"Li": -2, "O": -5})]
    )
    assert row["e_above_hull"] == pytest.approx(-0.100)
    assert row["decomposition"] == {"Li2O": pytest.approx(1)}


def test_a_new_phase_undercuts_an_earlier_find():
    first = Hull.from_formulas(["LiO"], [-1.0]).add(["Li3O"], [-0.6], MP2020)
    second = first.add(["Li2O"], [-1.2], MP2020)
    assert first.e_above_hull(["Li3O"], [-0.6]) == pytest.approx([-0.1])
    (row,) = second.distances(["Li3O"], [-0.6])
    assert row["e_above_hull"] == pytest.approx(0.3)
    assert row["decomposition"] == pytest.approx({"Li2O": 0.75, "Li": 0.25})
    assert first.version != second.version


def test_the_version_depends_on_the_set_of_phases_and_the_scale():
    version = Hull.from_formulas(["Li2O", "LiF"], [-2, -3]).version
    assert Hull.from_formulas(["FLi", "Li4O2", "LiF"], [-3, -2, -3]).version == version
    assert Hull.from_formulas(["Li2O", "LiF"], [-3, -2]).version != version
    assert Hull.from_formulas(["Li2O", "LiF"], [-2, -3], "oqmd").version != version


def test_an_element_without_a_reference_gets_no_number():
    hull = Hull.from_formulas(["Li", "O2", "Li2O", "LiF"], [0, 0, -2, -3]).add(["KF"], [-3], MP2020)
    assert hull.elements == ("Li", "O")
    energies = hull.energy([[3, 8, 3], [3, 9, 0], [19, 0, 0], [0, 0, 0], [0, 8, 3]], [1, 1, 1])
    assert energies == pytest.approx([-2, np.nan, np.nan, np.nan, -1.5], nan_ok=True)
    (row,) = hull.distances(["KLiF2"], [-3])
    assert (row["e_above_hull"], row["decomposition"], row["note"]) == (None, {}, "no reference for F, K")


def test_an_element_listed_only_above_zero_still_has_its_ground_state():
    hull = Hull.from_formulas(["Mn", "Nd", "NdMn3"], [0.05, 0, 0.02])
    assert hull.e_above_hull(["Mn", "NdMn3"], [0.05, 0.02]) == pytest.approx([0.05, 0.02])


def test_mixed_scales_are_refused():
    with pytest.raises(InputError, match="'oqmd' cannot join"):
        Hull.from_formulas(["Li2O"], [-2]).add(["LiO"], [-1], "oqmd")
    for other_entry in (build_entry("Na2", -7.1284, "r2scan"), build_entry("Na2", -2.7, model_labelled=True)):
        with pytest.raises(InputError, match="one energy scale"):
            Hull.from_entries([build_entry("Na2", -2.6), other_entry])


def test_compositions_are_accepted_as_formulas():
    hull = Hull.from_formulas([Composition({"Li+": 4, "O2-": 2})], [-2]).add(
        [Composition("LiO")], [-1.6], MP2020
    )
    assert hull.version == Hull.from_formulas(["Li2O", "LiO"], [-2, -1.6]).version
    assert hull.distances([Composition("Li3O")], [-1.3]) == hull.distances(["Li3O"], [-1.3])
    assert hull.e_above_hull([Composition("Li0.75O0.25"), "Li3O"], [-1.3, -1.3]) == pytest.approx([0.2, 0.2])
    with pytest.raises(InputError, match="text or a Composition, not 3"):
        hull.distances([3], [0])


def test_bad_arguments_are_refused():
    hull = Hull.from_formulas(["Li2O"], [-2])
    with pytest.raises(InputError, match="row 2: the energy of LiO is nan"):
        hull.distances(["Li", "LiO"], [0, np.nan])
    with pytest.raises(InputError, match="no entry for pure O"):
        Hull.from_entries([build_entry("Li", -2), build_entry("Li2O", -15)])
    for numbers, amounts in [
        ([[3, 264]], [1, 1]),
        ([[3, 8]], [1, -1]),
        ([[3, 8]], [1, np.nan]),
        ([3, 8], [1, 1]),
    ]:
        with pytest.raises(InputError):
            hull.energy(numbers, amounts)


def test_empty_input_gives_empty_output():
    empty = Hull.from_formulas([], [])
    assert empty.add([], [], MP2020).distances([], []) == []
    assert empty.energy(np.zeros((0, 4), int), [1, 1, 2, 1]).shape == (0,)
    assert np.isnan(empty.energy([[1]], [1])).all()
    assert empty.version


def test_a_hull_is_pickled_without_its_indexes():
    hull = Hull.from_formulas(["Li2O"], [-2])
    size = len(pickle.dumps(hull))
    assert hull.energy([[3, 8]], [1, 1]) == pytest.approx([-1.5])
    assert len(pickle.dumps(hull)) == size
    assert pickle.loads(pickle.dumps(hull)).energy([[3, 8]], [1, 1]) == pytest.approx([-1.5])


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*"NaOH()[]2 0.é", "Na", "Cl", "12", "Xx", "(OH)2"]), max_size=7).map("".join)
)
def test_the_bulk_formula_reader_equals_the_plain_one(text):
    try:
        composition = parse_formula(text)
    except InputError:
        with pytest.raises(InputError):
            compute_atom_fractions(["H2O", text])
        return
    row = compute_atom_fractions(["H2O", text, "Cl"]).toarray()[1]
    expected = {symbol: amount / sum(composition.values()) for symbol, amount in composition.items()}
    assert {SYMBOLS[z]: row[z] for z in np.flatnonzero(row)} == pytest.approx(expected)
