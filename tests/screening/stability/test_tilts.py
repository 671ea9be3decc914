from dataclasses import replace

import numpy as np
from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

from screening.stability.tilts import build_distortions


def test_tilts_have_the_space_groups_of_howard_and_stokes(perovskite):
    cells = build_distortions(perovskite("Sr Ti O O"))
    groups = {
        name: SpacegroupAnalyzer(cell.to_pymatgen()).get_space_group_symbol() for name, cell in cells.items()
    }
    assert groups == {
        "a0a0c+": "P4/mbm",
        "a0a0c-": "I4/mcm",
        "a-a-c0": "Imma",
        "a-a-a-": "R-3c",
        "a-a-c+": "Pnma",
    }
    assert [len(cell) for cell in cells.values()] == [10, 10, 10, 10, 20]


def test_in_cis_each_octahedron_has_two_adjacent_minority_anions(perovskite):
    cis = build_distortions(perovskite("Sr Ta O N"))["cis"].to_pymatgen()
    assert cis.composition.as_dict() == {"Sr": 2, "Ta": 2, "O": 4, "N": 2}
    for centre in (site for site in cis if site.specie.symbol == "Ta"):
        first, second = (
            n.coords - centre.coords for n in cis.get_neighbors(centre, 2.3) if n.specie.symbol == "N"
        )
        assert abs(first @ second) < 1e-6


def test_a_perovskite_is_recognised_in_any_setting(perovskite):
    cell = perovskite("Sr Ta O N", 1.1)
    moved = replace(cell, lattice=cell.lattice[[2, 0, 1]], frac_coords=cell.frac_coords[:, [2, 0, 1]] + 0.5)
    expected, actual = build_distortions(cell), build_distortions(moved)
    assert actual.keys() == expected.keys()
    np.testing.assert_array_equal(actual["a0a0c-"].numbers, expected["a0a0c-"].numbers)
    assert build_distortions(replace(cell, frac_coords=cell.frac_coords * 0.9)) == {}
