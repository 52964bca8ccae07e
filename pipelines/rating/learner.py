"""The live model's side of a sitting: the recipe's encoder, its features, and registering."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from kallos.data.rows import Rows
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.models.quick import Quick
from kallos.tasks.context import BuildContext
from pipelines.ingest.job import Source
from pipelines.ingest.listing import IngestOptions
from pipelines.jobs.train import train
from pipelines.rating.adviser import Adviser
from pipelines.rating.features import FolderFeatures
from pipelines.rating.head import images_of
from pipelines.rating.messages import Advice, Assignment, Registered, Situation
from training.parts import Parts, fetch, pin_parts
from training.recipe import Recipe, load_recipe


class Learner:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, pairs = assignment, assignment.scale is None
        self.recipe = load_recipe(assignment.recipe, assignment.values)
        self.parts = pin_parts([self.recipe])
        task = untrained(self.recipe, self.parts)
        self.features = FolderFeatures(task, assignment.folder, assignment.files)
        self.adviser = Adviser(
            assignment.files, self.features, task.blocks, assignment.rater, pairs
        )
        self._pictures_told = self._unusable_told = 0

    def advise(self, situation: Situation) -> Advice:
        """Reads a few more images first, if any are left."""
        features, files = self.features, self.assignment.files
        features.want_first(
            [*images_of(situation.judgements[::-1]), *itertools.chain(*situation.pending)]
        )
        features.read_some()
        pictures = dict(itertools.islice(features.pictures.items(), self._pictures_told, None))
        unusable = dict(itertools.islice(features.unusable.items(), self._unusable_told, None))
        self._pictures_told, self._unusable_told = len(features.pictures), len(features.unusable)
        return Advice(
            plan=self.adviser.plan(situation),
            figures=self.adviser.figures(situation),
            images_read=sum(file not in features.unread for file in files),
            unusable=unusable,
            pictures=pictures,
            has_more_to_do=bool(features.unread),
        )

    def ranked(self, situation: Situation, most: int) -> list[str]:
        self.features.want_first(images_of(situation.judgements[::-1]))
        self.features.read_some()
        return self.adviser.ranked(situation)[:most]

    def register(self, name: str) -> Registered:
        """Just as `kallos train` does, which finds the features stored."""
        table, scale = self.assignment.table, self.assignment.scale
        if not table.is_file():
            raise Refusal("There are no answers to learn from yet.")
        source = Source(table.uri, IngestOptions(scale=scale))
        trained = train(self.recipe, source, name, parts=self.parts)
        return Registered.model_validate(trained, from_attributes=True)


def untrained(recipe: Recipe, parts: Parts) -> Quick:
    """The recipe's task, for its encoders and what it expects of their features."""
    if recipe.task != "quick":
        raise Refusal(f"--recipe takes quick, or a recipe that extends it, and not {recipe.name}.")
    torch.manual_seed(recipe.train.seed)
    context = BuildContext(is_new=True, training_set=_NoRatings(), parts=fetch(parts, recipe))
    return Quick(recipe.model, context)  # type: ignore[arg-type]


class _NoRatings:
    """Stands in for the training rows. Only the task's own head depends on them, and it is idle."""

    target: Target | None = Target(kind="score")

    def ratings(self) -> Rows:
        return {"scores": np.array([[0.0], [1.0]])}

    def raters(self) -> list[str]:
        return []

    def comments(self) -> Iterator[list[str]]:
        return iter(())
