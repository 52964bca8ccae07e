"""What places a score: the training ratings it is ranked among, and its conformal interval."""

import math
import statistics
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from kallos.data.rows import Rows
from kallos.data.targets import Target
from kallos.errors import Refusal

COVERAGE = 0.9
FEWEST_ROWS_TO_CALIBRATE = 20
_MOST_QUANTILES = 1001
# How much of the scale, at each end, scores bend in.
_EASED_SHARE = 0.05
# A NumPy array or a torch tensor.
Values = TypeVar("Values", bound=Any)


class RatingSummary(BaseModel):
    """The training ratings, one entry an attribute."""

    means: list[float]
    spreads: list[float]
    medians: list[float]
    distribution: list[float] | None
    # As `with_overall` lays them out: each attribute, then their mean.
    quantiles: list[list[float]]

    @classmethod
    def of(cls, rows: Rows) -> "RatingSummary":
        scores = rows["scores"]
        overall = np.nanmean(scores, axis=1, keepdims=True)
        rated = [column[~np.isnan(column)] for column in np.hstack([scores, overall]).T]
        return cls(
            means=np.nanmean(scores, axis=0).tolist(),
            spreads=np.nanstd(scores, axis=0).tolist(),
            medians=np.nanmedian(scores, axis=0).tolist(),
            distribution=rows["distribution"].mean(0).tolist() if "distribution" in rows else None,
            quantiles=[
                np.quantile(column, np.linspace(0, 1, min(len(column), _MOST_QUANTILES))).tolist()
                for column in rated
            ],
        )

    @classmethod
    def of_training_rows(cls, rows: Rows, target: Target) -> "RatingSummary":
        """Refuses ratings from which nothing could be learned."""
        for name, scores in zip(target.names, rows["scores"].T, strict=True):
            rated = scores[~np.isnan(scores)]
            if len(rated) == 0:
                raise Refusal(f"No training row has a rating for {name!r}.")
            if np.ptp(rated) < 1e-9:
                raise Refusal(
                    f"The training ratings for {name!r} are constant (all {rated[0]:g}), "
                    "so there is nothing to learn."
                )
        return cls.of_choices(rated) if target.kind == "choices" else cls.of(rows)

    @classmethod
    def of_choices(cls, scores: np.ndarray) -> "RatingSummary":
        """Scores [N] from few choices fall on few values, so they are taken to be normal."""
        normal = statistics.NormalDist(float(scores.mean()), float(scores.std()) or 1)
        quantiles = [round(value, 3) for value in normal.quantiles(_MOST_QUANTILES)]
        return cls(
            means=[normal.mean],
            spreads=[normal.stdev],
            medians=[normal.mean],
            distribution=None,
            quantiles=[quantiles, quantiles],
        )

    @property
    def seen_range(self) -> tuple[float, float]:
        return min(q[0] for q in self.quantiles), max(q[-1] for q in self.quantiles)

    def percentile(self, column: int, scores: np.ndarray, interpolate: bool) -> np.ndarray:
        """The share of training ratings below each score, with ties counted as half.

        Interpolated, it rises between two ratings, so that whole stars put no scores level.
        """
        if interpolate:
            return np.interp(scores, *self._shares[column], left=0, right=100)
        quantiles = self.quantiles[column]
        below = np.searchsorted(quantiles, scores) + np.searchsorted(quantiles, scores, "right")
        return 50 * below / len(quantiles)

    @cached_property
    def _shares(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column: its distinct ratings, and each one's percentile."""
        found = (np.unique(column, return_counts=True) for column in self.quantiles)
        return [(ratings, 100 * (n.cumsum() - n / 2) / n.sum()) for ratings, n in found]


def eased_into(scale: tuple[float, float], scores: Values) -> Values:
    """Near either end of the scale, scores bend towards it and never reach it, so none tie."""
    margin = _EASED_SHARE * (scale[1] - scale[0])
    inside = scores.clip(scale[0] + margin, scale[1] - margin)
    excess = scores - inside
    return inside + margin * excess / (margin + abs(excess))


def with_overall(scores: np.ndarray) -> np.ndarray:
    """Scores [B, A] with their mean as a last column, NaN where an attribute is unrated."""
    return np.hstack([scores, scores.mean(axis=1, keepdims=True)])


def conformal_margins(predicted: np.ndarray, true: np.ndarray) -> list[float | None]:
    """Half-widths of split-conformal intervals for `with_overall`'s columns."""
    margins: list[float | None] = []
    for misses in np.abs(with_overall(predicted) - with_overall(true)).T:
        misses = np.sort(misses[~np.isnan(misses)])
        rank = math.ceil((len(misses) + 1) * COVERAGE)
        margins.append(float(misses[rank - 1]) if len(misses) >= FEWEST_ROWS_TO_CALIBRATE else None)
    return margins
