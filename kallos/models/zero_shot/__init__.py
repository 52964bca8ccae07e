"""A scorer from pairs of prompts and no ratings. Its head is the direction between the prompts."""

import numpy as np

from kallos.data.rows import Rows
from kallos.data.targets import Target
from kallos.encoders.prompts import DEFAULT_PROMPTS, Prompts, prompt_direction
from kallos.errors import Refusal
from kallos.evaluation.calibration import RatingSummary
from kallos.models.quick.linear import LinearScorer, LinearSettings
from kallos.tasks.context import BuildContext, TrainingSet
from kallos.tasks.task import Batches, SpoiledCopies


class ZeroShotSettings(LinearSettings):
    prompts: Prompts = DEFAULT_PROMPTS


class ZeroShot(LinearScorer):
    settings_type = ZeroShotSettings
    learns_from_people = False

    def __init__(self, settings: ZeroShotSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.direction = context.document("direction", lambda: _direction(settings, context))

    def target_of(self, train: TrainingSet) -> Target:
        return Target(kind="prompts")

    def summary_of(self, train: TrainingSet) -> RatingSummary:
        """`fit` replaces it with that of the images' own scores."""
        return RatingSummary.of_choices(np.array([-1.0, 1.0]))

    def fit(self, labels: Rows, batches: Batches, spoiled: SpoiledCopies | None = None) -> None:
        """The images only set the scale: their scores get a mean of 0 and a spread of 1."""
        self.sample_of(batches())
        direction = self.along_pooled(self.direction)
        scores = np.concatenate([self.inputs(rows) @ direction for rows in batches()]).astype(float)
        if not scores.std():
            raise Refusal("The prompts give every image the same score.")
        self.set_head(np.append(-scores.mean(), direction)[:, None] / scores.std())
        self.set_ratings(
            RatingSummary.of({"scores": (scores[:, None] - scores.mean()) / scores.std()})
        )


def _direction(settings: ZeroShotSettings, context: BuildContext) -> list[float]:
    found = settings.pretrained and prompt_direction(
        context.part(settings.encoder), settings.prompts
    )
    if not found:
        raise Refusal(
            "zero-shot needs a pretrained encoder with a text tower, such as SigLIP or CLIP, and "
            f"{settings.encoder} is none."
        )
    return found


TASK = ZeroShot
