"""How many workers a job gets, and of what size. Each plan follows from a description alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kallos.errors import Refusal

Resources = Mapping[str, float]

_MOST_CPUS_A_WORKER = 8
# With more trials at once, Optuna and ASHA would have few results to go by.
_MOST_TRIALS_AT_ONCE = 16
# A cluster does not tell how far it can grow, and nothing else says what a sweep on CPUs may cost.
_CPU_TRIALS_TO_GROW_FOR = 4
# Each trial takes a few gigabytes of the one machine's memory.
MOST_LOCAL_CPU_TRIALS = 2
# Two versions of a model must fit in its share during a roll-out.
_LARGEST_DEFAULT_GPU_SHARE = 0.5
# Each replica takes a gigabyte or two of the card, whatever its share.
_MOST_REPLICAS_A_GPU = 8
_CPUS_A_REPLICA = 2


@dataclass(frozen=True)
class Cluster:
    """A cluster as one job sees it now."""

    nodes: Sequence[Resources]
    # By services such as Serve's replicas. Unlike a job's, it is never given back.
    held: Resources = field(default_factory=dict)
    can_grow: bool = False
    # From --gpus. None is for whichever GPUs are there.
    wanted_gpus: int | None = None
    # Only the embedded Ray has this. Its declared CPUs may outnumber the machine's cores.
    embedded_cores: int | None = None

    def total(self, resource: str) -> int:
        return int(sum(node.get(resource, 0) for node in self.nodes))

    def for_jobs(self, resource: str) -> int:
        return self.total(resource) - math.ceil(self.held.get(resource, 0))

    @property
    def uses_gpus(self) -> bool:
        return bool(self.total("GPU") if self.wanted_gpus is None else self.wanted_gpus)

    @property
    def gpus(self) -> int:
        """How many the job may take."""
        return self.for_jobs("GPU") if self.wanted_gpus is None else self.wanted_gpus


@dataclass(frozen=True)
class Workers:
    count: int
    # These three are for each worker.
    cpus: int
    gpus: int
    threads: int


def least_request(cluster: Cluster, workers: int, drivers: int = 0) -> list[Resources]:
    """The workers first, then a CPU for each trial's driver and one for Ray Data."""
    if cluster.wanted_gpus and workers > cluster.wanted_gpus:
        raise Refusal(
            f"{workers} workers need {workers} GPUs, and --gpus or KALLOS_GPUS allows "
            f"{cluster.wanted_gpus}."
        )
    worker = {"CPU": 1, "GPU": 1} if cluster.uses_gpus else {"CPU": 1}
    return [*[worker] * workers, *[{"CPU": 1}] * (drivers + 1)]


def amount(request: Sequence[Resources], resource: str) -> int:
    return math.ceil(round(sum(bundle.get(resource, 0) for bundle in request), 3))


def check_room(cluster: Cluster, purpose: str, request: Sequence[Resources]) -> None:
    """Ray would wait for ever for what a cluster of fixed size cannot hold."""
    for resource in () if cluster.can_grow else ("CPU", "GPU"):
        if (needed := amount(request, resource)) > max(0, cluster.for_jobs(resource)):
            taken = cluster.total(resource) - cluster.for_jobs(resource)
            raise Refusal(
                f"{purpose} needs {needed} {resource}s, and the cluster has "
                f"{cluster.total(resource)}"
                + (f", of which services hold {taken}." if taken else ".")
            )


def workers(cluster: Cluster, count: int, copies: int = 1, drivers: int = 0) -> Workers:
    """`count` workers for each of `copies` jobs that run side by side, on the nodes there are."""
    gpus, total = int(cluster.uses_gpus), count * copies
    if cores := cluster.embedded_cores:
        return Workers(count, cpus=1, gpus=gpus, threads=max(1, cores // total))
    sizes = [size for node in cluster.nodes if (size := int(node.get("CPU", 0)))]
    others = drivers + math.ceil(cluster.held.get("CPU", 0))
    # With a GPU to feed, the CPUs are better spent on decoding.
    cpus = 1 if gpus else min(_MOST_CPUS_A_WORKER, (sum(sizes) - others - 1) // total)
    # At worst, each of the others' CPUs breaks up the room for a worker on another node.
    while cpus > 1 and len(sizes) > 1 and sum(size // cpus for size in sizes) < total + others:
        cpus -= 1
    return Workers(count, cpus=max(1, cpus), gpus=gpus, threads=max(1, cpus))


def default_workers(cluster: Cluster, batch_size: int) -> int:
    """The most GPUs that share a batch evenly, and at least one worker."""
    return max(count for count in range(1, max(1, cluster.gpus) + 1) if batch_size % count == 0)


def model_actors(cluster: Cluster) -> int:
    """One a GPU, else one a node."""
    if cluster.uses_gpus:
        return max(1, cluster.gpus)
    nodes = sum(node.get("CPU", 0) > 0 for node in cluster.nodes)
    return max(1, min(nodes, cluster.for_jobs("CPU") - 1))


def trials_at_once(cluster: Cluster, workers: int, trials_per_gpu: int = 1) -> int:
    """As many as the cluster holds, or as the GPUs that it is asked to grow to."""
    limits = [_MOST_TRIALS_AT_ONCE]
    if not (cluster.can_grow and cluster.wanted_gpus):
        limits.append((cluster.for_jobs("CPU") - 1) // (workers + 1))
    if cluster.uses_gpus:
        limits.append(cluster.gpus * trials_per_gpu // workers)
    elif cluster.embedded_cores:
        limits.append(MOST_LOCAL_CPU_TRIALS)
    return max(1, min(limits))


def sweep(
    cluster: Cluster, trials: int, count: int, in_trial: bool, trials_per_gpu: int = 1
) -> tuple[int, Workers]:
    """How many trials run at once, and each one's `count` workers.

    With `in_trial`, a trial's process is its worker. On CPUs it then needs nothing beyond what it
    holds, so more trials than there is room for can wait, and the autoscaler sees them.
    """
    at_once = min(trials, trials_at_once(cluster, count, trials_per_gpu))
    each = workers(cluster, count, at_once, drivers=0 if in_trial else at_once)
    if in_trial and cluster.can_grow and not cluster.uses_gpus:
        at_once = max(at_once, min(trials, _CPU_TRIALS_TO_GROW_FOR))
    return at_once, each


def sweep_request(
    cluster: Cluster, trials: int, count: int, trials_per_gpu: int = 1
) -> list[Resources]:
    """Without --gpus, the first trial need not wait for another job to make room for the others."""
    if not cluster.wanted_gpus:
        return least_request(cluster, count, drivers=1)
    at_once = min(trials, trials_at_once(cluster, count, trials_per_gpu))
    return least_request(cluster, math.ceil(count * at_once / trials_per_gpu), drivers=at_once)


def replica(cluster: Cluster, fewest: int, most: int, gpu_share: float | None) -> Resources:
    """What each replica takes, where all the models together have from `fewest` to `most`."""
    if gpu_share is None and cluster.uses_gpus:
        # Where no GPU can be added, the replicas that load adds must fit on those that are there.
        gpus = cluster.wanted_gpus or cluster.total("GPU")
        room_for = fewest if cluster.can_grow else min(most, _MOST_REPLICAS_A_GPU * gpus)
        replicas_a_gpu = math.ceil(max(fewest, room_for) / gpus)
        gpu_share = min(_LARGEST_DEFAULT_GPU_SHARE, math.floor(1000 / replicas_a_gpu) / 1000)
    if gpu_share or cluster.embedded_cores:
        return {"CPU": 0, "GPU": gpu_share or 0}
    return {"CPU": max(1, min(_CPUS_A_REPLICA, cluster.total("CPU") // most)), "GPU": 0}


def replicas_request(each: Resources, count: int) -> list[Resources]:
    """Shares never straddle two GPUs, so what is left of one after the last share is lost."""
    if each["GPU"]:
        return [{"GPU": 1}] * math.ceil(count / math.floor(1 / each["GPU"]))
    return [{"CPU": each["CPU"]}] * count if each["CPU"] else []
