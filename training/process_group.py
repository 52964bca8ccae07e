"""How DDP workers find each other."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import config as ray_torch


@dataclass
class OneMachineConfig(ray_torch.TorchConfig):
    """Workers meet through a file. Torch's usual TCP store listens on every interface, and asks
    DNS for the name of each peer."""

    @property
    def backend_cls(self) -> type:
        return _OneMachineBackend


class _OneMachineBackend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: OneMachineConfig) -> None:
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        self.folder = tempfile.TemporaryDirectory()
        joins = [
            worker_group.execute_single_async(
                rank,
                ray_torch._setup_torch_process_group,
                backend="nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
                world_rank=rank,
                world_size=len(worker_group),
                init_method=Path(self.folder.name, "store").as_uri(),
            )
            for rank in range(len(worker_group))
        ]
        ray.get(joins)
