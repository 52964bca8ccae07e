"""Every use of Ray's private APIs. A new release of Ray may move them, and only this file knows."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.core.generated.gcs_pb2 import ActorTableData
from ray.experimental import internal_kv


def machine_cores() -> int:
    """As Ray counts them, which allows for a container's limit."""
    return ray._private.utils.get_num_cpus()


def swaps_loopback_for_the_lan() -> bool:
    """Decided by an environment variable, at the moment that Ray is imported."""
    return ray._private.ray_constants.ENABLE_RAY_CLUSTER


def machine_gpus() -> int:
    """As Ray counts them, whether or not torch can use them."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    return get_accelerator_manager_for_resource("GPU").get_current_node_num_accelerators()


def is_submitted_job() -> bool:
    return RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ


def has_autoscaler() -> bool:
    """Whether something launches the cluster's nodes. Ray does not tell how many it may."""
    # KubeRay and `ray up` give each node an instance's id. A node started by hand has none.
    if any(node.instance_id for node in _status().cluster_resource_state.node_states):
        return True
    # The older autoscaler has no ids. Where it only watches, it calls each node's type `node_ID`.
    status = json.loads(recall(ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    node_types = status.get("autoscaler_report", {}).get("active_nodes", {})
    return not all(re.fullmatch("node_[0-9a-f]{56}", name) for name in node_types)


def autoscaler_has_given_up_on(bundles: Sequence[Mapping[str, float]]) -> bool:
    """Whether it finds no room for this placement group, now or on any nodes that it may add."""

    def shapes(group: Iterable[Mapping[str, float]]) -> list[list[tuple[str, float]]]:
        return sorted(sorted(bundle.items()) for bundle in group)

    state = _status().autoscaling_state
    return not (state.pending_instances or state.pending_instance_requests) and any(
        shapes(request.resources_bundle for request in gang.requests) == shapes(bundles)
        for gang in state.infeasible_gang_resource_requests
    )


def _status() -> Any:
    reply = internal_kv.internal_kv_get_gcs_client().get_cluster_status()
    return GetClusterStatusReply.FromString(reply)


def resources_of_detached_actors() -> Iterator[Mapping[str, float]]:
    table = ray._private.state.state._connect_and_get_accessor().get_actor_table(None, "ALIVE")
    actors = map(ActorTableData.FromString, table)
    return (actor.required_resources for actor in actors if actor.is_detached)


def recall(key: str) -> bytes | None:
    """From the cluster's own key-value store, which lasts as long as its head."""
    return internal_kv._internal_kv_get(key)


def remember(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value, overwrite=True)


def serve_address() -> tuple[str, int]:
    """Serve keeps the host and port that it was first started on."""
    from ray import serve

    listening = serve.context._get_global_client().http_config
    return listening.host, listening.port


def one_machine_torch_config() -> Any:
    """DDP workers meet through a file. Torch's usual TCP store listens on every interface, and
    asks DNS for the name of each peer."""
    # Imported here, because it loads torch.
    from ray.train.torch import config as ray_torch

    class OneMachineBackend(ray_torch._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(ray_torch._set_torch_distributed_env_vars)
            self.folder = tempfile.TemporaryDirectory()
            on_gpus = worker_group.get_resources_per_worker().get("GPU")
            joins = [
                worker_group.execute_single_async(
                    rank,
                    ray_torch._setup_torch_process_group,
                    backend="nccl" if on_gpus else "gloo",
                    world_rank=rank,
                    world_size=len(worker_group),
                    init_method=Path(self.folder.name, "store").as_uri(),
                )
                for rank in range(len(worker_group))
            ]
            ray.get(joins)

    @dataclass
    class OneMachineConfig(ray_torch.TorchConfig):
        @property
        def backend_cls(self) -> type:
            return OneMachineBackend

    return OneMachineConfig()
