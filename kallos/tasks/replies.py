"""From a batch's predicted columns to what a caller is told of each row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kallos.data.rows import Rows
from kallos.data.targets import Target
from kallos.evaluation.calibration import RatingSummary, with_overall
from kallos.tasks.predictions import Scores

# The text that a score was made from: the caller's comments, the captioner's, or none.
GIVEN, GENERATED, NO_TEXT = "given", "generated", "none"
_DIGITS = 4


@dataclass(frozen=True)
class Replies:
    target: Target
    ratings: RatingSummary
    # Half-widths of the intervals, for each state of the text.
    margins: Mapping[str, list[float | None]]
    interpolates: bool

    def of(self, predicted: Rows) -> list[Scores]:
        # Each has a column for each attribute, and then one for their mean.
        exact = with_overall(predicted["predicted_scores"])
        scores, percentiles = exact.round(_DIGITS).tolist(), self._percentiles(exact, predicted)
        listed: dict[str, list] = {
            name: predicted[name].tolist()
            for name in ("text", "generated_comment", "unfamiliar", "rater")
            if name in predicted
        }
        scale, names = self.target.scale or self.ratings.seen_range, self.target.names
        replies = []
        for row, intervals in enumerate(self._intervals(exact, listed)):
            reply: Scores = {
                "score": scores[row][-1],
                "scale": list(scale),
                "percentile": percentiles[row][-1],
            }
            if overall := intervals[-1]:
                reply["interval"] = overall
            if self.target.kind == "votes":
                reply["distribution"] = predicted["predicted_distribution"][row].round(6).tolist()
            if self.target.kind == "attributes":
                reply["attributes"] = dict(zip(names, scores[row], strict=False))
                reply["attribute_percentiles"] = dict(zip(names, percentiles[row], strict=False))
                if known := {n: ends for n, ends in zip(names, intervals, strict=False) if ends}:
                    reply["attribute_intervals"] = known
            reply.update({name: own[row] for name, own in listed.items() if own[row]})  # type: ignore[typeddict-item]
            replies.append(reply)
        return replies

    def _percentiles(self, scores: np.ndarray, predicted: Rows) -> list[list[float]]:
        # A harsh person's favourite is still at the top for them.
        levels = scores - with_overall(predicted["leniency"]) if "leniency" in predicted else scores
        columns = [
            self.ratings.percentile(*pair, self.interpolates) for pair in enumerate(levels.T)
        ]
        return np.transpose(columns).round(1).tolist()

    def _intervals(
        self, scores: np.ndarray, listed: dict[str, list]
    ) -> list[list[list[float] | None]]:
        unknown, rows = [None] * scores.shape[1], len(scores)
        # They are for the crowd's mean rating, which neither an order nor a rater's score predicts.
        known = {} if self.target.is_only_an_order else self.margins
        states = zip(
            listed.get("text", [NO_TEXT] * rows), listed.get("rater", [""] * rows), strict=True
        )
        margins = [unknown if rater else known.get(text, unknown) for text, rater in states]
        ends = scores[..., None] + np.array(margins, float)[..., None] * (-1, 1)
        rounded = ends.clip(*self.target.scale or (None, None)).round(_DIGITS).tolist()
        return [
            [None if margin is None else pair for margin, pair in zip(*row, strict=True)]
            for row in zip(margins, rounded, strict=True)
        ]
