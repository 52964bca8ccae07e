"""Plans for clusters that the test machine is not."""

import pytest
import ray

from cluster import capacity
from cluster.storage import Location
from kallos.errors import Refusal
from serving import application
from serving.options import ServeOptions


@pytest.fixture
def cluster_of(monkeypatch):
    def pretend(*nodes, held=None):
        totals = {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}
        monkeypatch.delenv(capacity.EMBEDDED_CORES, raising=False)
        monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": n} for n in nodes])
        monkeypatch.setattr(ray, "cluster_resources", lambda: totals)
        monkeypatch.setattr(capacity, "most", totals.get)
        monkeypatch.setattr(capacity, "held", lambda name: (held or {}).get(name, 0))

    return pretend


def test_too_few_cpus_or_gpus_get_a_message(cluster_of):
    cluster_of({"CPU": 2})
    with pytest.raises(Refusal, match="needs 3 CPUs, and the cluster has 2"):
        capacity.plan_workers(2, "Training")
    cluster_of({"CPU": 16, "GPU": 2}, held={"GPU": 1})
    with pytest.raises(
        Refusal, match="needs 2 GPUs, and the cluster has 2, of which services hold 1"
    ):
        capacity.plan_workers(2, "Training")


def test_workers_take_gpus_and_otherwise_fit_the_nodes(cluster_of):
    cluster_of({"CPU": 8, "GPU": 4})
    assert (capacity.plan_workers(4, "").gpus, capacity.plan_inference("").count) == (1, 4)
    cluster_of({"CPU": 4}, {"CPU": 4}, {"CPU": 4})
    assert capacity.plan_workers(2, "").cpus == 4
    cluster_of({"CPU": 8}, held={"CPU": 4})
    assert capacity.plan_workers(1, "").cpus == 3


def test_trials_at_a_time_follow_from_the_clusters_size(cluster_of):
    cluster_of({"CPU": 9})
    assert (capacity.trials_at_once(1), capacity.trials_at_once(3)) == (4, 2)
    cluster_of({"CPU": 64, "GPU": 6})
    assert capacity.trials_at_once(2) == 3


def test_a_local_folder_is_refused_on_several_nodes(cluster_of, tmp_path):
    cluster_of({"CPU": 2}, {"CPU": 2})
    with pytest.raises(Refusal, match="several nodes"):
        capacity.require_shared(Location.of(tmp_path), "KALLOS_STORAGE")


@pytest.mark.parametrize(
    ("gpus", "models", "asked", "share"),
    [(1, 1, None, 0.5), (1, 3, None, 0.333), (2, 2, 1, 1), (0, 1, None, 0)],
)
def test_on_a_cluster_with_gpus_the_deployments_ask_for_them(
    toys, cluster_of, gpus, models, asked, share
):
    cluster_of({"CPU": 8, "GPU": gpus})
    bundles = [str(toys.bundle(name)) for name in ("quick-tiny", "aacp-tiny", "mmmb-tiny")[:models]]
    ingress = application.build(ServeOptions(models=bundles, gpu_share=asked).model_dump())
    replicas = [model._bound_deployment for _, model in ingress._bound_deployment.init_args[0]]
    assert [replica.ray_actor_options["num_gpus"] for replica in replicas] == [share] * models
    assert "num_gpus" not in ingress._bound_deployment.ray_actor_options
