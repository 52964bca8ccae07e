"""Plans for clusters that the test machine is not."""

import pytest

from cluster import planning
from cluster.planning import Cluster
from kallos.errors import Refusal

HEAD, GPU_WORKER, CPU = {"CPU": 0}, {"CPU": 1, "GPU": 1}, {"CPU": 1}


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (Cluster([{"CPU": 2}]), "needs 3 CPUs, and the cluster has 2."),
        (Cluster([{"CPU": 8}], wanted_gpus=2), "needs 2 GPUs, and the cluster has 0."),
        (
            Cluster([{"CPU": 16, "GPU": 2}], held={"GPU": 0.5}),
            "needs 2 GPUs, and the cluster has 2, of which services hold 1",
        ),
        (Cluster([HEAD], can_grow=True, wanted_gpus=1), "KALLOS_GPUS allows 1"),
    ],
)
def test_what_can_never_be_had_is_refused(cluster, message):
    with pytest.raises(Refusal, match=message):
        planning.check_room(cluster, "Training", planning.least_request(cluster, 2))


def test_a_head_alone_that_can_grow_is_asked_for_the_gpus_wanted():
    cluster = Cluster([HEAD], can_grow=True, wanted_gpus=4)
    request = planning.least_request(cluster, planning.default_workers(cluster, batch_size=192))
    planning.check_room(cluster, "Training", request)
    assert request == [GPU_WORKER] * 4 + [CPU]
    assert planning.default_workers(cluster, batch_size=6) == 3
    assert (planning.model_actors(cluster), planning.trials_at_once(cluster, 2)) == (4, 2)


def test_with_no_gpu_wanted_none_is_taken():
    cluster = Cluster([{"CPU": 8, "GPU": 4}], wanted_gpus=0)
    assert planning.least_request(cluster, planning.default_workers(cluster, 8)) == [CPU, CPU]
    assert planning.workers(cluster, 1).gpus == planning.replica(cluster, 1, 2, None)["GPU"] == 0


def test_workers_take_gpus_and_otherwise_fit_the_nodes():
    with_gpus = Cluster([{"CPU": 8, "GPU": 4}])
    assert (planning.workers(with_gpus, 4).gpus, planning.model_actors(with_gpus)) == (1, 4)
    assert planning.workers(Cluster([{"CPU": 4}] * 3), 2).cpus == 4
    assert planning.workers(Cluster([HEAD, {"CPU": 8}], held={"CPU": 4}), 1).cpus == 3


def test_trials_at_a_time_follow_from_the_clusters_size():
    assert [planning.trials_at_once(Cluster([{"CPU": 9}]), n) for n in (1, 3)] == [4, 2]
    assert planning.trials_at_once(Cluster([{"CPU": 64, "GPU": 6}]), 2) == 3


def test_a_sweep_on_cpus_asks_a_cluster_that_can_grow_for_several_trials():
    small, growing = (Cluster([HEAD, {"CPU": 3}], can_grow=grows) for grows in (False, True))
    at_once, each = planning.sweep(growing, 12, 1, in_trial=True)
    assert (at_once, each.cpus, planning.sweep(growing, 2, 1, in_trial=True)[0]) == (4, 2, 2)
    assert planning.sweep(small, 12, 1, in_trial=True)[0] == 1
    # These need CPUs beside their own, which waiting trials could take.
    assert planning.sweep(growing, 12, 1, in_trial=False)[0] == 1


def test_trials_can_share_a_gpu():
    cluster = Cluster([{"CPU": 16, "GPU": 4}], wanted_gpus=2)
    assert planning.sweep(cluster, 12, 1, in_trial=True, trials_per_gpu=3)[0] == 6
    assert planning.amount(planning.sweep_request(cluster, 12, 1, trials_per_gpu=3), "GPU") == 2


@pytest.mark.parametrize(
    ("cluster", "replicas", "asked", "share", "gpus"),
    [
        (Cluster([{"CPU": 8, "GPU": 1}]), 1, None, 0.5, 1),
        (Cluster([{"CPU": 8, "GPU": 1}]), 2, None, 0.25, 1),
        (Cluster([{"CPU": 8, "GPU": 1}]), 6, None, 0.125, 1),
        (Cluster([{"CPU": 8, "GPU": 1}]), 10, None, 0.1, 1),
        (Cluster([{"CPU": 8, "GPU": 2}]), 2, 1, 1, 2),
        (Cluster([{"CPU": 8, "GPU": 2}]), 3, 0.6, 0.6, 3),
        (Cluster([{"CPU": 8, "GPU": 2}]), 2, 0, 0, 0),
        (Cluster([{"CPU": 8}]), 1, None, 0, 0),
        (Cluster([HEAD], can_grow=True, wanted_gpus=1), 4, None, 0.25, 1),
    ],
)
def test_replicas_share_the_gpus(cluster, replicas, asked, share, gpus):
    each = planning.replica(cluster, replicas, 2 * replicas, asked)
    request = planning.replicas_request(each, replicas)
    assert (each["GPU"], planning.amount(request, "GPU")) == (share, gpus)
