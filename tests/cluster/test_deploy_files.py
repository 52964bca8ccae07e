import importlib
import json
import re
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME
from ray.serve.schema import ServeDeploySchema

from serving.options import ServeOptions
from tests.support.deploy_files import autoscaler_config, image_environment, read


def test_the_launcher_file_fits_rays_schema_and_opens_nothing():
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(launcher := read("aws.yaml"), json.loads(schema.read_text()))
    assert launcher["provider"]["use_internal_ips"]
    assert all(
        node["node_config"]["SecurityGroupIds"]
        for node in launcher["available_node_types"].values()
    )


def test_the_service_fits_serves_schema_and_the_builders_options():
    config = yaml.safe_load(read("rayservice.yaml")["spec"]["serveConfigV2"])
    (application,) = ServeDeploySchema.model_validate(config).applications
    module, builder = application.import_path.split(":")
    assert callable(getattr(importlib.import_module(module), builder))
    assert ServeOptions.model_validate(application.args).max_replicas > 1


@pytest.mark.parametrize(
    ("name", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")]
)
def test_kuberay_clusters_autoscale_gpus_behind_a_token(name, key):
    spec = read(name)["spec"][key]
    (workers,) = spec["workerGroupSpecs"]
    assert (spec["rayVersion"], spec["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert spec["enableInTreeAutoscaling"]
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert "nvidia.com/gpu" in workers["template"]["spec"]["containers"][0]["resources"]["limits"]


def test_compose_holds_no_secret_and_publishes_on_loopback_alone():
    for service in read("compose.yaml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for name, value in service["environment"].items():
            assert not re.search("KEY|TOKEN|PASSWORD", name) or re.fullmatch(r"\$\{\w+:\?}", value)


def test_compose_builds_the_image_once_and_never_pulls_it():
    ours = [s for s in read("compose.yaml")["services"].values() if s["image"] == "kallos"]
    assert sum("build" in service for service in ours) == 1
    assert {service["pull_policy"] for service in ours} == {"never"}


def test_no_autoscaling_head_offers_a_cpu_or_a_gpu():
    job, service = read("rayjob.yaml")["spec"], read("rayservice.yaml")["spec"]
    specs = (job["rayClusterSpec"], service["rayClusterConfig"])
    for config in (read("aws.yaml"), *map(autoscaler_config, specs)):
        offered = config["available_node_types"][config["head_node_type"]]["resources"]
        assert (offered["CPU"], offered["GPU"]) == (0, 0)


def test_the_launcher_mounts_the_token_in_the_home_of_the_images_user():
    from ray.autoscaler._private.docker import docker_start_cmds

    mounts, home = read("aws.yaml")["file_mounts"], image_environment()["HOME"]
    command = docker_start_cmds("ubuntu", "kallos", mounts, "kallos", [], "kallos", home, "docker")
    assert ":/home/kallos/.ray/auth_token " in command


def test_the_head_may_end_the_nodes_of_the_launchers_cluster_and_of_no_other():
    role = read("aws-policies.yaml")["Resources"]["HeadRole"]["Properties"]
    statements = role["Policies"][0]["PolicyDocument"]["Statement"]
    (ending,) = (each for each in statements if "ec2:TerminateInstances" in each["Action"])
    tag = f"ec2:ResourceTag/{TAG_RAY_CLUSTER_NAME}"
    assert ending["Condition"] == {"StringEquals": {tag: read("aws.yaml")["cluster_name"]}}
