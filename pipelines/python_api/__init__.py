"""What `kallos.train`, `kallos.evaluate` and `kallos.load` by name do for a program or notebook.

Ray and MLflow read and set environment variables, and Ray takes over signals and the current
folder. So each job runs in a process of its own, and leaves its caller's as it was.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from cluster import environment
from pipelines.python_api import jobs
from pipelines.python_api.process import call
from pipelines.python_api.sources import Data, Options, as_source

if TYPE_CHECKING:
    from pipelines.jobs.evaluate import Evaluated
    from pipelines.jobs.train import Trained


def train(
    data: Data,
    name: str,
    recipe: str | os.PathLike[str] = "quick",
    *,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    gpus: int | None = None,
    run: str | None = None,
    **options: Unpack[Options],
) -> Trained:
    """Train on a DataFrame, or on what `--data` takes, and register a new version of `name`.

    `settings` is `--set`, as in {"train.epochs": 3}. The rest are `kallos train`'s options.
    """
    with as_source(data, options) as source:
        return call(jobs.train, source, name, os.fspath(recipe), settings, workers, run, gpus=gpus)


def evaluate(
    model: str | os.PathLike[str],
    data: Data,
    *,
    split: Literal["train", "val", "test", "all"] = "test",
    missing_rate: float = 0,
    report: str | os.PathLike[str] | None = None,
    gpus: int | None = None,
    **options: Unpack[Options],
) -> Evaluated:
    """Measure NAME, NAME@alias, NAME/3 or a bundle folder on rows that it did not train on."""
    file = os.fspath(report) if report else None
    with as_source(data, options) as source:
        return call(jobs.evaluate, os.fspath(model), source, split, missing_rate, file, gpus=gpus)


def tracking_uri() -> str:
    """Where the registry is, for `mlflow.set_tracking_uri`."""
    return environment.tracking_uri()


def bundle_of(model: str) -> Path:
    return call(jobs.bundle_of, model)
