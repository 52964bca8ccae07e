"""What every task that predicts ratings shares: loss, metrics, calibration and the reply."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kallos.data.rows import Rows, count
from kallos.data.targets import Target
from kallos.errors import Refusal
from kallos.evaluation.calibration import RatingSummary, conformal_margins, with_overall
from kallos.evaluation.metrics import Metrics, emd, mean_of, score_metrics
from kallos.tasks.context import BuildContext, TrainingSet
from kallos.tasks.losses import emd_loss, masked_mse
from kallos.tasks.predictions import Scores
from kallos.tasks.task import Task

# The text that a score was made from: the caller's comments, the captioner's, or none.
GIVEN, GENERATED, NO_TEXT = "given", "generated", "none"
_DIGITS = 4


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
        target = context.document("target", lambda: _rated_target(context.train).model_dump())
        self.target = Target.model_validate(target)
        ratings = context.document("ratings", lambda: _summary(context.train).model_dump())
        self.ratings = RatingSummary.model_validate(ratings)
        # Half-widths of the intervals, for each state of the text.
        self.margins: dict[str, list[float | None]] = context.document("margins", dict)
        self.rating_scale = RatingScale(self.ratings)

    @abstractmethod
    def forward_head(self, rows: Rows) -> Tensor:
        """A distribution over the bins, or a score for each attribute: [B, target.width]."""

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """For heat maps: a late map or token sequence, and the scores [B, A] that follow from it.

        `pixels` stands in for the first column of `preprocessing.image_sizes`.
        """
        raise NotImplementedError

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
        return self.as_prediction(self.forward_head(rows).double().cpu().numpy())

    def as_prediction(self, rated: np.ndarray) -> Rows:
        columns = self.target.columns(rated)
        if self.target.scale:
            columns["scores"] = columns["scores"].clip(*self.target.scale)
        return {f"predicted_{name}": values for name, values in columns.items()}

    def evaluate_batch(self, rows: Rows) -> Rows:
        return self.predict(rows) | self.truth(rows)

    @staticmethod
    def truth(rows: Rows) -> Rows:
        return {name: rows[name] for name in ("scores", "distribution") if name in rows}

    @property
    def scale(self) -> tuple[float, float]:
        return self.target.scale or self.ratings.seen_range

    @property
    def objective(self) -> str:
        return self.target.model_copy(update={"names": sorted(self.target.names)}).describe()

    def metrics(self, evaluated: Rows) -> Metrics:
        by_name = {}
        for index, name in enumerate(self.target.names):
            threshold = self.target.threshold
            by_name[name] = score_metrics(
                evaluated["predicted_scores"][:, index],
                evaluated["scores"][:, index],
                self.ratings.medians[index] if threshold is None else threshold,
            )
            by_name[name]["mse_unit"] = by_name[name]["mse"] / float(np.ptp(self.scale)) ** 2
        measured = mean_of(list(by_name.values()))
        if self.target.kind == "attributes":
            measured["attributes"] = by_name
        if "distribution" in evaluated:
            measured["emd"] = emd(evaluated["predicted_distribution"], evaluated["distribution"])
        return measured

    def baseline(self, evaluated: Rows) -> Metrics:
        """Answering every image with the average training rating."""
        average = np.tile(self.ratings.distribution or self.ratings.means, (count(evaluated), 1))
        return ScoringTask.metrics(self, evaluated | self.as_prediction(average))

    def calibrate(self, evaluated: Rows) -> None:
        self.margins[NO_TEXT] = conformal_margins(
            evaluated["predicted_scores"], evaluated["scores"]
        )

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        from kallos.visuals import (
            plots,  # Matplotlib is slow to import, and only a finished run draws.
        )

        return plots.of_scores(evaluated, self.target.names) if evaluated else {}

    def replies(self, predicted: Rows) -> list[Scores]:
        """What a caller is told of each row of `predict`."""
        return [self._reply(predicted, index) for index in range(count(predicted))]

    def _reply(self, predicted: Rows, index: int) -> Scores:
        scores = with_overall(predicted["predicted_scores"][index : index + 1])[0].tolist()
        text = predicted["text"][index] if "text" in predicted else NO_TEXT
        margins = self.margins.get(text, [None] * len(scores))
        intervals = [self._interval(*pair) for pair in zip(scores, margins, strict=True)]
        percentiles = [round(self.ratings.percentile(*pair), 1) for pair in enumerate(scores)]
        reply: Scores = {
            "score": round(scores[-1], _DIGITS),
            "scale": list(self.scale),
            "percentile": percentiles[-1],
        }
        if overall := intervals[-1]:
            reply["interval"] = overall
        if self.target.kind == "votes":
            reply["distribution"] = predicted["predicted_distribution"][index].round(6).tolist()
        if self.target.kind == "attributes":
            names = list(enumerate(self.target.names))
            reply["attributes"] = {name: round(scores[i], _DIGITS) for i, name in names}
            reply["attribute_percentiles"] = {name: percentiles[i] for i, name in names}
            if known := {name: ends for i, name in names if (ends := intervals[i])}:
                reply["attribute_intervals"] = known
        if "text" in predicted:
            reply["text"] = predicted["text"].tolist()[index]
        if "generated_comment" in predicted and predicted["generated_comment"][index]:
            reply["generated_comment"] = str(predicted["generated_comment"][index])
        return reply

    def _interval(self, score: float, margin: float | None) -> list[float] | None:
        if margin is None:
            return None
        ends = np.array([score - margin, score + margin])
        return ends.clip(*self.target.scale or (None, None)).round(_DIGITS).tolist()


def _rated_target(train: TrainingSet) -> Target:
    if train.target is None:
        raise Refusal("This recipe learns from ratings, and the data set has none.")
    return train.target


def _summary(train: TrainingSet) -> RatingSummary:
    rows = train.ratings()
    for name, scores in zip(_rated_target(train).names, rows["scores"].T, strict=True):
        rated = scores[~np.isnan(scores)]
        if len(rated) == 0:
            raise Refusal(f"No training row has a rating for {name!r}.")
        if np.ptp(rated) < 1e-9:
            raise Refusal(
                f"The training ratings for {name!r} are constant (all {rated[0]:g}), "
                "so there is nothing to learn."
            )
    return RatingSummary.of(rows)
