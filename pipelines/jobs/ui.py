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
    """Yields the address. On loopback alone, because MLflow has no authentication."""
    check_port_is_free("127.0.0.1", port)
    tracking.client()
    command = [
        *(sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1"),
        *("--port", str(port), "--workers", "1", "--no-serve-artifacts"),
        *("--backend-store-uri", environment.tracking_uri()),
        *("--default-artifact-root", (environment.storage() / "artifacts").uri),
    ]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, env=variables, cwd=environment.home(), process_group=0)
    address = f"http://127.0.0.1:{port}"
    try:
        while not _answers(address):
            if server.poll() is not None:
                raise RuntimeError(f"MLflow's server exited with code {server.returncode}")
            time.sleep(0.5)
        yield address
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _answers(address: str) -> bool:
    try:
        return requests.get(f"{address}/health", timeout=5).ok
    except requests.RequestException:
        return False
