"""Summing up a finished training as the evidence that its bundle keeps."""

import hashlib

import numpy as np

from cluster.data.dataset import DataSet
from cluster.data.manifest import SPLITS
from kallos.data.rows import Rows, count
from kallos.evaluation.bootstrap import bootstrap_intervals
from kallos.evaluation.evidence import CROSS_VALIDATION, CrossValidated, Estimate, Evidence
from kallos.tasks.task import CrossValidation, Task
from training.preparation import Prepared


def gather(prepared: Prepared, fitted: CrossValidation | None, val: Rows) -> Evidence:
    task, cross_validated, headline = prepared.task, None, None
    if fitted:
        rows = fitted.held_out
        cross_validated = CrossValidated(
            rows=count(rows),
            metrics=task.metrics(rows),
            intervals=bootstrap_intervals(task.metrics, rows, out_of_fold=True),
            learning_curve=fitted.learning_curve,
        )
        interval = cross_validated.intervals[task.selection_metric]
        headline = estimate(task, rows, interval, CROSS_VALIDATION)
    elif val:
        headline = estimate(task, val, bootstrap_intervals(task.selection_value, val), "val")
    return Evidence(
        headline=headline,
        cross_validated=cross_validated,
        train_rows=len(prepared.splits["train"]),
        data_rows=sum(prepared.dataset.manifest.splits.values()),
        ratings_digest=_ratings_digest(prepared.dataset),
    )


def estimate(task: Task, evaluated: Rows, interval: list[float], source: str) -> Estimate | None:
    return Estimate.if_defined(
        task.selection_value(evaluated),
        interval,
        metric=task.main_metric(evaluated),
        rows=count(evaluated),
        source=source,
        chance=task.chance(evaluated),
    )


def _ratings_digest(dataset: DataSet) -> str | None:
    """It ignores which image has which rating, so that saving the images again changes nothing."""
    if dataset.manifest.target is None:
        return None
    scores = np.sort(dataset.select(*SPLITS).labels()["scores"], axis=None)
    return hashlib.sha256(scores[~np.isnan(scores)].round(4).tobytes()).hexdigest()[:16]
