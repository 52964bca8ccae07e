"""A model as one step of the caller's own Ray Data job."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

import kallos
from kallos.errors import Refusal


class BatchScorer:
    """For `Dataset.map_batches`. It adds the same columns to every batch, whichever rows fail."""

    def __init__(
        self,
        model: str | PathLike[str],
        column: str = "image",
        comments: str | None = None,
        rater: str | None = None,
        device: str | None = None,
    ) -> None:
        """`column` holds the images, and `comments` names the column of any comments."""
        self.model = kallos.load(model, device)
        self.column, self.comments, self.rater = column, comments, rater

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if lacking := {self.column, self.comments or self.column} - set(batch):
            raise Refusal(f"There is no column {lacking.pop()!r}, only {', '.join(batch)}.")
        comments = batch[self.comments] if self.comments else None
        # As a list, because a column of grey images has the shape of one coloured image.
        replies: list[Any] = list(
            self.model.score_many(list(batch[self.column]), comments, self.rater)
        )
        added = {
            name: np.array([reply.get(name, absent) for reply in replies], dtype)
            for name, absent, dtype in (
                ("score", np.nan, float),
                ("percentile", np.nan, float),
                ("unfamiliar", False, bool),
                ("error", "", object),
            )
        }
        for name in self.model.describe().get("attributes", ()):
            values = [reply.get("attributes", {}).get(name, np.nan) for reply in replies]
            added[f"attributes_{name}"] = np.array(values, float)
        if taken := added.keys() & set(batch):
            raise Refusal(f"Scoring would replace the column {min(taken)!r}. Rename it first.")
        return {**batch, **added}
