"""The nodes declare the GPUs that the files give them. Where torch finds none, the CPU serves."""

import shlex
import signal

import pytest
import torch
import yaml

from tests.support.commands import eventually
from tests.support.deploy_files import autoscaler_config, pod_environment, read

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(torch.cuda.is_available(), reason="its nodes' GPUs must not be real"),
]


def ray_cluster(site, spec):
    key = {"KALLOS_API_KEY": site.shell["KALLOS_API_KEY"]}
    head = spec["headGroupSpec"]
    variables = pod_environment(head, {"configMapRef": site.settings, "secretRef": key})
    options = [f"--{name}={value}" for name, value in head["rayStartParams"].items()]
    return site.autoscaling(autoscaler_config(spec), variables, options)


def test_the_job_asks_first_for_gpus_and_trains_on_the_nodes_that_come(site, toys):
    spec = read("rayjob.yaml")["spec"]
    site.upload(toys.photos.location.path, "ava")
    entrypoint = shlex.split(spec["entrypoint"].replace("YOUR-BUCKET", "kallos"))
    assert entrypoint[:3] == ["python", "-m", "pipelines"]
    tiny = toys.values_for("mmmb") | {"train.epochs": 1, "train.micro_batch_size": 2}
    settings = [f"--set={key}={value}" for key, value in tiny.items()]
    with ray_cluster(site, spec["rayClusterSpec"]):
        assert site.workers() == []
        job = site.submit(*entrypoint[3:], *settings)
        assert job.code == 0, job.out + job.err
        assert sum(node["resources_total"]["GPU"] for node in site.workers()) == 4
    waits = [line for line in job.out.splitlines() if "is waiting for" in line]
    assert waits[0] == "Training with 4 worker(s) is waiting for 4 GPU(s) and 5 CPU(s)"
    assert "Running on the CPU, because torch cannot use the GPU" in job.out
    assert "Training on 4 CPU worker(s)" in job.out
    assert "Registered photos/" in job.out


def test_the_service_starts_before_its_workers_and_outlasts_an_outage_of_mlflow(site, toys):
    spec = read("rayservice.yaml")["spec"]
    config = yaml.safe_load(spec["serveConfigV2"])
    names = config["applications"][0]["args"]["models"]
    site.register(toys.bundle("quick-tiny"), *names)
    # On Kubernetes, the first worker's pod is still pending when the config is submitted.
    spec["rayClusterConfig"]["workerGroupSpecs"][0]["minReplicas"] = 0

    def application():
        found = site.ray("/api/serve/applications/")["applications"]["kallos"]
        assert found["status"] != "DEPLOY_FAILED", found["message"]
        return found

    with ray_cluster(site, spec["rayClusterConfig"]):
        site.mlflow.stop(signal.SIGKILL)
        try:
            site.ray("/api/serve/applications/", "PUT", json=config)
            logs = "*/ray/session_latest/logs/serve/controller_build_*"
            eventually(lambda: any("Trying again" in f.read_text() for f in site.folder.glob(logs)))
        finally:
            site.start_mlflow()
        eventually(lambda: application()["status"] == "RUNNING", 180, application)
        for name in names:
            model = application()["deployments"][f"model-{name}"]
            assert model["deployment_config"]["ray_actor_options"]["num_gpus"] == 0.5
            assert site.score(name, toys.image_for("quick-tiny"))["model"] == name
        assert len(site.workers()) == 1
