"""What a team runs, on loopback: an S3 server, an MLflow server, and a Ray cluster with a token."""

import contextlib
import functools
import os
import secrets
import shutil
import signal
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import pytest
import requests
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from pipelines.jobs.serve import free_port
from tests.support.commands import Background, eventually, program, run_kallos, start_kallos

BUCKET = "kallos"
CLUSTER_CPUS = 8


class Service:
    """It can be taken down and brought back, on the same port with the same data."""

    def __init__(self, address, command, environment, is_up):
        self.address, self.command, self.environment = address, command, environment
        self.is_up = is_up

    def __enter__(self):
        self.running = Background(*self.command, environment=self.environment)
        try:
            eventually(self.is_up, explain=lambda: self.running.err[-3000:])
        except BaseException:
            self.running.stop()
            raise
        return self

    def __exit__(self, *_):
        self.running.stop(signal.SIGKILL)

    @contextlib.contextmanager
    def down(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def answers(address):
    with contextlib.suppress(requests.RequestException):
        return requests.get(address, timeout=5).status_code < 500
    return False


def s3_client(address):
    return boto3.client("s3", endpoint_url=address, config=Config(retries={"max_attempts": 0}))


def s3_server(folder, host="127.0.0.1"):
    port = free_port()
    address = f"http://{host}:{port}"
    command = [program("moto_server"), "-H", host, "-p", port]
    if shutil.which("weed"):
        folder.mkdir()
        command = [
            *("weed", "server", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}", "-s3"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-volume.preStopSeconds=0", "-s3.port.iceberg=0", f"-s3.port={port}"),
            *(f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")),
            *(f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")),
        ]

    def takes_a_file():
        with contextlib.suppress(BotoCoreError, ClientError):
            client = s3_client(address)
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            return client.put_object(Bucket=BUCKET, Key="up", Body=b"up")

    return Service(address, command, dict(os.environ), takes_a_file)


def mlflow_server(folder, environment, host="127.0.0.1"):
    port = free_port()
    address = f"http://{host}:{port}"
    command = [
        *(program("mlflow"), "server", "--host", host, "--port", port, "--workers", 1),
        *("--backend-store-uri", f"sqlite:///{folder}/server.db", "--no-serve-artifacts"),
        *("--default-artifact-root", f"s3://{BUCKET}/mlflow"),
    ]
    environment = environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Service(address, command, environment, lambda: answers(f"{address}/health"))


def private_ray_environment(folder):
    """For `ray start`, which would otherwise probe cloud metadata and post a usage report."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(folder),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_AUTH_MODE": "token",
    }


@dataclass
class Team:
    environment: dict
    s3: Service
    mlflow: Service
    ray: Service
    metrics_address: str

    def run(self, *arguments):
        return run_kallos(*arguments, environment=self.environment)

    def start(self, *arguments):
        return start_kallos(*arguments, environment=self.environment)

    @property
    def registry(self):
        from mlflow import MlflowClient

        return MlflowClient(self.mlflow.address, self.mlflow.address)

    def runs_of(self, name):
        experiment = self.registry.get_experiment_by_name(name)
        return self.registry.search_runs([experiment.experiment_id]) if experiment else []

    def versions_of(self, name):
        return self.registry.search_model_versions(f"name = '{name}'")

    def write(self, key, content):
        self._s3.put_object(Bucket=BUCKET, Key=key, Body=content)

    def read(self, key):
        with contextlib.suppress(self._s3.exceptions.NoSuchKey):
            return self._s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    @functools.cached_property
    def _s3(self):
        return s3_client(self.s3.address)

    def keys(self, prefix):
        found = self._s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        return [entry["Key"] for entry in found.get("Contents", ())]


@pytest.fixture(scope="session")
def team():
    with contextlib.ExitStack() as stack:
        # Short, because Ray's sockets go in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="k-", dir="/tmp")))
        s3 = stack.enter_context(s3_server(folder / "s3"))
        environment = os.environ | {"AWS_ENDPOINT_URL": s3.address}
        mlflow = stack.enter_context(mlflow_server(folder, environment))
        environment |= private_ray_environment(folder) | {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
            "KALLOS_HOME": str(folder / "home"),
            "KALLOS_STORAGE": f"s3://{BUCKET}/storage",
            "MLFLOW_TRACKING_URI": mlflow.address,
            "PATH": f"{program('python').parent}{os.pathsep}{os.environ['PATH']}",
        }
        port, dashboard, metrics = free_port(), free_port(), free_port()
        command = [
            *(program("ray"), "start", "--head", "--block", "--node-ip-address", "127.0.0.1"),
            *("--port", port, "--dashboard-port", dashboard, "--num-cpus", CLUSTER_CPUS),
            *("--dashboard-agent-listen-port", free_port(), "--metrics-export-port", metrics),
            *("--ray-client-server-port", free_port(), "--min-worker-port", 0),
            *("--max-worker-port", 0, "--object-store-memory", 2 * 10**9),
        ]
        ray = Service(f"http://127.0.0.1:{dashboard}", command, environment, None)
        ray.is_up = lambda: "Ray runtime started" in ray.running.out
        stack.enter_context(ray)
        attached = environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        yield Team(attached, s3, mlflow, ray, f"http://127.0.0.1:{metrics}/metrics")


def confined_to(prefix):
    """For `slow_s3.delayed`: a policy that allows only `PREFIX/*`, and listing within it."""

    def allows(request):
        address = urlsplit(request.split(" ", 1)[1])
        if address.query.startswith("delete"):
            return True  # AWS judges each key of the body, which is not seen here.
        key = unquote(address.path).removeprefix(f"/{BUCKET}").lstrip("/")
        return (key or parse_qs(address.query).get("prefix", [""])[0]).startswith(f"{prefix}/")

    return allows
