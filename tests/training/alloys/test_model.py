from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ase.calculators.emt import EMT

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from screening.spaces.alloys import AlloySpace
from training.alloys.dataset import AlloyDataset, read_alloy_table, score
from training.alloys.model import METHODS, AlloyModel

pytest.importorskip("dscribe")


@cache
def create_emt_dataset(alloy):
    """Effective-medium energies: many-body, cheap, and independent of every model here."""
    space = AlloySpace(alloy, ["fcc", "bcc"], 5)
    crystals = [space.crystal(index) for index in range(space.size)]
    energies = [EMT().get_potential_energy(crystal.to_ase()) / len(crystal) for crystal in crystals]
    return AlloyDataset(space.orderings, np.array(energies), "emt")


@cache
def split_two_alloys():
    first, second = create_emt_dataset("AuCu"), create_emt_dataset("AgCu")
    both = AlloyDataset(
        [*first.structures, *second.structures], np.append(first.energies, second.energies), "emt"
    )
    return both.split(90)


@cache
def get_fitted_model(method):
    return split_two_alloys()[0].fit(method)


def displace_atoms(crystal, size):
    return replace(crystal, frac_coords=crystal.frac_coords + size * np.eye(len(crystal), 3))


@pytest.mark.parametrize("method", METHODS)
def test_one_model_fits_two_alloys_on_two_lattices_and_round_trips(method, tmp_path):
    train, test = split_two_alloys()
    rows = score(get_fitted_model(method), train, test)
    assert [(row["alloy"], row["test"]) for row in rows] == [("AgCu", 24), ("AuCu", 24)]
    assert all(row["rmse_share_of_range"] < 0.04 for row in rows), rows

    get_fitted_model(method).save(tmp_path / "model.safetensors")
    loaded = AlloyModel.load(tmp_path / "model.safetensors")
    assert (loaded.metadata, loaded.digest) == (
        get_fitted_model(method).metadata,
        get_fitted_model(method).digest,
    )
    # Doubled cells, as plain crystals, use another code path and must give the same result.
    doubled = [
        Crystal.from_ase(structure.crystal().to_ase().repeat((1, 2, 1))) for structure in test.structures[::8]
    ]
    expected = get_fitted_model(method).predict(test.structures).e_form[::8]
    np.testing.assert_allclose(loaded.predict(doubled).e_form, expected, atol=1e-6)
    assert loaded.predict([]).e_form.shape == (0,)


@pytest.mark.parametrize("method", list(METHODS)[1:])
def test_energies_are_continuous_off_the_lattice(method):
    crystal = split_two_alloys()[1].structures[5].crystal()
    on, off = get_fitted_model(method).predict([crystal, displace_atoms(crystal, 0.002)]).e_form
    assert 0 < abs(on - off) < 0.002


def test_gaussian_process_sigma_is_calibrated():
    _, test = split_two_alloys()
    model = get_fitted_model("soap-gp")
    predicted = model.predict(test.structures)
    errors = predicted.e_form - model.compute_formation_energies(test.structures, test.energies)
    assert 0.4 < np.sqrt(np.mean((errors / predicted.sigma) ** 2)) < 2.5
    assert model.predict([displace_atoms(test.structures[5].crystal(), 0.1)]).sigma > 3 * predicted.sigma[5]
    assert get_fitted_model("mbtr-krr").predict(test.structures).sigma is None


def test_a_parent_model_reduces_the_error_with_few_structures(tmp_path):
    data = create_emt_dataset("AuCu")
    fractions = np.array([np.mean(structure.numbers == 79) for structure in data.structures])
    train, test = AlloyDataset(data.structures, data.energies + 0.1 * fractions * (1 - fractions)).split(30)
    train.fit("mbtr-krr", parent=get_fitted_model("soap-gp")).save(tmp_path / "child")
    (child,), (without_parent,) = (
        score(m, train, test) for m in (AlloyModel.load(tmp_path / "child"), train.fit("mbtr-krr"))
    )
    assert child["mae"] < without_parent["mae"] / 2


def test_small_cells_always_go_into_training():
    train, test = create_emt_dataset("AuCu").split(30, seed=3)
    assert (len(train), len(test)) == (30, 84)
    assert sum(len(structure) <= 2 for structure in train.structures) == 8


def test_unusable_data_is_rejected():
    data = create_emt_dataset("AuCu")
    with pytest.raises(InputError, match=r"too few structures of AuCu: 12 .* needs 20"):
        data.split(20)[0].fit("mtp")
    with pytest.raises(InputError, match="no structure of pure Au"):
        data.take([n for n, structure in enumerate(data.structures) if 29 in structure.numbers]).fit(
            "soap-gp"
        )
    with pytest.raises(InputError, match="off the lattice"):
        AlloyDataset(
            [*data.structures[:-1], displace_atoms(data.structures[-1].crystal(), 0.05)], data.energies
        ).fit("ce")
    with pytest.raises(InputError, match="one finite energy"):
        AlloyDataset(data.structures, data.energies * np.nan).fit("ce")
    with pytest.raises(InputError, match="unknown method 'gap'"):
        data.fit("gap")


def test_unsupported_structures_are_rejected():
    crystal = create_emt_dataset("AuCu").structures[20].crystal()
    invalid_structures = {
        "has no data on AgAu": replace(crystal, numbers=np.where(crystal.numbers == 29, 47, 79)),
        "more than two elements": replace(crystal, numbers=np.array([29, 47, 79, 79])),
        "give its cell in Å": replace(crystal, lattice=crystal.lattice / 4),
        "overlap|apart": replace(crystal, frac_coords=crystal.frac_coords[[0, 0, 2, 3]]),
    }
    for message, structure in invalid_structures.items():
        with pytest.raises(InputError, match=message):
            get_fitted_model("mbtr-krr").predict([structure])
    with pytest.raises(InputError, match="no fit for hcp AuCu"):
        get_fitted_model("ce").predict(AlloySpace("AuCu", ["hcp"], 2).orderings)


def test_a_corrupt_file_is_rejected(tmp_path):
    path = tmp_path / "model"
    get_fitted_model("mbtr-krr").save(path)
    content = path.read_bytes()
    for corrupt in (b"", content[:-9], content[:5000] + b"12345678" + content[5008:]):
        path.write_bytes(corrupt)
        with pytest.raises(InputError, match="not a hullscan alloy model"):
            AlloyModel.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"energy": None}, "row 2: no energy"),
        ({"lattice": [1.0] * 8}, "row 2: lattice needs 9 numbers"),
        ({"numbers": [29, 200]}, "row 2: a site holds no known element"),
        ({"frac_coords": [0, 0, 0, 0.1, 0.3, 0.4]}, "row 2: AuCu is off the lattice"),
        ({"scale": "r2scan"}, "one energy scale, not pbe and r2scan"),
        ({"scale": None}, "one energy scale, not pbe and unknown"),
    ],
)
def test_an_invalid_row_is_reported_with_its_number(change, message, tmp_path):
    row = create_emt_dataset("AuCu").structures[2].crystal().to_row() | {"energy": 0.0, "scale": "pbe"}
    pq.write_table(pa.Table.from_pylist([row, row | change]), tmp_path / "table.parquet")
    with pytest.raises(InputError, match=message):
        read_alloy_table(tmp_path / "table.parquet", lattice_only=True)


def test_real_cupt_is_predicted_to_the_papers_accuracy(shared_data):
    train, test = read_alloy_table(shared_data / "alloys" / "cupt_fcc_enumerated.parquet", vegard=True).split(
        1000
    )
    (row,) = score(train.fit("soap-gp"), train, test)
    assert row["mae"] < 0.0025
    assert row["rmse_share_of_range"] < 0.025
