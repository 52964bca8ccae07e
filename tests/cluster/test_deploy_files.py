import importlib
import json
import re
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

import cluster
from serving.options import ServeOptions

DEPLOY = Path(cluster.__file__).with_name("deploy")


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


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
