"""The evaluate job: a model's figures on one split, over every unseen row exactly once."""

import math
import statistics
from collections.abc import Set
from dataclasses import dataclass

from pydantic import BaseModel

from cluster import registry
from cluster.data.dataset import DataSet
from cluster.data.manifest import SPLITS
from cluster.data.raters import CHOICES, Rater
from cluster.data.selection import Selection
from cluster.executor import Executor
from kallos import bundle
from kallos.data.judgements import unpack_pairs
from kallos.data.rows import Rows, count
from kallos.data.targets import Question, Target
from kallos.errors import Refusal
from kallos.evaluation.bootstrap import bootstrap_intervals
from kallos.evaluation.evidence import CrossValidated, Estimate, Evidence
from kallos.evaluation.metrics import FREE_OF_SCALE, Metrics
from kallos.predictor import Predictor
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task
from pipelines.ingest.job import Data, open_data
from training.assessment import Assessment, assess
from training.evidence import estimate
from training.precompute import reader_for
from training.preparation import check_inputs

# A split with this many rows speaks for itself. With fewer, cross-validation is better founded.
_ENOUGH_ROWS_TO_LEAD = 100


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
    # The best-founded figure: the split's, or on the model's own data its cross-validated one.
    headline: Estimate | None
    metrics: Metrics
    intervals: Metrics
    baseline: Metrics
    # By attribute, the rating above which a row counts as good.
    thresholds: dict[str, float]
    cross_validated: CrossValidated | None
    rater_agreement: dict[str, float]
    raters: list[Rater] = []
    # On choices between pairs: how many are between two of these rows.
    choices: int | None = None
    # About the most correlation with these mean ratings that their own noise allows. For choices,
    # the accuracy of a ranking made from the other raters' choices.
    ceiling: float | None
    notes: list[str]
    data_fingerprint: str


@dataclass(frozen=True)
class Evaluation:
    predictor: Predictor
    selection: Selection
    evaluated: Rows
    summary: Evaluated

    @property
    def task(self) -> Task:
        return self.predictor.task


def evaluate(model: str, data: Data, split: str = "test", missing_rate: float = 0) -> Evaluation:
    folder = registry.bundle_of(model)
    predictor, seen = Predictor(folder, "cpu"), bundle.read_seen(folder)
    card, task = predictor.card, predictor.task
    with Executor() as executor:
        dataset = open_data(data, executor)
        check_inputs(task, dataset, f"The model {card.name}")
        selection = _unseen_rows(dataset, split, seen.rated, missing_rate)
        assessment = assess_bundle(predictor, selection, executor)

    comparable, notes = _compare_questions(task, dataset)

    def measure(rows: Rows) -> Metrics:
        return task.metrics(rows) if comparable else _correlations(task.metrics(rows))

    rows, ids = assessment.rows, list(selection.values("id")) if assessment.failures else []
    intervals, evidence = bootstrap_intervals(measure, rows), Evidence.of(card.provenance)
    headline = estimate(task, rows, intervals[task.main_metric(rows)], split)
    is_own_data = card.provenance.get("data_fingerprint") == dataset.manifest.fingerprint
    if evidence and evidence.cross_validated and is_own_data and count(rows) < _ENOUGH_ROWS_TO_LEAD:
        headline = max(
            filter(None, (headline, evidence.headline)), key=lambda e: e.rows, default=None
        )
    scorer = task if isinstance(task, ScoringTask) else None
    summary = Evaluated(
        model=card.name,
        version=card.version,
        split=split,
        rows=count(rows),
        failed=[FailedRow(id=ids[at], error=error) for at, error in assessment.failures.items()],
        seen_in_training=selection.left_out,
        seen_in_pretraining=selection.without(seen.pixels_only).left_out,
        metrics=measure(rows),
        headline=headline,
        intervals=intervals,
        thresholds=dict(zip(scorer.target.attributes, scorer.thresholds, strict=True))
        if scorer
        else {},
        cross_validated=evidence.cross_validated if evidence else None,
        ceiling=_ceiling(scorer.target, dataset) if scorer else None,
        notes=notes,
        baseline=task.baseline(rows) if comparable else {},
        raters=dataset.list_raters(),
        choices=len(unpack_pairs(rows["choices"], rows["key"]).a) if "choices" in rows else None,
        rater_agreement=dataset.manifest.rater_agreement,
        data_fingerprint=dataset.manifest.fingerprint,
    )
    return Evaluation(predictor, selection, rows, summary)


def assess_bundle(predictor: Predictor, selection: Selection, executor: Executor) -> Assessment:
    check_targets_meet(predictor.task, selection.target)
    return assess(predictor, reader_for(predictor, [selection], executor), selection, executor)


def _unseen_rows(dataset: DataSet, split: str, seen: Set[str], missing_rate: float) -> Selection:
    splits = SPLITS if split == "all" else (split,)
    selection = dataset.select(*splits, without=seen, missing_rate=missing_rate)
    if selection.left_out and not len(selection):
        raise Refusal(
            f"All {selection.left_out} rows of the {split} split were seen in training, "
            "themselves, as copies or by their group, so none is left to evaluate on."
        )
    if not len(selection):
        raise Refusal(f"The {split} split is empty. Choose another --split, or --split all.")
    return selection


def check_targets_meet(task: Task, data: Target | None) -> None:
    if not isinstance(task, ScoringTask):
        return
    if data is None:
        raise Refusal("The data set has no ratings to compare the scores with.")
    if set(task.target.columns_in(data)) == {None}:
        raise Refusal(
            f"The model predicts {task.target.describe()}; the data has {data.describe()}."
        )


def _compare_questions(task: Task, dataset: DataSet) -> tuple[bool, list[str]]:
    """Whether errors can be measured as well as correlations, and what a reader must be told."""
    if not isinstance(task, ScoringTask) or (target := dataset.manifest.target) is None:
        return True, []
    shared = [column for column in task.target.columns_in(target) if column is not None]
    ours, theirs = (
        task.question,
        Question.of(target, dataset.select(*SPLITS).labels()["scores"][:, shared]),
    )
    difference = f"The model learned {ours.describe()}, and the data has {theirs.describe()}"
    if not ours.is_on_the_scale_of(theirs):
        return False, [f"{difference}. The scales differ, so only the ranking is measured."]
    return True, [] if ours.is_about_the_same(theirs) else [f"{difference}."]


def _ceiling(model: Target, dataset: DataSet) -> float | None:
    """A perfect model's correlation with a mean rating is the root of that mean's reliability."""
    target, agreement = dataset.manifest.target, dataset.manifest.rater_agreement
    assert target is not None
    if target.kind == "choices":
        return agreement.get(CHOICES)
    names = [target.names[column] for column in model.columns_in(target) if column is not None]
    if not agreement.keys() >= set(names):
        return None
    return statistics.mean(math.sqrt(max(agreement[name], 0)) for name in names)


def _correlations(metrics: Metrics) -> Metrics:
    return {
        name: _correlations(value) if isinstance(value, dict) else value
        for name, value in metrics.items()
        if isinstance(value, dict) or name in FREE_OF_SCALE
    }
