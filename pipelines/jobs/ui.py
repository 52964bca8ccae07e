"""MLflow's own pages, on the embedded store."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

import requests

from cluster import environment, tracking
from pipelines.jobs.serve import check_port_is_free


@contextlib.contextmanager
def mlflow_ui(port: int) -> Iterator[str]:
    """Yields the address of the runs. On loopback alone, because MLflow has no authentication."""
    check_port_is_free("127.0.0.1", port)
    page = _page_of_runs()
    command = [
        *(sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1"),
        *("--port", str(port), "--workers", "1", "--no-serve-artifacts"),
        *("--default-artifact-root", (environment.storage() / "artifacts").uri),
    ]
    variables = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # A database's address may hold a password, and anyone can read a command line.
        "MLFLOW_BACKEND_STORE_URI": environment.tracking_uri(),
    }
    server = subprocess.Popen(command, env=variables, cwd=environment.home(), process_group=0)
    address = f"http://127.0.0.1:{port}"
    try:
        while not _answers(address):
            if server.poll() is not None:
                raise RuntimeError(f"MLflow's server exited with code {server.returncode}")
            time.sleep(0.5)
        yield address + page
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _page_of_runs() -> str:
    """Those of the model that was trained last. MLflow's first page is about language models."""
    client = tracking.client()
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    latest = client.search_runs(experiments, max_results=1)
    page = f"/{latest[0].info.experiment_id}/runs" if latest else ""
    return f"/#/experiments{page}?workflowType=machine_learning"


def _answers(address: str) -> bool:
    try:
        return requests.get(f"{address}/health", timeout=5).ok
    except requests.RequestException:
        return False
