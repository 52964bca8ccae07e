"""The evaluate job: a model's figures on one split, over every unseen row exactly once."""

from collections.abc import Set
from dataclasses import dataclass

from pydantic import BaseModel

from cluster import registry
from cluster.console import say
from cluster.data.dataset import SPLITS, DataSet, Selection
from cluster.executor import Executor
from kallos import bundle
from kallos.data.rows import Rows, count
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics, bootstrap_intervals
from kallos.predictor import Predictor
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task
from pipelines.ingest.job import Data, open_data
from training.assessment import Assessment, assess
from training.precompute import reader_for
from training.preparation import check_inputs


class FailedRow(BaseModel):
    id: str
    error: str


class Evaluated(BaseModel):
    """What `--json` prints."""

    model: str
    version: str | None
    split: str
    rows: int
    failed: list[FailedRow]
    seen_in_training: int
    seen_in_pretraining: int
    metrics: Metrics
    intervals: Metrics
    baseline: Metrics
    rater_agreement: dict[str, float]
    data_fingerprint: str


@dataclass(frozen=True)
class Evaluation:
    task: Task
    selection: Selection
    evaluated: Rows
    summary: Evaluated


def evaluate(model: str, data: Data, split: str = "test", missing_rate: float = 0) -> Evaluation:
    folder = registry.bundle_of(model)
    predictor, seen = Predictor(folder, "cpu"), bundle.read_seen(folder)
    card, task = predictor.card, predictor.task
    with Executor() as executor:
        dataset = open_data(data, executor)
        check_inputs(task, dataset, f"The model {card.name}")
        selection = _unseen_rows(dataset, split, seen.rated, missing_rate)
        assessment = assess_bundle(predictor, selection, executor)

    comparable = _on_one_scale(task, selection.target)
    if not comparable:
        say("The model and the data have different scales, so only correlations are reported.")

    def measure(rows: Rows) -> Metrics:
        return task.metrics(rows) if comparable else _correlations(task.metrics(rows))

    rows, ids = assessment.rows, list(selection.values("id")) if assessment.failures else []
    summary = Evaluated(
        model=card.name,
        version=card.version,
        split=split,
        rows=count(rows),
        failed=[FailedRow(id=ids[at], error=error) for at, error in assessment.failures.items()],
        seen_in_training=selection.left_out,
        seen_in_pretraining=selection.without(seen.pixels_only).left_out,
        metrics=measure(rows),
        intervals=bootstrap_intervals(measure, rows),
        baseline=task.baseline(rows) if comparable else {},
        rater_agreement=dataset.manifest.rater_agreement,
        data_fingerprint=dataset.manifest.fingerprint,
    )
    return Evaluation(task, selection, rows, summary)


def assess_bundle(predictor: Predictor, selection: Selection, executor: Executor) -> Assessment:
    if isinstance(predictor.task, ScoringTask):
        _check_targets_meet(predictor.task.target, selection.target)
    return assess(predictor, reader_for(predictor, [selection], executor), selection, executor)


def _unseen_rows(dataset: DataSet, split: str, seen: Set[str], missing_rate: float) -> Selection:
    splits = SPLITS if split == "all" else (split,)
    selection = dataset.select(*splits, without=seen, missing_rate=missing_rate)
    if selection.left_out and not len(selection):
        raise Refusal(
            f"All {selection.left_out} rows of the {split} split were seen in training, "
            "so none is left to evaluate on."
        )
    if not len(selection):
        raise Refusal(f"The {split} split is empty. Choose another --split, or --split all.")
    return selection


def _check_targets_meet(model: Target, data: Target | None) -> None:
    if data is None:
        raise Refusal("The data set has no ratings to compare the scores with.")
    if not set(model.names) & set(data.names):
        raise Refusal(f"The model predicts {model.describe()}; the data has {data.describe()}.")


def _on_one_scale(task: Task, data: Target | None) -> bool:
    if not isinstance(task, ScoringTask) or data is None:
        return True
    return None in (task.target.scale, data.scale) or task.target.scale == data.scale


def _correlations(metrics: Metrics) -> Metrics:
    return {
        name: _correlations(value) if isinstance(value, dict) else value
        for name, value in metrics.items()
        if isinstance(value, dict) or name in ("srcc", "plcc")
    }
