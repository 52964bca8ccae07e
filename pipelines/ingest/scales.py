"""What the ratings show of their scale: its steps, and the values that cannot belong to it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kallos.data.targets import Target
from kallos.errors import Refusal
from pipelines.ingest.listing import Entry

_MOST_BINS = 101
_FEWEST_RATINGS_TO_JUDGE = 8
# A stray value, such as the 99 that stands for "no answer", lies this many ranges from the rest.
_STRAY_DISTANCE = 3
_SHORT_SCALE_ENDS = (1, 5, 7, 10)
# A rater who stays on a short scale, beside one who goes this many times as high, had another.
_OTHER_SCALE_FACTOR = 4
_FEWEST_RATINGS_A_RATER = 3


def check_one_scale(rows: Sequence[Entry], target: Target) -> None:
    """For a target whose scale was not declared. Each entry is one row of the table."""
    if target.scale or not rows:
        return
    for column in np.array([row.target for row in rows]).T:
        _check_no_strays(rows, column, may_advise_scale=target.width == 1)
        _check_raters_agree(rows, column)


def refine(target: Target, values: np.ndarray, has_raters: bool) -> Target:
    """With what all of the table's ratings [rows, width] show."""
    distinct = np.unique(target.bins or values[~np.isnan(values)]).tolist()
    if has_raters and (bins := _whole_number_bins(target, values)):
        known = {"name": target.name, "scale_is_inferred": target.scale is None}
        target = Target.votes(bins[0], bins[-1], len(bins)).model_copy(update=known)
    if len(distinct) == 2 and target.declared_scale in (None, tuple(distinct)):
        return target.model_copy(update={"is_two_valued": True, "threshold": sum(distinct) / 2})
    return target


def _whole_number_bins(target: Target, values: np.ndarray) -> range | None:
    if target.kind != "score":
        return None
    low, high = target.scale or (values.min(), values.max())
    whole = (values % 1 == 0).all() and low % 1 == 0 and high % 1 == 0
    return range(int(low), int(high) + 1) if whole and 0 < high - low < _MOST_BINS else None


def _check_no_strays(rows: Sequence[Entry], column: np.ndarray, may_advise_scale: bool) -> None:
    rated = np.sort(column[~np.isnan(column)])
    if len(rated) < _FEWEST_RATINGS_TO_JUDGE:
        return
    # From the middle outwards, as far as the values go on without a wide gap.
    outer = len(rated) // 5
    low, high = rated[outer], rated[-1 - outer]
    distinct = np.unique(rated)
    for value in distinct[np.argsort(np.maximum(low - distinct, distinct - high))].tolist():
        gap = max(low - value, value - high)
        if low < high and gap > max(_STRAY_DISTANCE * (high - low), abs(low), abs(high)):
            line = rows[int(np.flatnonzero(column == value)[0])].lines[0]
            aside = f"To set such rows aside, add --scale {low:g} {high:g}. " * may_advise_scale
            raise Refusal(
                f"Line {line}: the rating {value:g} is far from the others, which run from "
                f"{low:g} to {high:g}. {aside}If it is a true rating, declare the whole scale, "
                f"as in --scale {rated[0]:g} {rated[-1]:g}."
            )
        low, high = min(low, value), max(high, value)


def _check_raters_agree(rows: Sequence[Entry], column: np.ndarray) -> None:
    by_rater = defaultdict(list)
    for row, value in zip(rows, column.tolist(), strict=True):
        if row.by_rater and (rater := row.by_rater[0][0]) and not np.isnan(value):
            by_rater[rater].append(value)
    spans = {
        rater: (min(values), max(values))
        for rater, values in by_rater.items()
        if len(values) >= _FEWEST_RATINGS_A_RATER and min(values) < max(values)
    }
    if not spans:
        return
    short, long = (pick(spans, key=lambda rater: spans[rater][1]) for pick in (min, max))
    end = next((end for end in _SHORT_SCALE_ENDS if 0 < spans[short][1] <= end), None)
    if end and spans[long][1] > max(_SHORT_SCALE_ENDS[-1], _OTHER_SCALE_FACTOR * end):
        used = [
            f"{rater} from {spans[rater][0]:g} to {spans[rater][1]:g}" for rater in (short, long)
        ]
        raise Refusal(
            f"The raters seem to use different scales: {used[0]}, and {used[1]}. Convert the "
            "ratings to one scale. If they are on one already, declare it, as in --scale "
            f"{np.nanmin(column):g} {np.nanmax(column):g}."
        )
