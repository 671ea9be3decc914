"""Data-parallel fitting on several workers, through Ray Train."""

import os
import tempfile
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch  # RayDDPStrategy uses it without importing it
import torch.distributed
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from dft.core.errors import InputError
from training.data.dataset import GraphDataset
from training.model import Model
from training.trainer.fitting import fit_model
from training.trainer.schedule import Schedule


def fit_on_ray(
    start: Model, dataset: GraphDataset, schedule: Schedule, *, workers: int, directory: Path | None = None
) -> Model:
    """Run `fit_model` with each batch split among `workers`, one per GPU if the cluster has any.

    On several machines, `directory` must be on a shared file system.

    Raises:
        InputError: Ray has fewer GPUs or CPUs than `workers`, or `fit_model` raised it.
        RuntimeError: Ray is not running.
    """
    if not ray.is_initialized():
        raise RuntimeError("start Ray first, with screening.engine.cluster.ray_cluster")
    resources = ray.cluster_resources()
    resource = "GPU" if resources.get("GPU") else "CPU"
    if workers > resources.get(resource, 0):  # Ray would wait indefinitely
        raise InputError(
            f"{workers} workers need as many {resource}s, and Ray has {resources.get(resource, 0):.0f}"
        )
    # On a busy machine the workers' imports exceed Ray's 60 s timeout, and Ray restarts them in a loop.
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "600")
    if directory:
        directory = directory.absolute()
        directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as storage:
        model_path = Path(storage) / "model.safetensors"
        job = {"start": start, "dataset": dataset, "schedule": schedule, "directory": directory}
        trainer = DataParallelTrainer(
            _run_training_worker,
            train_loop_config={"job": ray.put(job), "result": model_path, "accelerator": resource.lower()},
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=resource == "GPU"),
            run_config=ray.train.RunConfig(name="hullscan", storage_path=storage),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(failure, InputError):
                    raise InputError(str(failure)) from None
            raise
        return Model.load(model_path)


def _run_training_worker(config: dict[str, Any]) -> None:
    # The rendezvous uses a file, because TorchTrainer's TCP store listens on every interface.
    context = ray.train.get_context()
    if ray.util.get_node_ip_address().startswith("127."):
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    os.environ["LOCAL_RANK"] = str(context.get_local_rank())  # or Lightning starts workers of its own
    torch.distributed.init_process_group(
        "nccl" if config["accelerator"] == "gpu" else "gloo",
        store=torch.distributed.FileStore(
            str(config["result"].with_name("rendezvous")), context.get_world_size()
        ),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )
    model = fit_model(
        **ray.get(config["job"]),
        accelerator=config["accelerator"],
        devices="auto",
        strategy=RayDDPStrategy(),
        plugins=[RayLightningEnvironment()],
    )
    if context.get_world_rank() == 0:
        model.save(config["result"])
