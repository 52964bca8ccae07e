"""The compare job: two models on the rows for which both can give a fair prediction."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cluster import registry
from cluster.data.dataset import DataSet
from cluster.data.manifest import SPLITS
from cluster.data.selection import Selection
from cluster.executor import Executor
from kallos import bundle
from kallos.data.rows import Rows, concatenate, take
from kallos.errors import Refusal
from kallos.evaluation import comparison
from kallos.evaluation.comparison import Comparison, Measure, Standing
from kallos.evaluation.evidence import Evidence
from kallos.predictor import Predictor
from kallos.tasks.scorer import ScoringTask
from pipelines.ingest.job import Data, open_data
from pipelines.jobs.evaluate import assess_bundle, check_targets_meet
from training.preparation import check_inputs

# With fewer fair rows in `val`, those of `train` are compared too.
_ENOUGH_VAL_ROWS = 500


class Compared(Comparison):
    # Each as NAME/VERSION.
    models: tuple[str, str]


class NoFairRows(Refusal):
    pass


def compare(first: str, second: str, data: Data, split: str | None = None) -> Compared:
    contenders = [Contender(registry.bundle_of(model)) for model in (first, second)]
    with Executor() as executor:
        return compare_on(contenders, open_data(data, executor), executor, split)


class Contender:
    def __init__(self, folder: Path) -> None:
        self.predictor = Predictor(folder, "cpu")
        self.task, self.card = self.predictor.task, self.predictor.card
        self.trained_on = bundle.read_seen(folder).trained_on(self.task.learns_from_people)
        self.held_out = bundle.read_held_out(folder)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.card.name, self.card.version)))

    @property
    def is_from_prompts(self) -> bool:
        return isinstance(self.task, ScoringTask) and self.task.target.kind == "prompts"

    def standing(self) -> Standing:
        if (evidence := Evidence.of(self.card.provenance)) is None:
            # Format version 1 kept no interval, and one plain hash for each training row.
            rows = sum(":" not in key for key in self.trained_on)
            return Standing(math.inf, rows, ratings=None)
        lead = evidence.headline.lead if evidence.headline else 0
        return Standing(lead, evidence.train_rows, (evidence.data_rows, evidence.ratings_digest))

    def is_fair(self, rows: Selection) -> np.ndarray:
        """For each row: whether it is new to the model, or has an out-of-fold prediction."""
        if not (self.held_out and len(rows)):
            return rows.are_new(self.trained_on)
        return rows.are_new(self.trained_on) | np.isin(rows.labels()["key"], self.held_out["key"])

    def evaluate(self, rows: Selection, executor: Executor) -> Rows:
        """Fair rows, each with its `position`, and `is_new`. Those that fail are left out."""
        is_new, parts = rows.are_new(self.trained_on), []
        if is_new.any():
            live = assess_bundle(self.predictor, rows.where(is_new), executor).rows
            parts.append(live | {"position": np.flatnonzero(is_new)[live["position"]]})
        if not is_new.all():
            assert isinstance(self.task, ScoringTask) and rows.target
            labels = self.task.target.align(take(rows.labels(), ~is_new), rows.target)
            order = np.argsort(self.held_out["key"])
            stored = order[np.searchsorted(self.held_out["key"], labels["key"], sorter=order)]
            parts.append(
                labels | take(self.held_out, stored) | {"position": np.flatnonzero(~is_new)}
            )
        shared = set(parts[0]).intersection(*parts)
        joined = concatenate([{name: part[name] for name in shared} for part in parts])
        joined["is_new"] = is_new[joined["position"]]
        return take(joined, np.argsort(joined["position"]))

    def measure(self, evaluated: Rows) -> Measure:
        chance = self.task.chance(evaluated)

        def on(positions: np.ndarray) -> float:
            # A model that gives every row one score has no SRCC, and has learned nothing.
            value = self.task.selection_value(take(evaluated, positions))
            return chance if math.isnan(value) else value

        return on


def compare_on(
    contenders: Sequence[Contender], dataset: DataSet, executor: Executor, split: str | None = None
) -> Compared:
    first, second = contenders
    if not first.task.is_comparable_with(second.task):
        raise Refusal(
            f"{first} is for {first.task.objective}, and {second} is for {second.task.objective}."
        )
    for contender in contenders:
        check_inputs(contender.task, dataset, str(contender))
        check_targets_meet(contender.task, dataset.manifest.target)

    def fair_rows(*splits: str) -> Selection:
        rows = dataset.select(*splits)
        return rows.where(first.is_fair(rows) & second.is_fair(rows))

    rows = fair_rows(*(SPLITS if split == "all" else [split or "val"]))
    if split is None and len(rows) < _ENOUGH_VAL_ROWS:
        rows = fair_rows("train", "val")
    if not len(rows):
        raise NoFairRows("No row is left to compare them on: one or the other trained on each.")

    evaluated = [contender.evaluate(rows, executor) for contender in contenders]
    answered = np.intersect1d(evaluated[0]["position"], evaluated[1]["position"])
    ours, theirs = (take(own, np.isin(own["position"], answered)) for own in evaluated)
    found = comparison.compare(
        first.task.main_metric(ours), ours["group"], first.measure(ours), second.measure(theirs)
    )
    found.out_of_fold_rows = int((~(ours["is_new"] & theirs["is_new"])).sum())
    return Compared(**dict(found), models=(str(first), str(second)))
