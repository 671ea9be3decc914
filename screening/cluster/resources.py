"""The CPUs and GPUs allocated to this process."""

import os
from pathlib import Path

import psutil

from dft.core.devices import check_gpu


def count_allocated_cpus() -> int:
    """The least of what CPU affinity, a container's quota and a SLURM allocation allow."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    limits = [affinity or 1]
    if slurm := os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(slurm))
    quota = Path("/sys/fs/cgroup/cpu.max")
    if quota.exists() and (fields := quota.read_text().split())[0] != "max":
        limits.append(int(fields[0]) // int(fields[1]))
    return max(1, min(limits))


def count_allocated_gpus() -> int:
    """The devices that torch may use, which under SLURM are the allocation's.

    Raises:
        InputError: A GPU is visible but unusable.
    """
    import torch

    check_gpu()
    return torch.cuda.device_count()
