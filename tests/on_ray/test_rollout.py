"""A server under load, while replicas come and go and the champion changes."""

import contextlib
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from cluster import tracking
from pipelines.jobs.serve import free_port
from tests.support.commands import Background, eventually, program, start_kallos

pytestmark = pytest.mark.ray
CLIENTS = 12
REPLICA = "ray::ServeReplica:kallos:model-live"
REGISTER = """
import pathlib, shutil, sys, tempfile
from cluster import registry, tracking
from kallos import bundle
for number, source in enumerate(sys.argv[1:], 1):
    folder = shutil.copytree(source, pathlib.Path(tempfile.mkdtemp(), "bundle"))
    bundle.read_card(folder).model_copy(update={"name": "live"}).write(folder)
    if number == 3:
        (folder / "weights.safetensors").write_bytes(b"damaged")
    registry.register(folder, tracking.Run.create("live", "copy").id)
    shutil.rmtree(folder.parent)
"""


@contextlib.contextmanager
def load(route, image):
    """Counts replies by version, and failures by status."""
    outcomes, stop = Counter(), threading.Event()

    def call_until_stopped():
        with requests.Session() as session:
            while not stop.is_set():
                reply = session.post(route, data=image, timeout=120)
                outcomes[reply.json()["version"] if reply.ok else reply.status_code] += 1

    with ThreadPoolExecutor(CLIENTS) as threads:
        calls = [threads.submit(call_until_stopped) for _ in range(CLIENTS)]
        try:
            yield outcomes
        finally:
            stop.set()
    for call in calls:
        call.result()


@pytest.fixture(scope="module")
def server(team, zoo):
    bundles = (zoo.bundle(name) for name in ("quick-tiny", "nima-tiny", "nima-tiny"))
    with Background(
        program("python"), "-c", REGISTER, *bundles, environment=team.environment
    ) as job:
        assert job.finish().code == 0, job.err
    team.registry.set_registered_model_alias("live", "champion", "1")
    settings = ("batch_size=4", "upscale_seconds=1", "downscale_seconds=3", "poll_seconds=1")
    options = [part for setting in settings for part in ("--set", setting)]
    with team.start("serve", "live", "--port", port := free_port(), *options) as command:
        command.wait_for("Ctrl-C")
        yield f"http://127.0.0.1:{port}"
        command.interrupt()


@pytest.fixture
def call(server, zoo):
    return f"{server}/v1/models/live/score", zoo.image_for("quick-tiny").read_bytes()


def ask_ray(team, address):
    headers = {"Authorization": f"Bearer {team.environment['RAY_AUTH_TOKEN']}"}
    (reply := requests.get(address, headers=headers, timeout=60)).raise_for_status()
    return reply


def running_replicas(team):
    details = ask_ray(team, f"{team.ray.address}/api/serve/applications/")
    replicas = details.json()["applications"]["kallos"]["deployments"]["model-live"]["replicas"]
    return [replica["pid"] for replica in replicas if replica["state"] == "RUNNING"]


def prometheus(team, name):
    lines = re.findall(
        rf"^ray_{name}{{(.*)}} (\S+)$", ask_ray(team, team.metrics_address).text, re.M
    )
    return [(labels, float(value)) for labels, value in lines]


def test_replicas_follow_the_load_and_a_new_champion_loses_no_request(team, call):
    def total(name):
        return sum(value for _, value in prometheus(team, name))

    def versions(name):
        return {re.search(r'\bversion="(\w+)"', labels)[1] for labels, _ in prometheus(team, name)}

    assert len(running_replicas(team)) == 1
    with load(*call) as outcomes:
        eventually(lambda: len(running_replicas(team)) == 2, 180)
        team.registry.set_registered_model_alias("live", "champion", "2")
        eventually(lambda: outcomes["2"] > 50, 180)
        # A replica's metrics go when it does, so they are read under the load.
        for name in ("requests_total", "latency_seconds_count", "score_count", "batch_size_count"):
            eventually(lambda name=name: versions(f"kallos_{name}") == {"1", "2"}, 60, name.__str__)
        assert total("kallos_batch_size_sum") > 1.2 * total("kallos_batch_size_count")
    assert set(outcomes) == {"1", "2"}
    eventually(lambda: len(running_replicas(team)) == 1, 180)


def test_a_version_that_fails_to_load_leaves_the_old_one_serving(team, server, call):
    before = requests.post(*call, timeout=60).json()["version"]
    team.registry.set_registered_model_alias("live", "champion", "3")
    error = eventually(
        lambda: requests.get(f"{server}/v1/models", timeout=60).json()[0].get("rollout_error")
    )
    assert "live/3 failed to load" in error
    assert requests.post(*call, timeout=60).json()["version"] == before
    team.registry.set_registered_model_alias("live", "champion", before)


def test_a_killed_replica_fails_only_its_own_requests_and_returns_with_mlflow_down(team, call):
    version = requests.post(*call, timeout=60).json()["version"]
    with team.mlflow.down(), load(*call) as outcomes:
        eventually(lambda: outcomes[version] > 20)
        for replica in team.ray.running.titled(REPLICA):
            replica.kill()
        answered = outcomes[version]
        eventually(lambda: outcomes[version] > answered + 50, 180)
    assert set(outcomes) <= {version, 503}
    assert outcomes[503] <= CLIENTS


def test_on_one_machine_ingresses_share_the_port_and_all_follow_the_champion(toys, home, cli):
    """Without Serve's proxy, which the cluster above has, and without a key."""
    bundle, image = toys.bundle("quick-tiny"), toys.image_for("quick-tiny").read_bytes()
    with Background(program("python"), "-c", REGISTER, bundle, bundle) as job:
        assert job.finish().code == 0, job.err
    tracking.client().set_registered_model_alias("live", "champion", "1")
    address = f"http://127.0.0.1:{(port := free_port())}"
    settings = ("--set=ingresses=2", "--set=poll_seconds=1", "--set=max_replicas=1")
    with start_kallos("serve", "live", "--port", port, *settings) as command:
        command.wait_for("Ctrl-C")
        assert len(command.titled("ray::ServeReplica:kallos:ingress")) == 2
        assert "cannot be used" in cli("serve", "live", "--port", port).err
        for foreign in ({"Host": "site.example"}, {"Origin": "https://site.example"}):
            assert requests.get(f"{address}/v1/models", headers=foreign).status_code == 403
            assert requests.get(f"{address}/healthz", headers=foreign).status_code == 200

        route = f"{address}/v1/models/live/score"
        with load(route, image) as outcomes:
            eventually(lambda: outcomes["1"] > 20)
            tracking.client().set_registered_model_alias("live", "champion", "2")
            # Each call is a new connection, which either ingress may get.
            eventually(
                lambda: all(requests.post(route, image).json()["version"] == "2" for _ in range(20))
            )
        assert set(outcomes) == {"1", "2"}
        assert command.interrupt().code == 0
