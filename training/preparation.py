"""Before the loop: choose the rows, refuse what cannot be learned, and build the task."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from cluster import registry
from cluster.console import say
from cluster.data.dataset import DataSet, Selection
from cluster.storage import Location
from kallos import bundle
from kallos.bundle import Seen
from kallos.data.rows import Rows
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task, task_type
from training.recipe import Recipe

FEWEST_TRAIN_ROWS = 8
FEWEST_VAL_ROWS = 3


@dataclass
class Prepared:
    task: Task
    splits: dict[str, Selection]
    seen: Seen
    # The models that this one builds on, as they were resolved.
    parts: list[str]


@dataclass
class _TrainingSet:
    rows: Selection
    target: Target | None
    parts: list[Path] = field(default_factory=list)

    def ratings(self) -> Rows:
        return self.rows.ratings()

    def comments(self) -> Iterator[list[str]]:
        return self.rows.values("comments")

    def bundle_of(self, reference: str) -> Path:
        self.parts.append(registry.bundle_of(reference))
        return self.parts[-1]


def prepare(recipe: Recipe, dataset: DataSet) -> Prepared:
    kind = task_type(recipe.task)
    splits = _choose_rows(recipe, dataset, kind.needs_validation)
    target = dataset.manifest.target
    if target and recipe.data.threshold is not None:
        target = target.model_copy(update={"threshold": recipe.data.threshold})
    training_set = _TrainingSet(splits["train"], target)
    torch.manual_seed(recipe.train.seed)
    task = kind(recipe.model, BuildContext(is_new=True, training_set=training_set))
    check_inputs(task, dataset, f"The recipe {recipe.name}")
    if isinstance(task, ScoringTask) and task.needs_validation:
        _check_val_varies(splits["val"])

    own = splits["train"].seen_keys()
    seen = Seen(rated=own) if task.learns_from_people else Seen(pixels_only=own)
    for part in training_set.parts:
        seen |= bundle.read_seen(part)
    cards = map(bundle.read_card, training_set.parts)
    return Prepared(task, splits, seen, [f"{card.name}/{card.version}" for card in cards])


def check_inputs(task: Task, dataset: DataSet, who: str) -> None:
    if task.preprocessing.image_sizes and not dataset.manifest.has_images:
        raise Refusal(f"{who} needs images, and the data set has none.")
    if task.needs_comments and not dataset.manifest.has_comments:
        raise Refusal(f"{who} needs comments, and the data set has none.")


def _choose_rows(recipe: Recipe, dataset: DataSet, needs_val: bool) -> dict[str, Selection]:
    excluded: set[str] = set()
    if recipe.data.exclude:
        excluded = DataSet.open(Location.of(recipe.data.exclude)).select("val", "test").seen_keys()
    train, val = (
        dataset.select(split, without=excluded, missing_rate=recipe.data.missing_rate)
        for split in ("train", "val")
    )
    if recipe.data.exclude:
        say(f"Left out {train.left_out + val.left_out} rows that {recipe.data.exclude} holds out")
    if len(train) < FEWEST_TRAIN_ROWS:
        raise Refusal(
            f"Too few rows to train on: the train split has {len(train)}, "
            f"and at least {FEWEST_TRAIN_ROWS} are needed."
        )
    if len(val) < FEWEST_VAL_ROWS:
        if needs_val:
            raise Refusal(
                f"The recipe {recipe.name} chooses its best epoch on the val split, which has "
                f"{len(val)} rows. At least {FEWEST_VAL_ROWS} are needed."
            )
        say(f"The val split has {len(val)} rows, too few to measure on. This recipe needs none.")
        val = dataset.select()
    return {"train": train, "val": val}


def _check_val_varies(val: Selection) -> None:
    scores = val.ratings()["scores"]
    if not any(len(np.unique(column[~np.isnan(column)])) > 1 for column in scores.T):
        raise Refusal("The val split's ratings are constant, so no epoch could be chosen on it.")
