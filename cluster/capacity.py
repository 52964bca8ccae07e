"""What the cluster can hold. Ray waits for ever for what it cannot, so ask first."""

import math
import os
from dataclasses import dataclass

import ray

from cluster import ray_internals
from cluster.storage import Location
from kallos.errors import Refusal

# Set on the embedded Ray, whose declared CPUs may outnumber the machine's cores.
EMBEDDED_CORES = "KALLOS_EMBEDDED_CORES"
_MOST_CPUS_A_WORKER = 8
# With more trials at once, Optuna and ASHA would have few results to go by.
_MOST_TRIALS_AT_ONCE = 16
# Each trial takes a few gigabytes of the one machine's memory.
_MOST_LOCAL_CPU_TRIALS = 2


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: int
    threads: int


def embedded_cores() -> int | None:
    return int(os.environ.get(EMBEDDED_CORES, 0)) or None


def present(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def most(resource: str) -> int:
    """How much the cluster has, or could have once its autoscaler has added every node."""
    return max(present(resource), int(ray_internals.autoscaler_ceiling().get(resource, 0)))


def held(resource: str) -> int:
    """How much services such as Serve's replicas hold. Unlike a job's, it is never given back."""
    services = ray_internals.resources_of_detached_actors()
    return math.ceil(sum(resources.get(resource, 0) for resources in services))


def idle_gpus() -> int:
    return present("GPU") - held("GPU")


def is_on_loopback() -> bool:
    """If the head listens on loopback, no other machine can ever join."""
    return ray.get_runtime_context().gcs_address.startswith("127.")


def has_several_nodes() -> bool:
    return sum(node["Alive"] for node in ray.nodes()) > 1 or most("CPU") > present("CPU")


def require_shared(location: Location, what: str) -> None:
    if location.is_local and has_several_nodes():
        raise Refusal(
            f"The cluster has several nodes, and {what} ({location}) is a folder on one of them. "
            "Use an s3:// address."
        )


def require(purpose: str, cpus: int, gpus: int = 0, beside_services: bool = True) -> None:
    for resource, needed in (("CPU", cpus), ("GPU", gpus)):
        taken = held(resource) if beside_services else 0
        if needed > most(resource) - taken:
            raise Refusal(
                f"{purpose} needs {needed} {resource}s, and the cluster has {most(resource)}"
                + (f", of which services hold {taken}." if taken else ".")
            )


def plan_workers(count: int, purpose: str, copies: int = 1, reserved: int = 0) -> Workers:
    """`count` workers, on GPUs if there are any, for each of `copies` jobs that run side by side.

    One CPU stays free for Ray Data, and `reserved` more for whatever else the jobs need.
    """
    gpus = int(most("GPU") > 0)
    total = count * copies
    require(f"{purpose} with {total} worker(s)", cpus=total + reserved + 1, gpus=total * gpus)
    if cores := embedded_cores():
        return Workers(count, cpus=1, gpus=gpus, threads=max(1, cores // total))
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    others = reserved + held("CPU")
    # With a GPU to feed, the CPUs are better spent on decoding.
    cpus = 1 if gpus else min(_MOST_CPUS_A_WORKER, (sum(sizes) - others - 1) // total)
    # At worst, each of the others' CPUs breaks up the room for a worker on another node.
    while cpus > 1 and len(sizes) > 1 and sum(size // cpus for size in sizes) < total + others:
        cpus -= 1
    return Workers(count, cpus=max(1, cpus), gpus=gpus, threads=max(1, cpus))


def default_workers(batch_size: int) -> int:
    """The most idle GPUs that share a batch evenly, and at least one worker."""
    return max(count for count in range(1, max(1, idle_gpus()) + 1) if batch_size % count == 0)


def plan_inference(purpose: str) -> Workers:
    """Model actors: one a GPU, else one a node."""
    nodes = sum(node["Alive"] and node["Resources"].get("CPU", 0) > 0 for node in ray.nodes())
    count = idle_gpus() if most("GPU") else min(nodes, present("CPU") - held("CPU") - 1)
    return plan_workers(max(1, count), purpose)


def trials_at_once(workers: int) -> int:
    """As many as the cluster holds, with a CPU for each trial's driver and one for Ray Data."""
    limits = [_MOST_TRIALS_AT_ONCE, (most("CPU") - held("CPU") - 1) // (workers + 1)]
    if most("GPU"):
        limits.append((most("GPU") - held("GPU")) // workers)
    elif embedded_cores():
        limits.append(_MOST_LOCAL_CPU_TRIALS)
    return max(1, min(limits))


def cpus_for_a_sweep(workers: int) -> int:
    """What the embedded Ray must declare."""
    return _MOST_LOCAL_CPU_TRIALS * (workers + 1) + 1
