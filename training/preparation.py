"""Before any fitting: choose the rows, refuse what cannot be learned, and build the task."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.data.selection import Selection
from cluster.storage import Location
from kallos import bundle
from kallos.data.rows import Rows
from kallos.data.seen import Seen
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task, task_type
from training.parts import Parts, fetch, revisions
from training.recipe import Recipe

FEWEST_TRAIN_ROWS = 8
FEWEST_VAL_ROWS = 3


@dataclass
class Prepared:
    recipe: Recipe
    dataset: DataSet
    task: Task
    # `train`, then `val`.
    splits: dict[str, Selection]
    seen: Seen
    parts: Parts
    # The Kallos models among the parts, each as NAME/VERSION.
    submodels: list[str]

    @property
    def watch(self) -> str:
        """The metric that picks the best epoch, or the best trial."""
        return self.recipe.train.watch or self.task.selection_metric

    def identity(self) -> dict[str, Any]:
        """All that must be the same for a run to resume."""
        manifest = self.dataset.manifest
        return self.recipe.resolved() | {
            "data set": {
                "fingerprint": manifest.fingerprint,
                "target": manifest.target and manifest.target.describe(),
                "training rows": len(self.splits["train"]),
            },
            "parts": self.submodels,
            "revision of": revisions(self.parts),
        }


@dataclass
class _TrainingSet:
    dataset: DataSet
    rows: Selection
    target: Target | None

    def ratings(self) -> Rows:
        return self.rows.labels()

    def raters(self) -> list[str]:
        return self.dataset.raters_of(self.rows)

    def comments(self) -> Iterator[list[str]]:
        return self.rows.values("comments")


def prepare(
    recipe: Recipe, dataset: DataSet, pinned: Parts, meanwhile: Callable[[], None] | None = None
) -> Prepared:
    """`meanwhile` runs while the model loads, by which time every path is absolute."""
    kind, parts = task_type(recipe.task), fetch(pinned, recipe)
    submodels = [Path(part.source) for part in parts.values() if part.kind == "bundle"]
    seen = Seen()
    for folder in submodels:
        seen |= bundle.read_seen(folder)
    splits = _choose_rows(recipe, dataset, kind, seen.trained_on(kind.learns_from_people))

    target = dataset.manifest.target
    if target and recipe.data.threshold is not None:
        target = target.model_copy(update={"threshold": recipe.data.threshold})
    torch.manual_seed(recipe.train.seed)
    training_set = _TrainingSet(dataset, splits["train"], target)
    context = BuildContext(is_new=True, training_set=training_set, parts=parts)
    if meanwhile:
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(kind, recipe.model, context)
            meanwhile()
            task = loading.result()
    else:
        task = kind(recipe.model, context)
    check_inputs(task, dataset, f"The recipe {recipe.name}")
    if isinstance(task, ScoringTask) and task.needs_validation:
        _check_val_varies(splits["val"])

    own = splits["train"].seen_keys()
    seen |= Seen(rated=own) if task.learns_from_people else Seen(pixels_only=own)
    versions = [f"{card.name}/{card.version}" for card in map(bundle.read_card, submodels)]
    return Prepared(recipe, dataset, task, splits, seen, parts, versions)


def check_inputs(task: Task, dataset: DataSet, who: str) -> None:
    if task.preprocessing.image_sizes and not dataset.manifest.has_images:
        raise Refusal(f"{who} needs images, and the data set has none.")
    if task.needs_comments and not dataset.manifest.has_comments:
        raise Refusal(f"{who} needs comments, and the data set has none.")


def _choose_rows(
    recipe: Recipe, dataset: DataSet, kind: type[Task], known_to_submodels: set[str]
) -> dict[str, Selection]:
    excluded: set[str] = set()
    if recipe.data.exclude:
        excluded = DataSet.open(Location.of(recipe.data.exclude)).select("val", "test").seen_keys()
    train, whole_val = (
        dataset.select(split, without=excluded, missing_rate=recipe.data.missing_rate)
        for split in ("train", "val")
    )
    if recipe.data.exclude:
        left_out = train.left_out + whole_val.left_out
        say(f"Left out {left_out} rows that {recipe.data.exclude} holds out")
    if len(train) < FEWEST_TRAIN_ROWS:
        raise Refusal(
            f"Too few rows to train on: the train split has {len(train)}, "
            f"and at least {FEWEST_TRAIN_ROWS} are needed."
        )
    # Rows that were trained on would flatter the best epoch and narrow the intervals.
    own_val, advice = whole_val.without(train.seen_keys()), ""
    if own_val.left_out:
        say(f"Left out {own_val.left_out} val rows that share a group or a picture with train")
        advice = " If the table's groups are not meant to stay together, add --column group=."
    val = own_val.without(known_to_submodels)
    if val.left_out:
        say(f"Left out {val.left_out} val rows that a model which this one builds on trained on")
        advice = " Train the model that it builds on with data.exclude set to this data set."
    if len(val) < FEWEST_VAL_ROWS:
        if kind.needs_validation:
            raise Refusal(
                f"The recipe {recipe.name} chooses its best epoch on the val split, which has "
                f"{len(val)} rows. At least {FEWEST_VAL_ROWS} are needed.{advice}"
            )
        say(f"The val split has {len(val)} rows, too few to measure on. This recipe needs none.")
        val = dataset.select()
    return {"train": train, "val": val}


def _check_val_varies(val: Selection) -> None:
    scores = (labels := val.labels())["scores"]
    if "choices" in labels and np.isnan(scores).all():
        raise Refusal(
            "No choice is between two images of the val split, so no epoch could be chosen on it. "
            "The recipe quick needs none."
        )
    if not any(len(np.unique(column[~np.isnan(column)])) > 1 for column in scores.T):
        raise Refusal("The val split's ratings are constant, so no epoch could be chosen on it.")
