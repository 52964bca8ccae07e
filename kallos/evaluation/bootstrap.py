"""95% intervals by the percentile bootstrap. Rows of one group are drawn together."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kallos.data.rows import Rows, take

_SAMPLES = 1000
# With this many rows an interval is narrow, and a fifth of the samples place its ends well enough.
_MANY_ROWS = 10_000
_FEWEST_GROUPS_TO_RESAMPLE = 10
# The percentage of samples beyond each end.
_TAIL = 2.5
# In cross-validation each row's luck also reaches the other folds' predictions, which resampling
# cannot see, and which can double the variance. This tail is √2 times as far out.
_TAIL_OUT_OF_FOLD = 0.28


def resamples(groups: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of the rows in each sample. The same groups always give the same samples."""
    _, unit = np.unique(groups, return_inverse=True)
    if unit.max() + 1 < _FEWEST_GROUPS_TO_RESAMPLE:
        unit = np.arange(len(groups))
    units, rng = int(unit.max()) + 1, np.random.default_rng(0)
    for _ in range(_SAMPLES if len(groups) < _MANY_ROWS else _SAMPLES // 5):
        times_drawn = np.bincount(rng.integers(units, size=units), minlength=units)
        yield np.repeat(np.arange(len(unit)), times_drawn[unit])


def bootstrap_intervals(
    measure: Callable[[Rows], Any], rows: Rows, out_of_fold: bool = False
) -> Any:
    """[low, high] for a figure, or for each in a table of figures."""
    samples = [measure(take(rows, drawn)) for drawn in resamples(rows["group"])]
    return central_range(samples, _TAIL_OUT_OF_FOLD if out_of_fold else _TAIL)


def central_range(samples: list[Any], tail: float = _TAIL) -> Any:
    if isinstance(samples[0], dict):
        return {name: central_range([one[name] for one in samples], tail) for name in samples[0]}
    defined = [value for value in samples if not math.isnan(value)]
    return np.percentile(defined, [tail, 100 - tail]).tolist() if defined else [math.nan, math.nan]
