"""The message for a GPU that torch cannot use, with the driver's answers replaced."""

import pytest
import torch

from dft.core.devices import check_gpu
from dft.core.errors import InputError


@pytest.fixture
def visible_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    check_gpu.cache_clear()
    yield
    check_gpu.cache_clear()


def test_an_old_driver_is_named(visible_gpu, monkeypatch):
    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update")

    monkeypatch.setattr(torch.cuda, "init", fail)
    with pytest.raises(InputError, match=r"too old \(found version 11040\).*CUDA_VISIBLE_DEVICES"):
        check_gpu()


def test_an_old_gpu_is_named_and_a_new_one_passes(visible_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    with pytest.raises(InputError, match=r"capability is 7\.0, and torch needs 7\.5"):
        check_gpu()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    assert check_gpu() is None
