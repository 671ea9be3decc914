import numpy as np
import pytest
from ase.build import bulk

from benchmarks.reference_cgat import build_full_graph
from dft.core.crystal import Crystal
from training.graphs import build_graphs
from training.graphs.building import MAX_ATOMS, InvalidCrystalError, build_valid_graphs
from training.graphs.neighbours import find_shells

CSCL = Crystal(4.12 * np.eye(3), np.array([55, 17]), np.array([[0, 0, 0], [0.5, 0.5, 0.5]]))


def create_random_crystal(seed, atoms, shape=(1, 1, 1)):
    random = np.random.default_rng(seed)
    lattice = (np.eye(3) + random.normal(0, 0.2, (3, 3))) * np.array(shape)[:, None] * 4 * atoms ** (1 / 3)
    return Crystal(lattice, random.integers(1, 80, atoms), random.uniform(-1, 2, (atoms, 3)))


def test_a_partial_last_shell_is_kept_with_fractional_weights():
    full = build_graphs([CSCL], merged=False)
    # 8 + 6 neighbours leave a total weight of 10 for the 12 atoms of the third shell.
    assert full.ranks[:26].tolist() == [0] * 8 + [1] * 6 + [2] * 12
    assert full.weights[:26] == pytest.approx([1] * 14 + [10 / 12] * 12)
    merged = build_graphs([CSCL])
    assert merged.weights == pytest.approx([8, 6, 10] * 2)
    assert merged.sources.tolist() == [1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("atoms", "shape"),
    [(1, (1, 1, 1)), (7, (1, 1, 1)), (60, (1, 1, 1)), (6, (0.3, 0.3, 30)), (5, (4, 4, 0.3))],
)
def test_neighbours_equal_pymatgens(atoms, shape):
    crystal = create_random_crystal(atoms, atoms, shape)
    graphs, reference = build_graphs([crystal], merged=False), build_full_graph(crystal)
    targets = np.repeat(np.arange(atoms), graphs.degrees)
    actual = sorted(zip(graphs.sources, targets, graphs.ranks, graphs.weights, strict=True))
    expected = sorted(
        zip(*reference.edge_index.numpy(), reference.rank.numpy(), reference.weight.numpy(), strict=True)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_the_compiled_search_equals_the_interpreted_one():
    crystal = create_random_crystal(1, 6)
    arguments = crystal.lattice, crystal.frac_coords @ crystal.lattice, 4.0, 0.0
    for compiled, interpreted in zip(
        find_shells(*arguments, True), find_shells(*arguments, False), strict=True
    ):
        np.testing.assert_allclose(np.sort(compiled, axis=None), np.sort(interpreted, axis=None))


def test_a_perovskite_merges_to_four_nodes(perovskite):
    graphs = build_graphs([perovskite([19, 12, 9, 1], ratio) for ratio in (0.85, 0.9, 1.1, 1.15)])
    assert graphs.numbers.tolist() == [19, 12, 9, 1] * 4
    assert graphs.shares == pytest.approx([0.2, 0.2, 0.4, 0.2] * 4)
    assert graphs.edge_counts.tolist() == [23, 24, 23, 22]


def test_a_large_supercell_merges_to_its_primitive_cell():
    salt = bulk("NaCl", "rocksalt", a=5.6)
    small, large = (build_graphs([Crystal.from_ase(atoms)]) for atoms in (salt, salt * (12, 12, 12)))
    for name, array in small.get_arrays().items():
        np.testing.assert_allclose(large.get_arrays()[name], array, rtol=1e-6)


@pytest.mark.parametrize(
    ("lattice", "coordinates", "cause"),
    [
        (4 * np.eye(3), [[0, 0, 0], [0.99, 0, 0]], "overlap"),
        (4 * np.eye(3), [[0, 0, 0], [1, 0, 0]], "overlap"),
        (4 * np.eye(3), [[0.5, 0.5, 0.5]] * 30, "overlap"),
        ([[4, 0, 0], [0, 4, 0], [4, 4, 1e-4]], [[0, 0, 0]], "overlap"),
        ([[4, 0, 0], [-2, 3.464, 0], [-2, -3.464, 1e-3]], [[0, 0, 0]], "overlap"),
        ([[4, 0, 0], [0, 4, 0], [4, 4, 0]], [[0, 0, 0]], "no volume"),
        (4 * np.eye(3), [[0, np.nan, 0]], "not finite"),
        (4 * np.eye(3), np.zeros((0, 3)), "0 atoms"),
        (400 * np.eye(3), np.zeros((MAX_ATOMS + 1, 3)), "20,001 atoms"),
    ],
)
def test_an_invalid_structure_is_rejected_with_its_position(lattice, coordinates, cause):
    invalid = Crystal(np.array(lattice, float), np.full(len(coordinates), 8), np.array(coordinates, float))
    with pytest.raises(InvalidCrystalError, match=cause) as raised:
        build_graphs([CSCL, invalid])
    assert raised.value.position == 1
    graphs, errors = build_valid_graphs([invalid, CSCL])
    assert (len(graphs), list(errors)) == (1, [0])
