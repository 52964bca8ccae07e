"""How well the live model agrees with the rater, and whether more answers still help."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import stats

from kallos.evaluation.bootstrap import bootstrap_intervals
from kallos.evaluation.evidence import FEWEST_ROWS
from kallos.models.quick.ridge import curve_sizes
from pipelines.rating.messages import Figures

Metric = Literal["srcc", "accuracy"]
# If twice the answers surely gain less than this, more are hardly worth giving.
_SMALL_GAIN = 0.05
# A prior alone holds the curve level at first, long before the answers have had their effect.
_FEWEST_TO_CALL_LEVEL = 100


def not_yet(metric: Metric, tested: int = 0) -> Figures:
    return Figures(metric=metric, tested=tested, needed=FEWEST_ROWS)


def sum_up(
    metric: Metric,
    held_out: Callable[[], np.ndarray],
    measure: Callable[[np.ndarray, np.ndarray], float],
    is_test: np.ndarray,
    is_held_out: np.ndarray,
    folds: int,
) -> Figures:
    """`held_out` gives [sizes, answers], from fits on each of `curve_sizes` of the other folds.

    `measure` takes one size's row, and which answers to count.
    """
    tests = np.flatnonzero(is_test)
    figures = not_yet(metric, len(tests))
    if len(tests) < FEWEST_ROWS:
        return figures
    by_size, sizes = held_out(), curve_sizes(folds)
    curve = [measure(predicted, tests) for predicted in by_size]
    if not all(map(math.isfinite, curve)):
        return figures
    whole, half = by_size[-1], by_size[sizes.index(math.ceil(sizes[-1] / 2))]
    # The chosen images would flatter the figure, but hardly its change, which needs many answers.
    least, most = bootstrap_intervals(
        lambda drawn: measure(whole, drawn["group"]) - measure(half, drawn["group"]),
        {"group": np.flatnonzero(is_held_out)},
    )
    figures.value, figures.interval = curve[-1], _interval(metric, curve[-1], len(tests))
    answers = [round(len(is_test) * size / folds) for size in sizes]
    figures.curve = list(zip(answers, curve, strict=True))
    if most < _SMALL_GAIN and is_held_out.sum() >= _FEWEST_TO_CALL_LEVEL:
        figures.trend = "level"
    elif least > 0:
        figures.trend = "rising"
    return figures


def _interval(metric: Metric, value: float, count: int) -> tuple[float, float]:
    """At 95%. From a dozen answers the bootstrap's is too narrow, and may have no width at all."""
    if metric == "accuracy":
        low, high = stats.binomtest(round(value * count), count).proportion_ci(method="wilson")
        return float(low), float(high)
    # Fisher's transformation, with Bonett and Wright's (2000) variance for a rank correlation.
    centre = math.atanh(np.clip(value, -0.999, 0.999))
    reach = 1.96 * math.sqrt((1 + value**2 / 2) / (count - 3))
    return math.tanh(centre - reach), math.tanh(centre + reach)
