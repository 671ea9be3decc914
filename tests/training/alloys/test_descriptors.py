"""Shared geometry must give what the libraries give structure by structure."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dft.core.crystal import Crystal
from screening.spaces.alloys import AlloySpace
from training.alloys import mbtr, moment_tensor, soap
from training.alloys.binary import Binary
from training.alloys.cluster_expansion import compute_cluster_functions
from training.alloys.clusters import find_cluster_orbits
from training.alloys.contractions import build_basis
from training.alloys.lattice_mapping import map_to_lattice
from training.alloys.lattices import LATTICES
from training.alloys.prior import Regression

peers = pytest.importorskip("benchmarks.alloy_peers")

PAIR = (29, 78)
SPACE = AlloySpace("CuPt", max_atoms=6)


def add_noise(crystal, size=0.02):
    noise = np.random.default_rng(0).normal(0, size, crystal.frac_coords.shape)
    return replace(crystal, frac_coords=crystal.frac_coords + noise)


def create_mixed_alloy():
    """Orderings of every lattice and a crystal off them, with each as a plain crystal."""
    orderings = [SPACE.orderings[index] for index in (1, 20, 130, 200, 280, 330)]
    off_lattice = add_noise(SPACE.crystal(25))
    return Binary(PAIR, [*orderings, off_lattice]), [
        *(ordering.crystal() for ordering in orderings),
        off_lattice,
    ]


def compute_fingerprint(ordering):
    return compute_cluster_functions(ordering.supercell, ordering.numbers[None] == 78)[0]


def test_mbtr_equals_dscribes():
    alloy, crystals = create_mixed_alloy()
    expected = [np.hstack(peers.compute_dscribe_mbtr(PAIR, crystal)) for crystal in crystals]
    np.testing.assert_allclose(np.hstack(mbtr.compute_mbtr(alloy)), expected, atol=2e-5)


def test_soap_equals_dscribes():
    alloy, crystals = create_mixed_alloy()
    radial = soap.compute_radial_basis()
    actual = alloy.average_over_atoms(
        soap.SETTINGS["r_cut"], lambda group: soap.compute_power_spectrum(*radial, group)
    )
    np.testing.assert_allclose(
        actual, [peers.compute_dscribe_soap(PAIR, c).mean(axis=0) for c in crystals], atol=1e-5
    )


@pytest.mark.parametrize("name", LATTICES)
def test_cluster_functions_equal_icets(name):
    pytest.importorskip("icet")
    lattice, cutoffs = LATTICES[name], (2.5, 1.8, 1.5)
    cluster_space = peers.build_icet_cluster_space(lattice, 1, PAIR, cutoffs)
    orbits = find_cluster_orbits(lattice, cutoffs)
    assert 1 + sum(len(each.diameters) for each in orbits) == len(cluster_space)
    multiplicities = np.array(cluster_space.get_multiplicities()[1:]) / len(lattice.sites)
    for ordering in [each for each in SPACE.orderings if each.supercell.lattice is lattice][5::20]:
        spins = np.where(ordering.numbers[None] == 78, 1, -1).astype(np.int8)
        actual = np.hstack([each.compute_functions(ordering.supercell, spins) for each in orbits])[0]
        vector = cluster_space.get_cluster_vector(replace(ordering, spacing=1).crystal().to_ase())
        np.testing.assert_allclose(np.sort(actual), np.sort(vector[1:] * multiplicities), atol=1e-9)


def test_the_enumeration_is_the_one_of_the_cupt_data(shared_data):
    table = pq.read_table(
        shared_data / "alloys" / "cupt_fcc_enumerated.parquet", filters=[("n_atoms", "<=", 7)]
    )

    def compute_fingerprints(orderings):
        supercells = Binary(PAIR, orderings).supercells
        rows = [compute_cluster_functions(cell, species) for cell, (_, species, _) in supercells.items()]
        return {tuple(row) for row in np.vstack(rows).round(6)}

    actual = compute_fingerprints(AlloySpace("CuPt", ["fcc"], 7).orderings)
    assert len(actual) == 241
    assert actual == compute_fingerprints(
        [map_to_lattice(Crystal.from_row(row)) for row in table.to_pylist()]
    )


@given(st.integers(0, SPACE.size - 1), st.integers(0, 2**16))
def test_an_ordering_is_recognised_in_any_cell_and_orientation(index, seed):
    random = np.random.default_rng(seed)
    atoms = SPACE.crystal(index).to_ase().repeat((1, random.integers(1, 3), 1))
    atoms.set_cell(
        np.array([[1, 0, 0], [random.integers(-4, 5), 1, 0], [2, random.integers(-4, 5), -1]]) @ atoms.cell
    )
    atoms.translate(random.normal(size=3))
    crystal = Crystal.from_ase(atoms[random.permutation(len(atoms))])
    mapped = map_to_lattice(
        replace(crystal, lattice=crystal.lattice @ Rotation.random(rng=random).as_matrix())
    )
    assert mapped.spacing == pytest.approx(SPACE.orderings[index].spacing)
    np.testing.assert_allclose(
        compute_fingerprint(mapped), compute_fingerprint(SPACE.orderings[index]), atol=1e-9
    )


def test_distorted_structures_are_off_the_lattices():
    crystal = SPACE.crystal(25)
    assert map_to_lattice(add_noise(crystal, 0.005)) is None
    assert map_to_lattice(replace(crystal, lattice=crystal.lattice * [1, 1, 1.02])) is None
    assert map_to_lattice(Crystal(2.5 * np.eye(3), np.array([29]), np.zeros((1, 3)))) is None


def test_contractions_equal_those_of_explicit_tensors():
    random = np.random.default_rng(0)
    vectors, radial = random.normal(size=(9, 3)), random.normal(size=(3, 9))
    compiled = build_basis(12)
    moments = (radial[compiled.radial] * np.prod(vectors ** compiled.powers[:, None], axis=2)).sum(axis=1)
    functions = compiled.compute_functions(moments[None])[0]

    m00, m01, m11 = radial[0].sum(), radial[0] @ vectors, radial[1] @ vectors
    m02 = np.einsum("n,ni,nj", radial[0], vectors, vectors)
    m03 = np.einsum("n,ni,nj,nk", radial[0], vectors, vectors, vectors)
    expected = [1, m00**6, m01 @ m11 * m00, m01 @ m02 @ m01, np.trace(m02 @ m02 @ m02), (m03**2).sum() * m00]
    assert all(np.isclose(functions, value).sum() == 1 for value in expected)
    assert len(build_basis(8).outputs) == 1 + 9  # the constant, and nine that can be listed by hand


def test_moment_tensor_functions_are_invariant_and_their_gradients_exact():
    crystal = add_noise(SPACE.crystal(25))
    rotated = replace(crystal, lattice=crystal.lattice @ -Rotation.random(rng=0).as_matrix())
    random = np.random.default_rng(0)
    parameters = random.normal(
        0, 0.1, moment_tensor.RADIAL_PARAMETER_COUNT + 2 * len(build_basis(moment_tensor.LEVEL).outputs)
    )
    first, second = (
        moment_tensor.AtomGroup(next(Binary(PAIR, [each]).iterate_neighbourhoods(moment_tensor.CUTOFF)))
        for each in (crystal, rotated)
    )
    np.testing.assert_allclose(
        first.compute_functions(parameters), second.compute_functions(parameters), atol=1e-10
    )

    linear = parameters[moment_tensor.RADIAL_PARAMETER_COUNT :]
    step = np.concatenate([random.normal(0, 1e-6, moment_tensor.RADIAL_PARAMETER_COUNT), 0 * linear])
    change = (
        (first.compute_functions(parameters + step) - first.compute_functions(parameters - step)) @ linear / 2
    )
    assert first.compute_gradients(parameters) @ step[
        : moment_tensor.RADIAL_PARAMETER_COUNT
    ] == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize("columns", [5, 30])
def test_leave_one_out_errors_equal_those_of_refitting(columns):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    random = np.random.default_rng(0)
    features, targets, prior_features = (
        random.normal(size=shape) for shape in ((12, columns), 12, (columns, 2))
    )
    regression, prior = (
        Regression(features, targets, prior_features, np.full(12, True)),
        np.array([0.3, -0.5]),
    )
    errors, gradients, _ = regression.compute_loo_errors(prior)
    scaled = features * np.exp(-prior_features @ prior / 2)
    refitted = cross_val_predict(Ridge(fit_intercept=False), scaled, targets, cv=LeaveOneOut())
    np.testing.assert_allclose(errors, targets - refitted)
    moved = regression.compute_loo_errors(prior + np.array([1e-6, 0]))[0]
    np.testing.assert_allclose(gradients[:, 0], (moved - errors) / 1e-6, atol=1e-4)
