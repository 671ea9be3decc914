import numpy as np
import pytest
import torch
from scipy.stats import laplace

from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS
from dft.core.errors import InputError
from training.data.dataset import GraphDataset, split_dataset
from training.fine_tuning import fine_tune
from training.graphs import build_graphs
from training.trainer.evaluation import evaluate_model
from training.trainer.fitting import calibrate_sigma, create_model, fit_model, flatten_sigma
from training.trainer.learner import compute_robust_loss
from training.trainer.muon import Muon
from training.trainer.schedule import Schedule


@pytest.fixture(scope="module")
def dataset(synthetic_data):
    return GraphDataset.of(build_graphs(synthetic_data[0]), {"e_form": synthetic_data[1]})


@pytest.fixture(scope="module")
def initial_model(dataset, random_model):
    return create_model(random_model().metadata.architecture, dataset, "toy")


def test_the_loss_is_the_laplace_likelihood_and_skips_missing_labels():
    mean, sigma, values = torch.tensor([[0.0, 1, 2], [0.5, 2, 1], [0.3, -1, np.nan]])
    expected = -laplace.logpdf(values[:2], mean[:2], sigma[:2] / 2**0.5).mean() - np.log(2**0.5)
    assert float(compute_robust_loss(mean, sigma.log(), values)) == pytest.approx(expected, abs=1e-6)


def test_muon_updates_equal_torch_muon():
    torch.manual_seed(0)
    actual, expected = ([torch.zeros(shape) for shape in ((8, 24), (24, 8), (16, 16))] for _ in range(2))
    optimizers = (
        Muon(actual, lr=0.1, weight_decay=0.5, half=False),
        torch.optim.Muon(expected, lr=0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for matrix, torch_matrix in zip(actual, expected, strict=True):
            matrix.grad = torch_matrix.grad = torch.randn_like(matrix)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=0)  # torch's works in bfloat16


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 0.03, "epochs": 25},
        {"learning_rate": 0.02, "epochs": 10, "optimizer": "adamw", "course": "cyclical", "half": False},
    ],
)
def test_fitting_reduces_the_error_and_calibration_gives_90_percent_coverage(
    initial_model, dataset, settings
):
    training, _, test = split_dataset(dataset, 0, 0.3)
    before = initial_model.digest
    model = calibrate_sigma(fit_model(initial_model, training, Schedule(batch_size=32, **settings)), test)
    (scores,) = evaluate_model(model, test)
    assert scores["mae"] < 0.4 * evaluate_model(initial_model, test)[0]["mae"]
    assert scores["coverage_90"] == pytest.approx(0.9, abs=0.02)
    assert model.elements == ("Li", "O", "F", "Mg", "K", "Ti", "V", "Sr")
    assert initial_model.digest == before


def test_flattening_scales_the_spread_of_log_sigma_and_keeps_the_mean(initial_model, dataset):
    model = fit_model(initial_model, dataset, Schedule(epochs=1, batch_size=100))
    before, after = (each.predict_graphs(dataset.graphs) for each in (model, flatten_sigma(model, 0.25)))
    (target,) = model.targets
    assert after.mean[target] == pytest.approx(before.mean[target])
    assert np.log(after.sigma[target]).std() / np.log(before.sigma[target]).std() == pytest.approx(
        0.25, rel=0.01
    )


def test_an_interrupted_run_resumes_to_the_same_weights(initial_model, dataset, tmp_path):
    schedule, epochs = Schedule(epochs=4, batch_size=100), []

    def crash_once(epoch, _):
        epochs.append(epoch)
        if epochs == [1, 2, 3]:
            raise OSError("power cut")

    with pytest.raises(OSError, match="power cut"):
        fit_model(initial_model, dataset, schedule, directory=tmp_path, on_epoch=crash_once)
    resumed = fit_model(initial_model, dataset, schedule, directory=tmp_path, on_epoch=crash_once)
    assert epochs == [1, 2, 3, 3, 4]
    assert resumed.digest == fit_model(initial_model, dataset, schedule).digest
    assert resumed.digest == fit_model(initial_model, dataset, schedule, directory=tmp_path).digest
    assert (
        resumed.digest
        != fit_model(initial_model, dataset[np.arange(200)], schedule, directory=tmp_path).digest
    )


def test_divergence_raises(initial_model, dataset):
    with pytest.raises(InputError, match="diverged"):
        fit_model(
            initial_model, dataset, Schedule(epochs=2, batch_size=50, optimizer="adamw", learning_rate=1e6)
        )


def test_slurm_tasks_are_not_treated_as_workers(initial_model, dataset, monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "2", "JOB_NAME": "job", "LOCALID": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert fit_model(initial_model, dataset, Schedule(epochs=1)).digest != initial_model.digest


def test_fine_tuning_fits_new_labels_without_shifting_other_predictions(shipped, perovskite):
    random = np.random.default_rng(0)
    others = [NUMBERS[symbol] for symbol in PEROVSKITE_ELEMENTS if symbol != "Ba"]
    barium = [perovskite([56, *random.choice(others, 3)], 1.1) for _ in range(100)]
    unrelated = [perovskite(random.choice(others, 4), 1.1) for _ in range(100)]
    labels = shipped.predict(barium).mean["e_form"] + 0.2
    tuned = fine_tune(shipped, barium[:60], {"e_form": labels[:60]}, prototype="mine")
    assert np.abs(tuned.predict(barium[60:]).mean["e_form"] - labels[60:]).mean() < 0.13  # from 0.2
    assert (
        abs((tuned.predict(unrelated).mean["e_form"] - shipped.predict(unrelated).mean["e_form"]).mean())
        < 0.05
    )
    assert (tuned.targets, tuned.prototypes) == (shipped.targets, (*shipped.prototypes, "mine"))


def test_fine_tuning_accepts_pymatgen_and_ase_structures(shipped, synthetic_data):
    crystals, labels = synthetic_data[0][:2], {"e_form": synthetic_data[1][:2]}
    converted = [crystals[0].to_pymatgen(), crystals[1].to_ase()]
    actual, expected = (fine_tune(shipped, each, labels, epochs=1) for each in (converted, crystals))
    assert actual.digest == expected.digest


def test_fine_tuning_on_another_scale_drops_the_old_scales_outputs(shipped, synthetic_data):
    crystals = synthetic_data[0][:40]
    labels = shipped.predict(crystals).mean["e_form"] + 3
    tuned = fine_tune(shipped, crystals, {"e_form": labels}, scale="rpbe")
    assert (tuned.scale, tuned.targets) == ("rpbe", ("e_form",))
    assert np.abs(tuned.predict(crystals).mean["e_form"] - labels).mean() < 0.1
