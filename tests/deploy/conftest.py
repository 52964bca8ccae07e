"""The deploy files' commands and environment, run as plain processes in a private network."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
import requests

from tests.support.commands import eventually, program
from tests.support.deploy_files import compose_service, image_environment, read
from tests.support.network import HOSTS_ADDRESS, Network, private_network
from tests.support.services import answers, private_ray_environment

PROJECT = Path(__file__).parents[2]
DASHBOARD = "http://127.0.0.1:8265"
_SECRETS = "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY KALLOS_API_KEY RAY_AUTH_TOKEN POSTGRES_PASSWORD"
_SMALL_STORE = 200 * 10**6
_REGISTER = """
import sys
from cluster import registry
from tests.support.local import register

bundle, scratch, *names = sys.argv[1:]
for name in names:
    registry.crown(register(bundle, name, scratch))
"""


@dataclass
class Site:
    """compose.yaml's S3, PostgreSQL and MLflow, on which each test starts a Ray of its own."""

    network: Network
    folder: Path
    # The user's shell, with the secrets.
    shell: dict
    mlflow: object = None

    def image(self):
        """The environment of a new container."""
        home = Path(tempfile.mkdtemp(dir=self.folder, prefix=""))
        own = {
            "PATH": f"{program('python').parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(PROJECT),
            # Otherwise Ray looks for a route out, to learn the node's address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        return image_environment() | private_ray_environment(home) | own

    def start(self, name, *more, **changed):
        command, variables = compose_service(name, self.shell)
        environment = self.image() | variables | changed
        return self.network.start(*command, *more, environment=environment, cwd=environment["HOME"])

    @property
    def settings(self):
        """What a cluster's ConfigMap and its role give each node."""
        _, variables = compose_service("ray-head", self.shell)
        given = ("AWS_", "MLFLOW_", "KALLOS_STORAGE")
        return {name: value for name, value in variables.items() if name.startswith(given)}

    def run(self, *command, cwd="/"):
        """In the user's shell."""
        token = {"RAY_AUTH_TOKEN": self.shell["RAY_AUTH_TOKEN"]}
        return self.network.run(*command, environment=self.image() | self.settings | token, cwd=cwd)

    def register(self, bundle, *names):
        """As the champion of each name."""
        outcome = self.run("python", "-c", _REGISTER, bundle, self.folder, *names)
        assert outcome.code == 0, outcome.err

    def upload(self, folder, prefix):
        keys = {name.lower(): self.shell[name] for name in _SECRETS.split()[:2]}
        s3 = boto3.client("s3", endpoint_url="http://127.0.0.1:8333", **keys)
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            key = f"{prefix}/{file.relative_to(folder)}"
            self.network.call(s3.put_object, Bucket="kallos", Key=key, Body=file.read_bytes())

    def submit(self, *arguments, working_dir=None):
        upload = ("--working-dir", working_dir) if working_dir else ()
        submit = ("ray", "job", "submit", "--address", DASHBOARD, *upload, "--")
        return self.run(*submit, "python", "-m", "pipelines", *arguments)

    def request(self, method, address, key=None, **options):
        headers = {"Authorization": f"Bearer {self.shell[key]}"} if key else {}
        send = requests.request
        return self.network.call(send, method, address, headers=headers, timeout=60, **options)

    def ray(self, route, method="GET", **options):
        reply = self.request(method, DASHBOARD + route, "RAY_AUTH_TOKEN", **options)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def workers(self):
        nodes = self.ray("/api/v0/nodes")["data"]["result"]["result"]
        return [node for node in nodes if node["state"] == "ALIVE" and not node["is_head_node"]]

    def score(self, model, image):
        route = f"http://127.0.0.1:8000/v1/models/{model}/score"
        return self.request("POST", route, "KALLOS_API_KEY", data=image.read_bytes()).json()

    def start_mlflow(self):
        self.mlflow = self.start("mlflow")
        (*_, health) = read("compose.yaml")["services"]["mlflow"]["healthcheck"]["test"]
        eventually(lambda: self.network.call(answers, health), explain=lambda: self.mlflow.err)

    @contextlib.contextmanager
    def autoscaling(self, config, variables, head_options=("--num-cpus=0", "--num-gpus=0")):
        """Ray's own autoscaler, on `config`'s node types. Its nodes are local processes."""
        from ray.autoscaler._private.fake_multi_node import node_provider as fake
        from ray.autoscaler._private.kuberay.autoscaling_config import (
            _generate_legacy_autoscaling_config_fields,
        )

        types = dict(config["available_node_types"])
        types[fake.FAKE_HEAD_NODE_TYPE] = types.pop(config["head_node_type"])
        for node_type in types.values():
            node_type["resources"].pop("memory", None)
            node_type["resources"]["object_store_memory"] = _SMALL_STORE
        provider = {
            "type": "external",
            "module": f"{fake.__name__}.FakeMultiNodeProvider",
            "gcs_address": "127.0.0.1:6379",
            "head_node_id": fake.FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        local = _generate_legacy_autoscaling_config_fields()
        local |= {"provider": provider, "available_node_types": types}
        local["head_node_type"] = fake.FAKE_HEAD_NODE_TYPE
        environment = self.image() | variables
        environment |= {
            "RAY_AUTH_TOKEN": self.shell["RAY_AUTH_TOKEN"],
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": fake.FAKE_HEAD_NODE_ID,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            # By default Ray starts a process for each CPU that a node declares.
            "RAY_enable_worker_prestart": "0",
        }
        (file := Path(environment["HOME"], "autoscaler.json")).write_text(
            json.dumps(config | local)
        )
        command = ("ray", "start", "--head", "--block", *head_options)
        command += (f"--autoscaling-config={file}", f"--object-store-memory={_SMALL_STORE}")
        with self.network.start(*command, environment=environment, cwd=file.parent) as head:
            try:
                head.wait_for("Ray runtime started")
                yield head
            finally:
                head.stop(signal.SIGKILL)


@pytest.fixture(scope="session")
def site():
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not (postgres and shutil.which("weed")):
        pytest.skip("needs Debian's PostgreSQL server, and SeaweedFS on the PATH")
    with contextlib.ExitStack() as stack:
        # Short, because Ray's sockets go in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="k", dir="/tmp")))
        network = stack.enter_context(private_network(folder, read("compose.yaml")["services"]))
        site = Site(network, folder, {name: secrets.token_hex(20) for name in _SECRETS.split()})

        command, keys = compose_service("s3", site.shell)
        (volume := folder / "s3").mkdir()
        command = [word.replace("=/data", f"={volume}") for word in command]
        # Its image binds every address, and the container has one of its own.
        command += [f"-ip={HOSTS_ADDRESS}", "-ip.bind=0.0.0.0"]
        s3 = network.start("weed", *command, environment=site.image() | keys)
        stack.callback(s3.stop, signal.SIGKILL)
        bucket = stack.enter_context(site.start("bucket"))
        stack.enter_context(_postgres(site, postgres))
        stack.callback(lambda: site.mlflow and site.mlflow.stop(signal.SIGKILL))
        site.start_mlflow()
        assert bucket.finish().code == 0, bucket.err + s3.err
        yield site


@contextlib.contextmanager
def _postgres(site, programs):
    """As its image sets it up: a user with a password, and a database of the same name."""
    _, variables = compose_service("postgres", site.shell)
    user, password = variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"]
    site.folder.chmod(0o711)
    (folder := site.folder / "postgres").mkdir()
    (folder / "password").write_text(password)
    for path in (folder, folder / "password"):
        shutil.chown(path, "postgres")
    environment = {"PATH": f"{programs}:{os.environ['PATH']}", "PGPASSWORD": password}
    options = {"environment": environment, "cwd": folder}
    owner = ("setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups")
    setup = ("initdb", "-D", "data", "-U", user, "--pwfile=password", "--auth=scram-sha-256")
    setup += ("--encoding=UTF8", "--no-sync")
    assert (made := site.network.run(*owner, *setup, **options)).code == 0, made.err
    with (folder / "data" / "pg_hba.conf").open("a") as rules:
        rules.write("host all all all scram-sha-256\n")
    with site.network.start(
        *owner, "postgres", "-D", "data", "-k", "", "-h", "*", **options
    ) as server:
        _, *health = read("compose.yaml")["services"]["postgres"]["healthcheck"]["test"]
        eventually(lambda: site.network.run(*health, **options).code == 0, 60, lambda: server.err)
        assert site.network.run("createdb", "-h", "postgres", "-U", user, user, **options).code == 0
        yield
