"""Whether a model answers in fp16 on a GPU as it does in fp32 on a CPU."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cluster.console import say
from cluster.data.selection import Selection
from cluster.executor import Executor
from kallos.compute import precision
from kallos.compute.inference import Inference
from kallos.data.rows import Row, Rows
from kallos.errors import attempt
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task

_ROWS = 32
# Of how far the features of different pictures lie apart. No head exists yet to judge them by.
_MOST_FEATURE_ERROR = 0.01


def features_hold(task: Task, rows: Selection, executor: Executor) -> bool:
    """Whether its precomputed columns may be computed in fp16."""
    if not (task.precomputed and _can_be_checked(task, rows, executor)):
        return False
    sample = _sample(task, rows)
    for number, column in enumerate(task.precomputed):
        # A carried model stays in fp32.
        if isinstance(column.network, Task):
            continue
        exact, rounded = _in_both(task, partial(_features, number), sample, executor)
        spread = np.linalg.norm(exact - exact.mean(axis=0))
        if not np.linalg.norm(rounded - exact) <= _MOST_FEATURE_ERROR * spread:
            say(f"Computing in fp32, because fp16 was not shown to keep the {column.name}")
            return False
    return True


def score_error(task: Task, rows: Selection, executor: Executor) -> float | None:
    """The most that fp16 moves a score, as a share of the ratings' spread. None without a GPU."""
    if not _can_be_checked(task, rows, executor):
        return None
    assert isinstance(task, ScoringTask)
    exact, rounded = _in_both(task, _scores, _sample(task, rows), executor)
    error = float((np.abs(rounded - exact) / task.ratings.spreads).max())
    if not precision.fp16_holds(error):
        effect = f"moves its scores by {error:.1%} of the ratings' spread"
        say(
            "This version will score more slowly on a GPU, in fp32, because fp16 "
            + (effect if math.isfinite(error) else "overflows in it, fails, or could not be tried")
        )
    return error if math.isfinite(error) else None


def _can_be_checked(task: Task, rows: Selection, executor: Executor) -> bool:
    is_scorer = isinstance(task, ScoringTask)
    return is_scorer and len(rows) > 0 and executor.device() in precision.FP16_DEVICES


def _features(column: int, task: Task, batch: Rows) -> np.ndarray:
    return task.precomputed[column].for_callers(batch)


def _scores(task: Task, batch: Rows) -> np.ndarray:
    assert isinstance(task, ScoringTask)
    return task.predict(task.collate(batch))["predicted_scores"]


def _sample(task: Task, rows: Selection) -> list[Row]:
    """Rows are stored in the order of their hashes, so the first are as good as drawn."""
    first, preprocessing = rows.where(np.arange(len(rows)) < _ROWS), task.preprocessing
    images = first.values("image") if preprocessing.image_sizes else [None] * len(first)
    pairs = zip(images, first.values("comments"), strict=True)
    decoded = (attempt(preprocessing.row, *pair) for pair in pairs)
    return [row for row in decoded if not isinstance(row, Exception)]


def _in_both(
    task: Task, compute: Callable[[Task, Rows], np.ndarray], sample: list[Row], executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """The values in fp32 on this CPU, and in fp16 wherever the GPU is. NaN if either failed."""

    def values(model: Inference, rows: list[Row]) -> np.ndarray:
        # A cluster's GPU may turn out unusable, and a check that ran in fp32 would prove nothing.
        if model.allows_fp16 and model.task.device.type not in precision.FP16_DEVICES:
            return np.full((len(rows), 1), np.nan)
        found = model.run(lambda batch: list(compute(model.task, batch)), rows)
        failed = model.has_overflowed or any(isinstance(value, Exception) for value in found)
        return np.full((len(rows), 1), np.nan) if failed else np.array(found).reshape(len(rows), -1)

    in_fp16 = Inference(task, allows_fp16=True)
    (rounded,) = executor.run_model(in_fp16, [sample], lambda rows: [rows], values, len(sample))
    return values(Inference(task).to("cpu"), sample), rounded
