"""MLflow runs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from PIL import Image

from cluster import environment
from cluster.reachability import Unreachable as Unreachable
from cluster.reachability import check_reachable
from cluster.relocation import follow_storage
from cluster.storage import S3_RETRIES
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics, flatten

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MOST_METRICS_A_CALL = 1000
_LONGEST_NAME = 250


def client() -> MlflowClient:
    return _client(environment.tracking_uri())


@functools.cache
def _client(uri: str) -> MlflowClient:
    environment.keep_libraries_private()
    # MLflow stores artifacts through boto3, which would give up on an outage within seconds.
    os.environ.setdefault("AWS_RETRY_MODE", "standard")
    os.environ.setdefault("AWS_MAX_ATTEMPTS", str(S3_RETRIES))
    import mlflow

    check_reachable(uri)
    # MLflow also exports the address, where it would pass for the user's own setting.
    was_set = bool(os.environ.get("MLFLOW_TRACKING_URI"))
    mlflow.set_tracking_uri(uri)
    if not was_set:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
    # Two commands must not create the embedded store's tables at once.
    with FileLock(environment.home() / "mlflow.lock"):
        opened = mlflow.MlflowClient(uri, uri)
        if not was_set and (storage := environment.storage()).is_local:
            follow_storage(Path(uri.removeprefix("sqlite:///")), Path(storage.path))
        return opened


class Run:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._unsent: list[Any] = []

    @classmethod
    def create(cls, experiment: str, name: str, parent: str | None = None) -> Run:
        tags = {"mlflow.parentRunId": parent} if parent else {}
        run = client().create_run(_experiment_id(experiment), tags=tags, run_name=name)
        return cls(run.info.run_id)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """End the run with the status that it earned."""
        self.start()
        try:
            yield
        except BaseException as error:
            self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.end("FINISHED")

    def start(self) -> None:
        client().update_run(self.id, status="RUNNING")

    def end(self, status: str) -> None:
        self._send_metrics()
        client().set_terminated(self.id, status)

    def log_params(self, params: dict[str, Any]) -> None:
        from mlflow.entities import Param

        listed = [Param(key, str(value)) for key, value in flatten(params).items()]
        client().log_batch(self.id, params=listed)

    def tags(self) -> dict[str, str]:
        return client().get_run(self.id).data.tags

    def set_tags(self, tags: dict[str, Any]) -> None:
        for key, value in tags.items():
            client().set_tag(self.id, key, value)

    def log_metrics(self, metrics: Metrics, step: int = 0) -> None:
        """Never raises: what MLflow does not take now is sent with the next."""
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._unsent += [
            Metric(_metric_name(name), float(value), now, step)
            for name, value in flatten(metrics).items()
            if math.isfinite(value)
        ]
        self._send_metrics()

    def log_document(self, name: str, document: dict[str, Any]) -> None:
        client().log_dict(self.id, document, name)

    def log_pictures(self, pictures: dict[str, Image.Image]) -> None:
        for name, picture in pictures.items():
            client().log_image(self.id, picture, artifact_file=f"plots/{name}.png")

    def _send_metrics(self) -> None:
        from mlflow.exceptions import MlflowException

        while batch := self._unsent[:_MOST_METRICS_A_CALL]:
            try:
                client().log_batch(self.id, metrics=batch)
            except MlflowException as error:
                logging.getLogger(__name__).exception("MLflow did not take the metrics")
                # It would reject these again, and with them every later one.
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    return
            del self._unsent[: len(batch)]


def _metric_name(name: str) -> str:
    """Attributes are named by users, and MLflow takes only a short path of a few characters."""
    plain = "".join(letter if letter.isalnum() or letter in "/_- " else "_" for letter in name)
    path = "/".join(part or "_" for part in plain.split("/"))
    if len(path) <= _LONGEST_NAME:
        return path
    # The digest keeps apart two names that differ only in what is cut.
    ending = f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return path[: _LONGEST_NAME - len(ending)] + ending


def _experiment_id(name: str) -> str:
    if found := client().get_experiment_by_name(name):
        if found.lifecycle_stage == "deleted":
            raise Refusal(f"The MLflow experiment {name!r} was deleted. Restore it, or rename.")
        return found.experiment_id
    storage = environment.storage()
    # A server could not read a folder on this machine, so it chooses a place itself.
    server_chooses = environment.has_tracking_server() and storage.is_local
    location = None if server_chooses else (storage / "artifacts" / name).uri
    return client().create_experiment(name, artifact_location=location)
