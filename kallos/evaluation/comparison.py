"""Two models on the same rows: the difference between them, and whether it is more than noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from kallos.evaluation.bootstrap import central_range, resamples
from kallos.evaluation.evidence import FEWEST_ROWS
from kallos.evaluation.metrics import improves

# Rounding differs a little between batches and devices.
_TIE = 1e-6
# A champion from a few dozen ratings has a wide interval, and gets the benefit of the doubt.
_LEAD_TO_DEFEND = 0.7
# A model's figure on the rows at some positions.
Measure = Callable[[np.ndarray], float]


class Comparison(BaseModel):
    metric: str
    rows: int
    # Of those, the rows that a model trained on, and so answered with an out-of-fold prediction.
    out_of_fold_rows: int = 0
    first: float
    second: float
    # The second less the first, with its 95% interval.
    difference: float
    interval: tuple[float, float]
    # None where the interval holds zero, or the rows are too few to tell.
    better: Literal["first", "second"] | None


@dataclass(frozen=True)
class Standing:
    """What the gate knows of a version apart from the comparison."""

    # How far its headline figure is ahead of chance. Above 1, its interval leaves chance out.
    lead: float
    train_rows: int
    # How many rows its whole data set had, and a digest of their ratings, where that is known.
    ratings: tuple[int, str | None] | None


def compare(metric: str, groups: np.ndarray, first: Measure, second: Measure) -> Comparison:
    """A paired bootstrap: both models are measured on each sample, so shared luck cancels."""
    low, high = central_range([second(drawn) - first(drawn) for drawn in resamples(groups)])
    better: Literal["first", "second"] | None = None
    if len(groups) >= FEWEST_ROWS and (low > _TIE or high < -_TIE):
        better = "second" if improves(metric, low, 0) else "first"
    values = [measure(np.arange(len(groups))) for measure in (first, second)]
    return Comparison(
        metric=metric,
        rows=len(groups),
        first=values[0],
        second=values[1],
        difference=values[1] - values[0],
        interval=(low, high) if len(groups) >= FEWEST_ROWS else (math.nan, math.nan),
        better=better,
    )


def challenger_wins(
    better: Literal["first", "second"] | None, champion: Standing, challenger: Standing
) -> tuple[bool, str]:
    """The gate's rule, and its reason. In the comparison, the champion is the first."""
    if better == "first":
        return False, "is clearly worse"
    if challenger.lead <= 1 and champion.lead > max(_LEAD_TO_DEFEND, challenger.lead):
        return False, "has not been shown to be better than chance"
    if better == "second":
        return True, "is clearly better"
    if _has_more_or_newer_ratings(challenger, champion):
        return True, "is not clearly different, and learned from more or newer ratings"
    return False, "is not clearly different, and had no more or newer ratings"


def _has_more_or_newer_ratings(challenger: Standing, champion: Standing) -> bool:
    if challenger.ratings is None or champion.ratings is None:
        return challenger.train_rows > champion.train_rows
    return challenger.ratings != champion.ratings and challenger.ratings[0] >= champion.ratings[0]
