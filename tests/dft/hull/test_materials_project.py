"""The real Materials Project hull, against pymatgen and against the distances published with the data."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pyarrow.parquet as pq
import pytest
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS, parse_formula
from dft.hull import Hull, load_reference


@pytest.fixture(scope="module")
def hull(shared_data):
    return load_reference(shared_data / "reference" / "mp_hull.parquet").hull


def test_ten_thousand_random_compositions_equal_pymatgen(hull):
    systems = defaultdict(list)
    for formula, e_form in zip(hull.formulas, hull.e_form, strict=True):
        composition = parse_formula(formula)
        systems[frozenset(composition)].append((composition, e_form * sum(composition.values())))
    random = np.random.default_rng(0)
    for _ in range(500):
        symbols = random.choice(PEROVSKITE_ELEMENTS, random.integers(2, 6), replace=False).tolist()
        parts = [part for size in range(1, 6) for part in combinations(symbols, size)]
        diagram = PhaseDiagram([PDEntry(*phase) for part in parts for phase in systems[frozenset(part)]])
        amounts = random.integers(1, 5, (20, len(symbols)))
        compositions = [Composition(zip(symbols, row, strict=True)) for row in amounts]
        found = hull.energy(np.tile([NUMBERS[symbol] for symbol in symbols], (20, 1)), amounts)
        assert np.abs(found - [*map(diagram.get_hull_energy_per_atom, compositions)]).max() < 1e-6


def test_every_entry_has_the_distance_listed_with_the_data(shared_data):
    columns = ["formula", "e_form_mp2020_ev_atom", "e_above_hull_mp2020_ev_atom"]
    table = pq.read_table(shared_data / "reference" / "mp_energies.parquet", columns=columns).drop_null()
    formulas, e_form, listed = table[0].to_pylist(), table[1].to_numpy(), table[2].to_numpy()
    distances = Hull.from_formulas(formulas, e_form).e_above_hull(formulas, e_form)
    assert len(distances) > 136_000
    # The listed distances ignore one carbon phase that lies 0.002 eV/atom below zero.
    limits = [2e-3 if "C" in parse_formula(formula) else 1e-6 for formula in formulas]
    assert (np.abs(distances.clip(0) - listed) < limits).all()
    assert (distances < 0).sum() > 34_000


def test_a_decomposition_that_rests_on_a_gap_filler_says_so(hull):
    plain, borrowed = hull.distances(["KMgF2H", "La2Zr2O7"], [-2, -3])
    assert plain["decomposition"] == pytest.approx({"KMgF3": 2 / 3, "KMgH3": 1 / 3})
    assert plain["note"] is None
    assert "gap filler" in borrowed["note"]
