"""Ray for the length of a command: the cluster at RAY_ADDRESS, or a private one on loopback."""

import contextlib
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ray

from cluster import capacity, environment, interruption, ray_internals
from cluster.console import say, say_why_on_the_cpu
from kallos.errors import Refusal

# With this file in its home folder, Ray's head does not probe cloud metadata services.
_BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
# Here Ray shares a few cores with the model, and each of its chores holds up the model's threads.
_QUIETER = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "500",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "30000",
}


@contextlib.contextmanager
def ray_session(cpus: int = 2, dashboard: bool = False) -> Iterator[None]:
    """`cpus` is how many the work must be able to reserve. Sessions nest: the outermost counts."""
    if ray.is_initialized():
        yield
        return
    # The folder holds Ray's sockets, whose paths must be short.
    with tempfile.TemporaryDirectory(
        prefix="kallos-", dir=os.environ.get("RAY_TMPDIR", "/tmp"), ignore_cleanup_errors=True
    ) as scratch:
        try:
            # Ray puts the current folder on the workers' path, where a user's `training.py`
            # would hide our package.
            with contextlib.chdir(scratch):
                if address := environment.ray_address():
                    _attach(address)
                else:
                    _start_embedded(Path(scratch), cpus, dashboard)
            # Ray has just installed a handler of its own.
            interruption.stop_as_on_ctrl_c()
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _attach(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise Refusal(f"The Ray cluster at {address} cannot be reached: {error}") from error
    capacity.require_shared(environment.storage(), "KALLOS_STORAGE")
    if capacity.may_have_several_nodes() and not environment.is_tracking_shared():
        raise Refusal(
            "The cluster has or can grow to several nodes, and runs in SQLite would be stranded "
            "on one of them. Set MLFLOW_TRACKING_URI to an MLflow server."
        )


def _start_embedded(scratch: Path, cpus: int, dashboard: bool) -> None:
    assert not ray_internals.swaps_loopback_for_the_lan(), (
        "call environment.keep_libraries_private() before Ray is imported"
    )
    say("Starting Ray on this machine")
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if Path("/sys/class/net").exists() else "lo0")
    for name, value in _QUIETER.items():
        os.environ.setdefault(name, value)
    os.environ[capacity.EMBEDDED_CORES] = str(cores := ray_internals.machine_cores())
    gpus = _usable_gpus()
    real_home = Path.home()
    os.environ["HOME"] = str(_private_home(scratch / "home", real_home))
    try:
        ray.init(
            address="local",
            # Reservations beyond the real cores keep a small machine from waiting for ever.
            num_cpus=max(cores, cpus),
            num_gpus=gpus,
            include_dashboard=dashboard,
            dashboard_host="127.0.0.1",
            logging_level=logging.WARNING,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(scratch),
        )
    finally:
        os.environ["HOME"] = str(real_home)


def _usable_gpus() -> int:
    """Ray also counts Apple's GPU, and a card whose driver is too old for torch."""
    if not (counted := ray_internals.machine_gpus()):
        return 0
    from kallos.compute.devices import why_no_gpu

    if not (reason := why_no_gpu()):
        return counted
    say_why_on_the_cpu(reason)
    environment.set_wanted_gpus(0)
    return 0


def _private_home(folder: Path, real_home: Path) -> Path:
    """A home of Ray's own, in which workers still find the user's AWS files and model cache."""
    folder.mkdir()
    (folder / _BOOTSTRAP_CONFIG).write_text("{}")
    for name in (".aws", ".cache", ".config", ".local", ".mlflow", "Library"):
        if (real_home / name).exists():
            (folder / name).symlink_to(real_home / name)
    return folder
