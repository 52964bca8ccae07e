"""What every task that predicts ratings shares: loss, metrics, calibration and the reply."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kallos.data.rows import Rows, count
from kallos.data.targets import Question, Target
from kallos.errors import Refusal
from kallos.evaluation.calibration import (
    RatingSummary,
    Values,
    conformal_margins,
    eased_into,
)
from kallos.evaluation.choices import pair_accuracy
from kallos.evaluation.metrics import (
    FREE_OF_SCALE,
    Metrics,
    auc,
    emd,
    majority_accuracy,
    mean_of,
    score_metrics,
    srcc,
)
from kallos.tasks.context import BuildContext, TrainingSet
from kallos.tasks.losses import emd_loss, masked_mse
from kallos.tasks.predictions import Scores
from kallos.tasks.replies import NO_TEXT, Replies
from kallos.tasks.task import Task


class RatingScale(nn.Module):
    """Turns a head's outputs [B, width] into ratings. Zeros give the average training rating."""

    centre: Tensor
    spread: Tensor

    def __init__(self, ratings: RatingSummary) -> None:
        super().__init__()
        self.is_histogram = ratings.distribution is not None
        centre = torch.tensor(ratings.distribution or ratings.means)
        centre = centre.clamp(min=1e-4).log() if self.is_histogram else centre
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("spread", torch.tensor(ratings.spreads), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        if self.is_histogram:
            return (self.centre + outputs.float()).softmax(dim=1)
        return self.centre + self.spread * outputs.float()


def rating_head(width: int, outputs: int, dropout: float) -> nn.Module:
    """A linear layer that starts close to the average rating."""
    layer = nn.Linear(width, outputs)
    nn.init.normal_(layer.weight, std=0.1 * width**-0.5)
    nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Dropout(dropout), layer)


class ScoringTask(Task):
    selection_metric = "srcc"

    def __init__(self, settings: Any, context: BuildContext) -> None:
        super().__init__(settings, context)
        target = context.document("target", lambda: self.target_of(context.train).model_dump())
        self.target = Target.model_validate(target)
        ratings = context.document("ratings", lambda: self.summary_of(context.train).model_dump())
        self.ratings = RatingSummary.model_validate(ratings)
        # Half-widths of the intervals, for each state of the text.
        self.margins: dict[str, list[float | None]] = context.document("margins", dict)
        self.rating_scale = RatingScale(self.ratings)
        # Bundles without it clip their scores and step their percentiles, as they always did.
        self._avoids_ties = context.flag("avoids_ties")
        if self.target.kind == "choices":
            self.selection_metric = "pair_accuracy"

    def target_of(self, train: TrainingSet) -> Target:
        if train.target is None:
            raise Refusal(
                "This recipe learns from ratings, and the data set has none. The recipe zero-shot "
                "needs none, and `kallos rate` collects some."
            )
        return train.target

    def summary_of(self, train: TrainingSet) -> RatingSummary:
        return RatingSummary.of_training_rows(train.ratings(), self.target)

    def set_ratings(self, ratings: RatingSummary) -> None:
        """For a task whose own scores are what its percentiles are among."""
        self.ratings, self.documents["ratings"] = ratings, ratings.model_dump()

    @abstractmethod
    def forward_head(self, rows: Rows) -> Tensor:
        """A distribution over the bins, or a score for each attribute: [B, target.width]."""

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """For heat maps: a late map or token sequence, and the scores [B, A] that follow from it.

        `pixels` stands in for the first column of `preprocessing.image_sizes`.
        """
        raise NotImplementedError

    def contributions(self, row: Rows, attributes: list[int]) -> Tensor | None:
        """For a head that can say so itself, what each place [H, W] adds to those scores' mean."""
        return None

    def novelty(self, rows: Rows) -> Rows:
        """For a task that can tell: how far each row is from the training rows, and whether that
        makes it `unfamiliar`."""
        return {}

    def forward_scores(self, pixels: Mapping[str, Tensor], rows: Rows) -> Tensor:
        """The crowd's scores [B, A] as `predict` gives them, all in torch and differentiable.

        `pixels` has floats [B, S, S, 3] on 0 to 255 for each of `preprocessing.views`, and `rows`
        any other column.
        """
        first = pixels[next(iter(self.preprocessing.views))]
        scores = self.forward_with_activations(first, rows)[1]
        return scores if self.target.kind == "votes" else self.within_scale(scores)

    def within_scale(self, scores: Values) -> Values:
        if not (scale := self.target.scale):
            return scores
        return eased_into(scale, scores) if self._avoids_ties else scores.clip(*scale)

    def forward(self, rows: Rows) -> Tensor:
        if self.target.kind == "votes":
            return emd_loss(self.forward_head(rows), self.tensor(rows["distribution"]))
        return masked_mse(
            self.forward_head(rows), self.tensor(rows["scores"]), self.rating_scale.spread
        )

    def scores_of(self, rated: Tensor) -> Tensor:
        """The mean ratings [B, A] of what `forward_head` gave."""
        if self.target.kind == "votes":
            return rated @ rated.new_tensor(self.target.bins)[:, None]
        return rated

    def predict(self, rows: Rows) -> Rows:
        return self.as_prediction(self.forward_head(rows).double().cpu().numpy()) | self.novelty(
            rows
        )

    def as_prediction(self, rated: np.ndarray) -> Rows:
        columns = self.target.columns(rated)
        if self.target.kind != "votes":
            columns["scores"] = self.within_scale(columns["scores"])
        return {f"predicted_{name}": values for name, values in columns.items()}

    def evaluate_batch(self, rows: Rows) -> Rows:
        return self.predict(rows) | self.truth(rows)

    @staticmethod
    def truth(rows: Rows) -> Rows:
        return {name: rows[name] for name in ("scores", "distribution", "choices") if name in rows}

    @property
    def scale(self) -> tuple[float, float]:
        return self.target.scale or self.ratings.seen_range

    @property
    def question(self) -> Question:
        return Question(self.target, self.ratings.seen_range)

    @property
    def objective(self) -> str:
        return self.question.describe()

    def is_comparable_with(self, other: Task) -> bool:
        if not isinstance(other, ScoringTask):
            return False
        ours, theirs = self.question, other.question
        if "prompts" in (kinds := {self.target.kind, other.target.kind}):
            # Prompts stand in for whichever single score people come to give.
            return "attributes" not in kinds
        return ours.is_about_the_same(theirs) and ours.is_on_the_scale_of(theirs)

    @property
    def thresholds(self) -> list[float]:
        """For each attribute, the rating above which a row counts as good."""
        declared = self.target.threshold
        return [median if declared is None else declared for median in self.ratings.medians]

    def main_metric(self, evaluated: Rows) -> str:
        return "pair_accuracy" if "choices" in evaluated else "srcc"

    def selection_value(self, evaluated: Rows) -> float:
        """The main metric alone, which of a prediction needs only the scores."""
        if "choices" in evaluated:
            return pair_accuracy(evaluated)
        pairs = zip(evaluated["predicted_scores"].T, evaluated["scores"].T, strict=True)
        each = [
            {"srcc": srcc(ours[~np.isnan(true)], true[~np.isnan(true)])} for ours, true in pairs
        ]
        return mean_of(each)["srcc"]

    def chance(self, evaluated: Rows) -> float:
        return 0.5 if "choices" in evaluated else 0

    def metrics(self, evaluated: Rows) -> Metrics:
        by_name = {}
        for index, name in enumerate(self.target.names):
            predicted, true = evaluated["predicted_scores"][:, index], evaluated["scores"][:, index]
            by_name[name] = score_metrics(predicted, true, self.thresholds[index])
            by_name[name]["mse_unit"] = by_name[name]["mse"] / float(np.ptp(self.scale)) ** 2
            if self.target.is_two_valued and "choices" not in evaluated:
                by_name[name]["auc"] = auc(predicted, true, self.thresholds[index])
        measured = mean_of(list(by_name.values()))
        if "choices" in evaluated:
            measured = {"pair_accuracy": pair_accuracy(evaluated)} | measured
        if "choices" in evaluated or self.target.is_only_an_order:
            return {name: value for name, value in measured.items() if name in FREE_OF_SCALE}
        if self.target.kind == "attributes":
            measured["attributes"] = by_name
        if "distribution" in evaluated:
            measured["emd"] = emd(evaluated["predicted_distribution"], evaluated["distribution"])
        return measured

    def baseline(self, evaluated: Rows) -> Metrics:
        """Giving every image the average training rating, and for accuracy the majority answer."""
        average = np.tile(self.ratings.distribution or self.ratings.means, (count(evaluated), 1))
        measured = ScoringTask.metrics(self, evaluated | self.as_prediction(average))
        if "accuracy" not in measured:
            return measured
        majorities = list(map(majority_accuracy, evaluated["scores"].T, self.thresholds))
        for own, majority in zip(measured.get("attributes", {}).values(), majorities, strict=False):
            own["accuracy"] = majority
        return measured | mean_of([{"accuracy": majority} for majority in majorities])

    def calibrate(self, evaluated: Rows) -> None:
        self.margins[NO_TEXT] = conformal_margins(
            evaluated["predicted_scores"], evaluated["scores"]
        )

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        from kallos.visuals import (
            plots,  # Matplotlib is slow to import, and only a finished run draws.
        )

        return plots.of_scores(evaluated, self.target.attributes) if evaluated else {}

    def replies(self, predicted: Rows) -> list[Scores]:
        """What a caller is told of each row of `predict`."""
        return Replies(self.target, self.ratings, self.margins, self._avoids_ties).of(predicted)
