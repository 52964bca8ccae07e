"""What the cluster can hold. Ray waits for ever for what it cannot, so ask first."""

import os
from dataclasses import dataclass

import ray

from cluster.storage import Location
from kallos.errors import Refusal

# Set on the embedded Ray, whose declared CPUs may outnumber the machine's cores.
EMBEDDED_CORES = "KALLOS_EMBEDDED_CORES"
_MOST_CPUS_A_WORKER = 8


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    gpus: int
    threads: int


def embedded_cores() -> int | None:
    return int(os.environ.get(EMBEDDED_CORES, 0)) or None


def most(resource: str) -> float:
    """How much the cluster has, or could have once its autoscaler has added every node."""
    ceiling = ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return max(ray.cluster_resources().get(resource, 0), ceiling.get(resource, 0))


def present(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def has_several_nodes() -> bool:
    return sum(node["Alive"] for node in ray.nodes()) > 1 or most("CPU") > present("CPU")


def require_shared(location: Location, what: str) -> None:
    if location.is_local and has_several_nodes():
        raise Refusal(
            f"The cluster has several nodes, and {what} ({location}) is a folder on one of them. "
            "Use an s3:// address."
        )


def require(purpose: str, cpus: float, gpus: float = 0) -> None:
    for resource, needed in (("CPU", cpus), ("GPU", gpus)):
        if needed > most(resource):
            raise Refusal(
                f"{purpose} needs {needed:g} {resource}s, and the cluster has {most(resource):g}."
            )


def plan_workers(count: int | None, purpose: str, copies: int = 1, reserved: int = 0) -> Workers:
    """One worker a GPU, else one in all, for each of `copies` jobs that run side by side.

    One CPU stays free for Ray Data, and `reserved` more for whatever else the jobs need.
    """
    gpus = int(most("GPU") > 0)
    count = count or max(1, present("GPU") // copies)
    total = count * copies
    require(f"{purpose} with {total} worker(s)", cpus=total + reserved + 1, gpus=total * gpus)
    if cores := embedded_cores():
        return Workers(count, cpus=1, gpus=gpus, threads=max(1, cores // total))
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    # With a GPU to feed, the CPUs are better spent on decoding.
    cpus = 1 if gpus else min(_MOST_CPUS_A_WORKER, (sum(sizes) - reserved - 1) // total)
    while cpus > 1 and sum(size // cpus for size in sizes) < total + reserved:
        cpus -= 1
    return Workers(count, cpus=max(1, cpus), gpus=gpus, threads=max(1, cpus))


def plan_inference(purpose: str) -> Workers:
    """Model actors: one a GPU, else one a node."""
    nodes = sum(node["Alive"] and node["Resources"].get("CPU", 0) > 0 for node in ray.nodes())
    on_cpus = max(1, min(nodes, present("CPU") - 1))
    return plan_workers(None if most("GPU") else on_cpus, purpose)
