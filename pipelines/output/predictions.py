"""Each evaluated row's prediction beside its rating, as CSV."""

import re

import numpy as np

from cluster.storage import Location
from kallos.errors import Refusal
from kallos.tasks.scorer import ScoringTask
from pipelines.jobs.evaluate import Evaluation
from pipelines.output import overwriting
from pipelines.output.spreadsheet import csv_bytes

_SIGNATURE = re.compile(rb'\xef\xbb\xbfid,split(,"?predicted_[^\n]*?,"?rated_[^\n,]*)+\r\n')


def check_predictions_file(file: Location) -> None:
    overwriting.check_is_ours(file, _SIGNATURE, "a table of predictions")


def write_predictions(evaluation: Evaluation, file: Location) -> None:
    check_predictions_file(file)
    file.write(predictions_csv(evaluation))


def predictions_csv(evaluation: Evaluation) -> bytes:
    task, evaluated = evaluation.task, evaluation.evaluated
    if not isinstance(task, ScoringTask):
        raise Refusal(f"A {task.family} model predicts no ratings, so there are none to write.")
    ids, splits = (list(evaluation.selection.values(name)) for name in ("id", "split"))
    kinds = [f"{kind}_{name}" for name in task.target.attributes for kind in ("predicted", "rated")]
    pairs = np.stack([evaluated["predicted_scores"], evaluated["scores"]], axis=2).round(4)
    rows = (
        [ids[at], splits[at], *(None if np.isnan(value) else value for value in values.flat)]
        for at, values in zip(evaluated["position"], pairs, strict=True)
    )
    return csv_bytes(["id", "split", *kinds], rows)
