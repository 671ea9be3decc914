import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk, make_supercell
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.transform import Rotation

from benchmarks import reference_cgat
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS
from dft.core.errors import InputError
from training.graphs import build_graphs, build_site_graph
from training.graphs.batch import Batch
from training.model import Model
from training.networks.architecture import PRESETS
from training.networks.elemnet import get_table_position
from training.networks.regressor import Regressor
from training.trainer.learner import compute_robust_loss

RATIOS = (0.85, 0.9, 1.1, 1.15)
ELEMENTS = [NUMBERS[symbol] for symbol in PEROVSKITE_ELEMENTS]
ARCHITECTURE_OPTIONS = [
    {},
    {"attention": "scalar", "heads": 2, "edge_update": "shell"},
    {"node_update": "hyper", "edge_update": "attention", "heads": 3, "roost_steps": 3},
    {"attention": "scalar", "edge_update": "attention", "layer_norm": False, "composition_readout": False},
]
CRYSTALS = [
    Crystal.from_ase(bulk("CsCl", "cesiumchloride", a=4.12)),
    Crystal.from_ase(bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.382)),
    Crystal.from_ase(bulk("Cu", cubic=True)),
    Crystal(
        np.array([[4.1, 0.3, 0], [-0.6, 4.4, 0.2], [0.5, 0.9, 5.0]]),
        np.array([38, 22, 8, 8]),
        np.array([[0, 0, 0], [0.52, 0.47, 0.55], [0.45, 0.05, 0.5], [0.03, 0.55, 0.42]]),
    ),
]


def stack_means(prediction):
    return np.stack(list(prediction.mean.values()), axis=-1)


@pytest.mark.parametrize("options", ARCHITECTURE_OPTIONS)
def test_the_network_equals_the_papers_equations_on_the_full_graph(random_model, perovskite, options):
    model, crystals = random_model(**options), [*CRYSTALS, perovskite([19, 12, 9, 1], 0.9)]
    expected = reference_cgat.predict_crystals(model, crystals)
    assert np.ptp(expected, axis=0).min() > 0.01
    np.testing.assert_allclose(stack_means(model.predict(crystals)), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("options", [None, *ARCHITECTURE_OPTIONS, {"network": "roost"}])
@pytest.mark.parametrize("count", [1, 10_000, 10**9], ids=["plain", "pair table", "fused"])
def test_the_tuned_path_equals_the_any_structure_path(shipped, random_model, perovskite, options, count):
    model = shipped if options is None else random_model(**options)
    numbers = np.random.default_rng(0).choice(ELEMENTS[::5], (12, 4))
    numbers[:3] = [[38, 22, 8, 8], [8, 8, 8, 8], [26, 26, 7, 26]]  # sites may repeat an element
    numbers = np.stack([numbers, numbers[:, [1, 3, 2, 0]]], axis=1).reshape(-1, 4)
    graphs = [build_site_graph(perovskite(range(4), ratio)) for ratio in RATIOS]
    predictor = model.create_predictor(graphs, numbers, expected=count)
    mean, sigma = predictor(torch.as_tensor(numbers), rows=11, group_size=2)
    expected = model.predict([perovskite(row, ratio) for row in numbers for ratio in RATIOS])
    np.testing.assert_allclose(mean.flatten(0, 1), stack_means(expected), atol=1e-5, rtol=0)
    np.testing.assert_allclose(sigma[..., 0].flatten(), expected.sigma["e_form"], rtol=1e-4)


@pytest.mark.parametrize("options", [None, {"node_update": "hyper"}])
def test_half_precision_is_near_full_precision(shipped, random_model, perovskite, options):
    model = random_model(**options) if options else shipped
    numbers = np.random.default_rng(0).choice(ELEMENTS, (600, 4))
    graphs = [build_site_graph(perovskite(range(4), 0.9))]
    full, half = (
        stack_means(model.predict_decorations(graphs, numbers, half=half)) for half in (False, True)
    )
    assert 0 < np.abs(full - half).mean() < min(0.01, 0.05 * full.std(axis=0).min())


@given(
    index=st.integers(0, len(CRYSTALS) + len(RATIOS) - 1),
    seed=st.integers(0, 2**32 - 1),
    scale_factor=st.floats(0.2, 5),
    repeats=st.tuples(*[st.integers(1, 2)] * 3),
    shears=st.tuples(*[st.integers(-7, 7)] * 3),
)
def test_predictions_ignore_site_order_rotation_volume_and_supercell(
    shipped, perovskite, index, seed, scale_factor, repeats, shears
):
    crystal = [*CRYSTALS, *(perovskite([57, 40, 8, 7], ratio) for ratio in RATIOS)][index]
    random = np.random.default_rng(seed)
    matrix = np.diag(repeats)
    matrix[np.triu_indices(3, 1)] = shears
    other = Crystal.from_ase(make_supercell(crystal.to_ase(), matrix))
    order = random.permutation(len(other))
    lattice = (
        other.lattice @ Rotation.random(random_state=seed).as_matrix() * scale_factor * random.choice([-1, 1])
    )
    other = Crystal(lattice, other.numbers[order], other.frac_coords[order] + random.uniform(-2, 2, 3))
    first, second = stack_means(shipped.predict([crystal, other]))
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_predict_accepts_pymatgen_and_ase_structures(shipped):
    crystal = CRYSTALS[3]
    structures = [crystal, crystal.to_pymatgen(), crystal.to_ase()]
    expected, *actual = stack_means(shipped.predict(structures))
    np.testing.assert_allclose(actual, [expected, expected], atol=1e-5)
    for structure in structures:
        with pytest.raises(InputError, match="sequence of structures"):
            shipped.predict(structure)
    with pytest.raises(InputError, match="periodic in three directions"):
        shipped.predict(["SrTiO3"])


def test_rounded_coordinates_give_the_same_prediction(shipped):
    rounded = replace(CRYSTALS[1], frac_coords=CRYSTALS[1].frac_coords.round(3))
    np.testing.assert_allclose(*stack_means(shipped.predict([CRYSTALS[1], rounded])), atol=1e-5)


@pytest.mark.parametrize("options", ARCHITECTURE_OPTIONS)
@pytest.mark.parametrize("fused", [False, True])
def test_merged_graphs_give_the_same_loss_and_gradients(random_model, perovskite, options, fused):
    regressor, crystals = random_model(**options).regressor, [*CRYSTALS, perovskite([19, 12, 9, 1], 1.1)]
    results = []
    for merged in (True, False):
        batch = Batch.from_graphs(build_graphs(crystals, merged=merged), pad=merged, fused=merged and fused)
        loss = compute_robust_loss(*regressor(batch), torch.linspace(-2, 2, 10).view(5, 2))
        results.append([loss, *torch.autograd.grad(loss, list(regressor.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_sparse_product_passes_gradcheck():
    links = Batch.from_graphs(build_graphs(CRYSTALS[:1])).links
    for sums in (links.endpoint_sums, links.node_sums):
        assert torch.autograd.gradcheck(sums.__matmul__, torch.randn(sums.width, 2).double().requires_grad_())


def test_the_paper_preset_has_the_papers_size():
    with torch.device("meta"):
        assert 105e6 < sum(weights.numel() for weights in Regressor(PRESETS["paper"], 1).parameters()) < 125e6


def test_the_layers_keep_the_names_that_checkpoints_of_format_1_use(random_model):
    names = random_model(node_update="hyper", edge_update="shell").regressor.state_dict().keys()
    ends = ("node_update.layers.3.trunk.6.bias", "edge_update.0.weight", "edge_update.2.weight")
    assert {f"network.steps.0.{end}" for end in ends} <= names


def test_elemnet_depends_on_sites_and_roost_does_not(random_model, perovskite):
    swapped = [perovskite([38, 22, 8, 7]), perovskite([22, 38, 8, 7])]
    assert np.ptp(random_model(network="roost").predict(swapped).mean["e_form"]) < 1e-6
    assert np.ptp(random_model(network="elemnet").predict(swapped).mean["e_form"]) > 1e-4
    assert len({get_table_position(number) for number in ELEMENTS}) == 64
    assert [get_table_position(NUMBERS[symbol]) for symbol in ("H", "B", "La", "Hf")] == [
        (0, 0),
        (1, 12),
        (5, 2),
        (5, 3),
    ]
    with pytest.raises(InputError, match="5 atoms"):
        random_model(network="elemnet").predict(CRYSTALS)


def test_unseen_elements_and_other_scales_are_rejected(shipped, perovskite):
    assert set(shipped.elements) >= set(PEROVSKITE_ELEMENTS)
    with pytest.raises(InputError, match="never trained on Po"):
        shipped.predict([perovskite([84, 22, 8, 8])])
    with pytest.raises(InputError, match="never trained on Fr"):
        shipped.predict_decorations([build_site_graph(perovskite(range(4)))], np.array([[87, 22, 8, 7]]))
    with pytest.raises(InputError, match="mp2020 scale, not on rpbe"):
        shipped.check_scale("rpbe")


def test_empty_input_gives_empty_arrays(shipped, perovskite):
    assert shipped.predict([]).mean["e_form"].shape == (0,)
    assert shipped.predict_decorations([build_site_graph(perovskite(range(4)))], np.zeros((0, 4), int)).mean[
        "e_form"
    ].shape == (0, 1)


def test_checkpoint_round_trip_preserves_weights_and_metadata(random_model, shipped, tmp_path):
    model = random_model(**ARCHITECTURE_OPTIONS[2])
    model.save(tmp_path / "model.safetensors")
    loaded = Model.load(tmp_path / "model.safetensors")
    assert (loaded.metadata, loaded.digest) == (model.metadata, model.digest)
    assert loaded.digest != shipped.digest
    np.testing.assert_array_equal(stack_means(loaded.predict(CRYSTALS)), stack_means(model.predict(CRYSTALS)))


@pytest.mark.parametrize("fault", ["missing", "truncated", "foreign", "newer", "oversized", "nan"])
def test_an_invalid_checkpoint_is_rejected_with_its_path(shipped, tmp_path, fault):
    path, metadata = tmp_path / "bad.safetensors", shipped.metadata.model_dump()
    metadata["format"] += fault == "newer"
    metadata["architecture"]["node_size"] *= 10**4 if fault == "oversized" else 1
    weights = shipped.regressor.state_dict() | (
        {"centre": torch.full((2,), np.nan)} if fault == "nan" else {}
    )
    if fault != "missing":
        save_file(weights, path, None if fault == "foreign" else {"hullscan": json.dumps(metadata)})
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"bad\.safetensors"):
        Model.load(path)


def test_a_small_prediction_imports_no_heavy_library():
    script = """
import sys, numpy as np
from dft.core.crystal import Crystal
from training.model import Model
Model.load().predict([Crystal(3 * np.eye(3), np.array([26]), np.zeros((1, 3)))])
heavy = {"numba", "lightning", "torch_geometric", "pymatgen", "ray", "pymongo", "scipy", "torch._dynamo"}
print(*heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
