import signal

import pytest

from tests.support.commands import eventually
from tests.support.network import HOSTS_ADDRESS

pytestmark = pytest.mark.ray


def start_node(site, name, *more):
    address = f"--node-ip-address={HOSTS_ADDRESS}"
    return site.start(name, address, *more, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")


@pytest.fixture(scope="module")
def head(site):
    with start_node(site, "ray-head") as running:
        running.wait_for("Ray runtime started")
        yield running
        running.stop(signal.SIGKILL)


def test_a_submitted_job_scores_with_a_model_from_postgresql_and_s3(site, head, toys):
    site.register(toys.bundle("quick-tiny"), "composed")
    job = site.submit("score", "composed", toys.image_for("quick-tiny"), "--json")
    assert (job.code, '"model": "composed", "version": "1"' in job.out) == (0, True), job.out


def test_the_worker_finds_the_head(site, head):
    with start_node(site, "ray-gpu-worker", "--dashboard-agent-listen-port=0") as worker:
        worker.wait_for("Ray runtime started")
        eventually(site.workers, 60, lambda: worker.out + worker.err)
        worker.stop(signal.SIGKILL)


def test_an_output_in_the_jobs_own_folder_is_refused(site, head, tmp_path):
    job = site.submit("score", "composed", "a.png", "--out", "scores.csv", working_dir=tmp_path)
    assert (job.code, "--out scores.csv would be written in the job's" in job.out) == (1, True)
