"""Ray's own autoscaler, from a head with no CPUs and no workers."""

import contextlib
import json

import pytest
import yaml

from benchmarks.slow_s3 import delayed
from tests.support.commands import eventually
from tests.support.models import RANDOM_ENCODER
from tests.support.services import confined_to

pytestmark = pytest.mark.ray
CONFIG = {
    "cluster_name": "kallos",
    "max_workers": 2,
    "idle_timeout_minutes": 0.2,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 3}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
}


@pytest.fixture(scope="module")
def cluster(site):
    """Its nodes may touch only what is under KALLOS_STORAGE."""
    with contextlib.ExitStack() as stack:
        proxy = delayed("http://127.0.0.1:8333", 0, allows=confined_to("team/kallos"))
        variables = site.settings | {
            "AWS_ENDPOINT_URL": site.network.call(stack.enter_context, proxy),
            "KALLOS_STORAGE": "s3://kallos/team/kallos",
            "KALLOS_API_KEY": site.shell["KALLOS_API_KEY"],
        }
        yield stack.enter_context(site.autoscaling(CONFIG, variables))


def test_a_submitted_pipeline_gets_its_workers_and_they_go_again(site, cluster, toys, tmp_path):
    learning = {"data": "${rated}", "name": "grown", "set": RANDOM_ENCODER | {"train.epochs": 2}}
    steps = {
        "rated": {"ingest": {"source": str(next((toys.folder / "photos").glob("*.jsonl")))}},
        "search": {"sweep": {"sweep": "rates.yaml"} | learning},
        "model": {"train": {"recipe": "nima-tiny", "tuned_by": "search"} | learning},
        "test": {"evaluate": {"model": "${model}", "data": "${rated}"}},
        "service": {"serve": {"models": ["${model}"]}},
    }
    sweep = {"recipe": "nima-tiny", "space": {"train.learning_rate": {"grid": [1e-3]}}}
    (tmp_path / "rates.yaml").write_text(yaml.safe_dump(sweep))
    (tmp_path / "all.yaml").write_text(yaml.safe_dump({"steps": steps}, sort_keys=False))
    assert site.workers() == []

    # With no --working-dir: these nodes share a disk, and each would replace the others' copy.
    job = site.submit("pipeline", tmp_path / "all.yaml", "--json")
    assert job.code == 0, job.out + job.err
    assert "The sweep with 1 worker(s) a trial is waiting for 3 CPU(s)" in job.out
    (line,) = (line for line in job.out.splitlines() if line.startswith('{"steps"'))
    done = json.loads(line)["steps"]
    assert [trial["status"] for trial in done["search"]["trials"]] == ["finished"]
    assert (done["model"]["value"], done["test"]["rows"]) == ("grown/2", 6)
    assert site.score("grown", toys.image_for("nima-tiny"))["version"] == "2"
    assert site.workers()

    site.ray("/api/serve/applications/", "DELETE")
    eventually(lambda: not site.workers(), 120, site.workers)


def test_what_the_autoscaler_can_never_add_is_refused(site, cluster):
    ask = "from cluster import capacity; import ray; ray.init(); capacity.plan_workers(1, 'It')"
    refused = site.run("env", "RAY_ADDRESS=127.0.0.1:6379", "KALLOS_GPUS=1", "python", "-c", ask)
    assert "is waiting for 1 GPU(s) and 2 CPU(s)" in refused.err
    assert "needs 1 GPU(s) and 2 CPU(s), and the cluster cannot grow to that" in refused.err


def test_storage_on_the_head_is_refused_before_any_worker_has_come(site, cluster, toys, tmp_path):
    variables = ("RAY_ADDRESS=127.0.0.1:6379", f"KALLOS_STORAGE={tmp_path}")
    table = next((toys.folder / "photos").glob("*.jsonl"))
    refused = site.run("env", *variables, "kallos", "ingest", table, "--out", "s3://kallos/never")
    assert (refused.code, site.workers()) == (2, [])
    assert "can grow to several nodes, and KALLOS_STORAGE" in refused.err
