"""DDP across two Ray nodes that share nothing but S3 and MLflow. One is killed mid-run, another
joins, and the run must finish.

    sudo .venv/bin/python -m tests.lose_a_node

Each node is a network namespace with no route out, with its own /tmp and home. It needs Linux,
root and iproute2. Everything that it makes is removed at the end.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster.environment import keep_libraries_private

SERVICES, HEAD, FIRST, SECOND, SPARE = (f"10.99.0.{number}" for number in range(1, 6))
EPOCHS = 10


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def namespace(address):
    return f"kallos-{os.environ['KALLOS_TEST_NETWORK']}-{address.rpartition('.')[2]}"


@contextlib.contextmanager
def network():
    """A bridge in the services' namespace, and a cable from it to each node's."""
    with contextlib.ExitStack() as undo:
        for address in (SERVICES, HEAD, FIRST, SECOND, SPARE):
            here, hub = namespace(address), namespace(SERVICES)
            ip("netns", "add", here)
            undo.callback(ip, "netns", "delete", here)
            if address == SERVICES:
                ip("-n", hub, "link", "add", "eth0", "type", "bridge")
            else:
                port = f"to{address[-1]}"
                ip("-n", hub, "link", "add", port, "type", "veth", "peer", "eth0", "netns", here)
                ip("-n", hub, "link", "set", port, "master", "eth0", "up")
            ip("-n", here, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", here, "link", "set", device, "up")
        yield


def run_the_story(folder):
    """In the services' namespace."""
    from mlflow import MlflowClient

    from kallos.synthetic.photos import write_photos
    from tests.support import services
    from tests.support.commands import Background, eventually, program

    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(services.s3_server(folder / "s3", SERVICES))
        environment = os.environ | {"AWS_ENDPOINT_URL": s3.address}
        mlflow = stack.enter_context(services.mlflow_server(folder, environment, SERVICES))
        table = write_photos(folder / "photos", 200)
        for file in table.parent.rglob("*.*"):
            key = str(file.relative_to(folder))
            services.s3_client(s3.address).upload_file(file, services.BUCKET, key)
        environment |= {
            "KALLOS_STORAGE": "s3://kallos/storage",
            "MLFLOW_TRACKING_URI": mlflow.address,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "GLOO_SOCKET_IFNAME": "eth0",
        }
        del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]

        def on(address, *command, **more):
            (own := folder / address).mkdir(exist_ok=True)
            private = services.private_ray_environment(own) | {"HOME": "/tmp", "RAY_TMPDIR": "/tmp"}
            # `ip netns exec` gives each command its own mounts, so this /tmp is the node's alone.
            inside = ("sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', own, *command)
            entered = ("ip", "netns", "exec", namespace(address), *inside)
            return stack.enter_context(
                Background(*entered, environment=environment | private | more)
            )

        def start_node(address, *options):
            start = (program("ray"), "start", "--block", "--node-ip-address", address)
            node = on(address, *start, "--object-store-memory", 10**9, *options)
            node.wait_for("Ray runtime started")
            print(f"Node {address} is up", flush=True)
            return node

        def start_worker_node(address):
            # One CPU each, so that the two DDP workers cannot share a node.
            return start_node(address, "--address", f"{HEAD}:6379", "--num-cpus", 1)

        start_node(HEAD, "--head", "--port", 6379, "--num-cpus", 1, "--include-dashboard", "false")
        nodes = {address: start_worker_node(address) for address in (FIRST, SECOND)}
        arguments = ("--data", "s3://kallos/photos/ratings.jsonl", "--name", "photos", "--json")
        arguments += (
            "--workers",
            2,
            "--set",
            f"train.epochs={EPOCHS}",
            "--set",
            "train.patience=null",
        )
        driver = on(
            HEAD, program("kallos"), "train", "nima-tiny", *arguments, RAY_ADDRESS=f"{HEAD}:6379"
        )

        driver.wait_for("Epoch 3/", 600)
        victim = next(at for at, node in nodes.items() if node.titled("ray::RayTrainWorker"))
        assert len(nodes[victim].titled("ray::RayTrainWorker")) == 1
        nodes[victim].stop(signal.SIGKILL)
        print(f"Killed node {victim}, which held one of the two workers", flush=True)
        start_worker_node(SPARE)
        eventually(lambda: driver.process.poll() is not None, 900, lambda: driver.err)

        print(driver.err)
        trained, registry = driver.finish().json, MlflowClient(mlflow.address, mlflow.address)
        assert "Resumed from the checkpoint" in driver.err
        assert f"Epoch {EPOCHS}/{EPOCHS}" in driver.err
        assert registry.get_run(trained["run_id"]).info.status == "FINISHED"
        assert len(registry.search_model_versions()) == 1
        print("The run finished:", json.dumps(trained))


def main():
    if "KALLOS_TEST_NETWORK" in os.environ:
        keep_libraries_private()
        # Not under /tmp, which each node replaces.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            return run_the_story(Path(folder))

    from huggingface_hub import snapshot_download

    # The nodes cannot reach the hub, so they read this machine's model cache.
    snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["*.json", "*.safetensors"])
    for name in [
        name for name in os.environ if name.startswith(("KALLOS", "MLFLOW", "AWS", "RAY"))
    ]:
        del os.environ[name]
    os.environ.update(
        KALLOS_TEST_NETWORK=str(os.getpid()),
        HF_HUB_OFFLINE="1",
        AWS_ACCESS_KEY_ID="made-up-key",
        AWS_SECRET_ACCESS_KEY="made-up-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    with network():
        again = [sys.executable, "-m", "tests.lose_a_node"]
        return subprocess.run(["ip", "netns", "exec", namespace(SERVICES), *again]).returncode


if __name__ == "__main__":
    sys.exit(main())
