"""What is known of how good a model is. Its bundle keeps this, and the gate reads it."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from kallos.evaluation.metrics import Metrics, higher_is_better

CROSS_VALIDATION = "cross-validation"
# On fewer rows, a bootstrap interval means nothing.
FEWEST_ROWS = 10


class Estimate(BaseModel):
    """One figure, with its 95% interval."""

    metric: str
    value: float
    interval: tuple[float, float]
    rows: int
    # A split's name, or CROSS_VALIDATION.
    source: str
    # What a model that has learned nothing would get.
    chance: float

    @classmethod
    def if_defined(cls, value: float, interval: list[float], **fields: Any) -> "Estimate | None":
        is_defined = all(map(math.isfinite, (value, *interval, fields["chance"])))
        return cls(value=value, interval=interval, **fields) if is_defined else None

    @property
    def lead(self) -> float:
        """How far it is ahead of chance, where 1 is an interval that just reaches chance."""
        if self.rows < FEWEST_ROWS:
            return 0
        sign = 1 if higher_is_better(self.metric) else -1
        doubt = max(sign * (self.value - end) for end in self.interval)
        return sign * (self.value - self.chance) / max(doubt, 1e-9)

    @property
    def beats_chance(self) -> bool:
        return self.lead > 1


class CurvePoint(BaseModel):
    # How many rows the model learned from.
    rows: int
    value: float | None


class CrossValidated(BaseModel):
    """Each training row as predicted by a fit, and a choice of penalty, that never saw it."""

    rows: int
    metrics: Metrics
    intervals: Metrics
    # The selection metric with fewer rows to learn from.
    learning_curve: list[CurvePoint]


class Evidence(BaseModel):
    # The best-founded figure: by cross-validation where there is one, else on `val`.
    headline: Estimate | None
    cross_validated: CrossValidated | None
    train_rows: int
    # Of the whole data set. The digest is of its ratings' values, whichever image has which.
    data_rows: int
    ratings_digest: str | None

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> "Evidence | None":
        """None for a bundle of format version 1."""
        return cls.model_validate(found) if (found := provenance.get("evidence")) else None
