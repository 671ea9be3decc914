import numpy as np
import pytest
from ase.build import bulk

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from training.data.dataset import GraphDataset, hash_compositions_to_unit, split_dataset
from training.data.variants import compute_variant_penalties
from training.graphs import build_graphs
from training.trainer.evaluation import score_polymorph_order
from training.trainer.schedule import Schedule


@pytest.fixture(scope="module")
def dataset(synthetic_data):
    return GraphDataset.of(build_graphs(synthetic_data[0]), {"position": range(len(synthetic_data[0]))})


def get_compositions(subset, crystals):
    return {tuple(sorted(crystals[int(i)].numbers)) for i in subset.get_labels("position")}


def test_split_keeps_polymorphs_together_by_default(dataset, synthetic_data):
    parts = split_dataset(dataset, 0.2, 0.2)
    assert sorted(GraphDataset.join(parts).get_labels("position")) == list(range(300))
    training, validation, test = (get_compositions(part, synthetic_data[0]) for part in parts)
    assert validation and test and not (training & test or training & validation or test & validation)
    parts = split_dataset(dataset, 0.2, 0.2, by_composition=False)
    assert [*map(len, parts)] == [180, 60, 60]
    assert get_compositions(parts[0], synthetic_data[0]) & get_compositions(parts[2], synthetic_data[0])


def test_a_held_out_element_is_only_in_the_test_set(dataset, synthetic_data):
    training, validation, test = split_dataset(dataset, hold_out="V")
    assert "V" not in training.elements | validation.elements
    assert len(test) == sum(23 in crystal.numbers for crystal in synthetic_data[0])
    with pytest.raises(InputError, match="Pt cannot be held out"):
        split_dataset(dataset, hold_out="Pt")


def test_composition_hash_is_independent_of_the_cell():
    cells = [
        bulk("ZnO", "wurtzite", a=3.2),
        bulk("OZn", "rocksalt", a=4.3) * (3, 1, 1),
        bulk("ZnS", "rocksalt", a=5),
    ]
    wurtzite, rocksalt, other = hash_compositions_to_unit(build_graphs([*map(Crystal.from_ase, cells)]))
    assert wurtzite == rocksalt != other


def test_polymorph_order_counts_every_pair():
    groups, true = np.array([1, 2, 1, 1, 2, 3]), np.array([0.0, 0, 1, 2, 1, 5])
    # Of the first composition's three pairs one is swapped, and the second's pair is tied.
    assert score_polymorph_order(groups, true, np.array([0.0, 7, 2, 1, 7, 0])) == 2.5 / 4
    assert score_polymorph_order(np.arange(6), true, true) is None


def test_the_cyclical_rate_rises_and_falls_three_times():
    factors = [Schedule(course="cyclical").get_lr_factor(step / 12) for step in range(12)]
    assert factors == pytest.approx([0.1, 0.55, 1, 0.55] * 3)


def test_the_variant_nearest_to_the_relaxed_shape_is_labelled_lowest():
    penalties = compute_variant_penalties([0.7, 0.97, 1.02, 1.6], [0.85, 0.9, 1.1, 1.15])
    assert penalties.argmin(axis=1).tolist() == [0, 1, 2, 3]
    assert not penalties.min(axis=1).any()


@pytest.mark.parametrize("labels", [[1.0], [np.inf] * 300])
def test_labels_of_wrong_length_or_infinite_are_rejected(dataset, labels):
    with pytest.raises(InputError, match="each of 300 structures"):
        GraphDataset.of(dataset.graphs, {"e_form": labels})
