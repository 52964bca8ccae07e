"""Getting room on the cluster: a job asks for what it needs, and waits until it is there."""

import contextlib
import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster import environment, planning, ray_internals
from cluster.console import say, say_why_on_the_cpu
from cluster.planning import Cluster, Resources, Workers
from cluster.storage import Location
from kallos.errors import Refusal

EMBEDDED_CORES = "KALLOS_EMBEDDED_CORES"
_POLL_SECONDS = 2
_SECONDS_BETWEEN_REMINDERS = 60
# The autoscaler decides every five seconds, and one decision may rest on stale figures.
_SECONDS_TO_BELIEVE_A_LIMIT = 20


def embedded_cores() -> int | None:
    return int(os.environ.get(EMBEDDED_CORES, 0)) or None


def present(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def observe() -> Cluster:
    held = Counter[str]()
    for resources in ray_internals.resources_of_detached_actors():
        held.update(dict(resources))
    return Cluster(
        nodes=[node["Resources"] for node in ray.nodes() if node["Alive"]],
        held=held,
        can_grow=ray_internals.has_autoscaler(),
        wanted_gpus=environment.wanted_gpus(),
        embedded_cores=embedded_cores(),
    )


def is_on_loopback() -> bool:
    """If the head listens on loopback, no other machine can ever join."""
    return ray.get_runtime_context().gcs_address.startswith("127.")


def may_have_several_nodes() -> bool:
    return sum(node["Alive"] for node in ray.nodes()) > 1 or ray_internals.has_autoscaler()


def require_shared(location: Location, what: str) -> None:
    if location.is_local and may_have_several_nodes():
        raise Refusal(
            f"The cluster has or can grow to several nodes, and {what} ({location}) is a folder "
            "on one of them. Use an s3:// address."
        )


def default_workers(batch_size: int) -> int:
    return planning.default_workers(observe(), batch_size)


def plan_workers(count: int, purpose: str) -> Workers:
    """Returns once there is room for them."""
    purpose = f"{purpose} with {count} worker(s)"
    cluster = _obtain(purpose, lambda cluster: planning.least_request(cluster, count))
    return planning.workers(cluster, count)


def plan_inference(purpose: str) -> Workers:
    """Returns once there is room for one model actor. Ray Data asks for the others."""
    cluster = _obtain(purpose, lambda cluster: planning.least_request(cluster, 1))
    return planning.workers(cluster, planning.model_actors(cluster))


def plan_sweep(
    trials: int, workers: int, in_trial: bool, trials_per_gpu: int
) -> tuple[int, Workers]:
    """How many trials run at once, and each one's workers. Returns once there is room."""
    cluster = _obtain(
        f"The sweep with {workers} worker(s) a trial",
        lambda cluster: planning.sweep_request(cluster, trials, workers, trials_per_gpu),
    )
    return planning.sweep(cluster, trials, workers, in_trial, trials_per_gpu)


def decoding_cpus(workers: Workers) -> int | None:
    """Each worker's share of the CPUs that the workers leave. Tasks beyond it would wait, and an
    autoscaler would add nodes for them, with GPUs that nobody asked for."""
    if embedded_cores():
        return None
    return max(1, observe().for_jobs("CPU") // workers.count - workers.cpus)


def cpus_for_a_sweep(workers: int) -> int:
    """What the embedded Ray must declare."""
    return planning.MOST_LOCAL_CPU_TRIALS * (workers + 1) + 1


def wait_for(purpose: str, request: Sequence[Resources]) -> None:
    """For work that sizes itself. The room is not kept, but the nodes stay while they are used."""
    planning.check_room(observe(), purpose, request)
    if request and not embedded_cores():
        with _reserved(purpose, request):
            pass


def _obtain(purpose: str, request_on: Callable[[Cluster], list[Resources]]) -> Cluster:
    """The cluster, once it has room. The nodes that come may change what the job asks for."""
    cluster, granted = observe(), None
    while (request := request_on(cluster)) != granted:
        planning.check_room(cluster, purpose, request)
        if cluster.embedded_cores:
            break
        with _reserved(purpose, request) as group:
            if cluster.uses_gpus and (reason := _ask_why_no_gpu(group)):
                say_why_on_the_cpu(reason)
                environment.set_wanted_gpus(0)
                return dataclasses.replace(observe(), wanted_gpus=0)
        cluster, granted = observe(), request
    return cluster


@contextlib.contextmanager
def _reserved(purpose: str, request: Sequence[Resources]) -> Iterator[PlacementGroup]:
    """A pending placement group is a demand that the autoscaler sees, and it ends with the job."""
    amounts = {name: planning.amount(request, name) for name in ("GPU", "CPU")}
    needs = " and ".join(f"{amount} {name}(s)" for name, amount in amounts.items() if amount)
    lacks_nodes = any(amount > present(name) for name, amount in amounts.items())
    group = ray.util.placement_group([dict(bundle) for bundle in request])
    try:
        started = last_hope = reminded = time.monotonic()
        if lacks_nodes or not group.wait(_POLL_SECONDS):
            say(f"{purpose} is waiting for {needs}")
        while not group.wait(_POLL_SECONDS):
            if (now := time.monotonic()) - reminded > _SECONDS_BETWEEN_REMINDERS:
                say(f"{purpose} has waited {now - started:.0f} s for {needs}")
                reminded = now
            if not ray_internals.autoscaler_has_given_up_on(request) or _is_busy():
                last_hope = now
            elif now - last_hope > _SECONDS_TO_BELIEVE_A_LIMIT:
                raise Refusal(
                    f"{purpose} needs {needs}, and the cluster cannot grow to that: its "
                    "autoscaler has no node type for it, or may add too few nodes."
                )
        yield group
    finally:
        ray.util.remove_placement_group(group)


def _is_busy() -> bool:
    """Whether another job holds something, which it will give back."""
    cluster, free = observe(), ray.available_resources()
    return any(free.get(name, 0) < cluster.for_jobs(name) for name in ("CPU", "GPU"))


def _ask_why_no_gpu(group: PlacementGroup) -> str | None:
    """Ray counts a GPU whether or not torch can use it, so torch is asked on the first."""
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=0)
    task = ray.remote(num_gpus=1, max_calls=1, scheduling_strategy=strategy)(_why_no_gpu)
    return ray.get(task.remote())


def _why_no_gpu() -> str | None:
    from kallos.compute.devices import why_no_gpu

    return why_no_gpu()
