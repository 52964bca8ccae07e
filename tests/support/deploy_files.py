"""Reading the deploy files as their own tools would."""

import re
import shlex
from pathlib import Path

import yaml

import cluster

DEPLOY = Path(cluster.__file__).with_name("deploy")


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def dockerfile_steps():
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def image_environment():
    settings = " ".join(text for instruction, text in dockerfile_steps() if instruction == "ENV")
    return dict(pair.split("=", 1) for pair in shlex.split(settings))


def compose_service(name, shell):
    """Its command and its environment, with the variables of `shell` filled in."""

    def fill(variable):
        return shell[variable[1]] if variable[2] == "?" else shell.get(variable[1], variable[3])

    service = read("compose.yaml")["services"][name]
    command = service.get("command", [])
    return shlex.split(command) if isinstance(command, str) else command, {
        key: re.sub(r"\$\{(\w+):([?-])(.*?)}", fill, value)
        for key, value in service["environment"].items()
    }


def pod_environment(group, stored):
    """`stored` has the values of the ConfigMap and the Secret, by the kind of reference."""
    (container,) = group["template"]["spec"]["containers"]
    kinds = [kind for source in container["envFrom"] for kind in source]
    own = {variable["name"]: variable["value"] for variable in container.get("env", ())}
    return {name: value for kind in kinds for name, value in stored[kind].items()} | own


def autoscaler_config(cluster_spec):
    """What Ray's autoscaler makes of a KubeRay cluster."""
    from ray.autoscaler._private.kuberay import autoscaling_config

    resource = {"metadata": {"name": "kallos", "namespace": "default"}, "spec": cluster_spec}
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(resource)
