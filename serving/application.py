"""One Ray Serve application: ingresses, and an autoscaling deployment for each model."""

import asyncio
import logging
import time
import uuid
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from cluster import capacity, environment, planning, tracking
from cluster.storage import Location
from kallos.errors import Refusal
from serving.access import digest_of
from serving.api import DECODING_THREADS, Api
from serving.autoscaling import replicas_for_the_load
from serving.listener import Address, Listener
from serving.models import ServedModel
from serving.options import ServeOptions
from serving.release import Slot
from serving.replica import ModelReplica

# KubeRay never submits a config again, so a builder that fails leaves a RayService stuck.
_SECONDS_TO_WAIT_FOR_MLFLOW = 600
_SECONDS_BETWEEN_TRIES = 3
# Each takes a few hundred megabytes, even when idle.
_MOST_LOCAL_INGRESSES = 4
# Decoding and models have threads of their own, so Serve need not pass each call between loops.
_ONE_EVENT_LOOP = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}


@serve.ingress()
class Ingress:
    listener: Listener | None = None

    async def __init__(  # type: ignore[misc]
        self,
        deployments: list[tuple[Slot, DeploymentHandle]],
        options: ServeOptions,
        key_digest: bytes | None,
        address: Address | None,
    ) -> None:
        models = {slot.name: ServedModel(slot, replicas) for slot, replicas in deployments}
        await asyncio.gather(*(model.start() for model in models.values()))
        self.api = Api(models, key_digest, options.max_requests).build()
        self.followers = [
            asyncio.create_task(model.follow_alias(options.poll_seconds))
            for model in models.values()
            if model.slot.follows_alias
        ]
        if address:
            self.listener = Listener(self.api, address)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self.api

    async def __del__(self) -> None:
        """Serve awaits this before it stops a replica."""
        if self.listener:
            await self.listener.close()


def build(arguments: dict[str, Any]) -> serve.Application:
    """The application builder, for `serve deploy` and RayService. It takes ServeOptions' keys.

    It checks no capacity, because it may run before any worker has come.
    """
    return bind(ServeOptions.model_validate(arguments))


def bind(options: ServeOptions, address: Address | None = None) -> serve.Application:
    """With an address, the ingresses listen there themselves, and not behind Serve's proxy."""
    slots = resolve_slots(options)
    runtime_env = {"env_vars": environment.for_workers() | _ONE_EVENT_LOOP}
    each = replica_resources(options, cluster := capacity.observe())
    replica = {"num_cpus": each["CPU"], "num_gpus": each["GPU"]}
    threads = capacity.embedded_cores() or max(1, int(each["CPU"]))
    scaling = {
        "upscale_delay_s": options.upscale_seconds,
        "downscale_delay_s": options.downscale_seconds,
        "look_back_period_s": max(2, options.upscale_seconds),
        "metrics_interval_s": 1,
    }
    quiet = {"enable_access_log": False}
    deployments = [
        (
            slot,
            serve.deployment(
                ModelReplica,
                name=f"model-{slot.name}",
                ray_actor_options=replica | {"runtime_env": runtime_env},
                # One batch computes while the next gathers, and long calls never keep those out.
                max_ongoing_requests=2 * options.batch_size + options.max_requests,
                autoscaling_config=scaling
                | {
                    "min_replicas": options.min_replicas,
                    "max_replicas": options.max_replicas,
                    "target_ongoing_requests": options.batch_size,
                    "policy": {"policy_function": replicas_for_the_load},
                },
                logging_config=quiet,
            ).bind(slot, options, threads, has_gpu_share=each["GPU"] > 0),
        )
        for slot in slots
    ]
    fewest, most = ingress_range(options, cluster, listens=address is not None)
    key = environment.api_key()
    return serve.deployment(
        Ingress,
        name="ingress",
        ray_actor_options={"num_cpus": 0, "runtime_env": runtime_env},
        # The API sheds load itself, with a JSON body, so Serve must pass every request on.
        max_ongoing_requests=100 * options.max_requests,
        autoscaling_config=scaling
        | {"min_replicas": fewest, "max_replicas": most, "target_ongoing_requests": 24},
        logging_config=quiet,
    ).bind(deployments, options, digest_of(key) if key else None, address)


def ingress_range(
    options: ServeOptions, cluster: planning.Cluster, listens: bool
) -> tuple[int, int]:
    """The fewest and the most. Together they can decode on every core, as a GPU needs them to."""
    for_cores = max(1, (cluster.embedded_cores or cluster.total("CPU")) // DECODING_THREADS)
    if not listens:
        return 1, options.ingresses or max(for_cores, options.max_replicas)
    # Serve sees no request that skips its proxy, so it could not scale these.
    count = options.ingresses or min(for_cores, _MOST_LOCAL_INGRESSES)
    return count, count


def resolve_slots(options: ServeOptions) -> list[Slot]:
    deployment = uuid.uuid4().hex
    slots = [_slot_of(reference, deployment) for reference in options.models]
    names = [slot.name for slot in slots]
    for slot in slots:
        if names.count(slot.name) > 1:
            raise Refusal(f"Two of the models are named {slot.name}, and a name is an address.")
        if isinstance(slot.first_source, Path):
            capacity.require_shared(Location.of(slot.first_source), "the bundle")
    return slots


def replica_resources(options: ServeOptions, cluster: planning.Cluster) -> planning.Resources:
    fewest, most = (len(options.models) * n for n in (options.min_replicas, options.max_replicas))
    return planning.replica(cluster, fewest, most, options.gpu_share)


def _slot_of(reference: str, deployment: str) -> Slot:
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_MLFLOW
    while True:
        try:
            return Slot.of(reference, deployment)
        except tracking.Unreachable as outage:
            if time.monotonic() > deadline:
                raise
            logging.getLogger("ray.serve").warning("%s Trying again.", outage)
            time.sleep(_SECONDS_BETWEEN_TRIES)
