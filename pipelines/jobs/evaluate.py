"""The evaluate job: a model's figures on one split, over every unseen row exactly once."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any

from cluster import capacity, registry
from cluster.console import progress_bar, say
from cluster.data.dataset import SPLITS, DataSet, Piece, Selection
from cluster.ray_session import ray_session
from kallos import bundle
from kallos.data.rows import Rows, concatenate, count
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics, bootstrap_intervals
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task
from training import loop
from training.inference import run_model
from training.precompute import reader_for
from training.preparation import check_inputs


@dataclass
class Evaluation:
    task: Task
    selection: Selection
    evaluated: Rows
    # What `--json` prints.
    summary: dict[str, Any]


def evaluate(
    model: str, open_data: Callable[[], DataSet], split: str = "test", missing_rate: float = 0
) -> Evaluation:
    folder = registry.bundle_of(model)
    card, seen, task = bundle.read_card(folder), bundle.read_seen(folder), bundle.load_task(folder)
    with ray_session():
        dataset = open_data()
        capacity.require_shared(dataset.location, "the data set")
        check_inputs(task, dataset, f"The model {card.name}")
        selection = _unseen_rows(dataset, split, seen.rated, missing_rate)
        evaluated = evaluate_rows(task, selection)

    comparable = _on_one_scale(task, selection.target)
    if not comparable:
        say("The model and the data have different scales, so only correlations are reported.")

    def measure(rows: Rows) -> Metrics:
        return task.metrics(rows) if comparable else _correlations(task.metrics(rows))

    summary = {
        "model": card.name,
        "version": card.version,
        "split": split,
        "rows": count(evaluated),
        "seen_in_training": selection.left_out,
        "seen_in_pretraining": sum(
            not seen.pixels_only.isdisjoint(m) for m in selection.keys_by_row()
        ),
        "metrics": measure(evaluated),
        "intervals": bootstrap_intervals(measure, evaluated),
        "baseline": task.baseline(evaluated) if comparable else {},
        "rater_agreement": dataset.manifest.rater_agreement,
        "data_fingerprint": dataset.manifest.fingerprint,
    }
    return Evaluation(task, selection, evaluated, summary)


def evaluate_rows(task: Task, selection: Selection) -> Rows:
    model_target = task.target if isinstance(task, ScoringTask) else None
    if model_target:
        _check_targets_meet(model_target, selection.target)
    reader = reader_for(task, [selection])
    data_target = selection.target

    def read(piece: Piece) -> Iterator[Rows]:
        rows = reader.read(piece)
        yield model_target.align(rows, data_target) if model_target and data_target else rows

    parts, done = [], 0
    with progress_bar("Evaluating", len(selection)) as show:
        for part in run_model(task, selection.pieces, read, loop.evaluate_batch):
            parts.append(part)
            show(done := done + count(part))
    assert done == len(selection), "every row is assessed exactly once"
    return concatenate(parts)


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
