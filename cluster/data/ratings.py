"""What people said, one rating or choice a line, and how it is combined for each row."""

import math

import numpy as np
import pyarrow as pa

from kallos.data.targets import Target
from kallos.evaluation.metrics import rater_agreement

# `row`, `image_a` and `image_b` are positions in the data set's table of rows.
RATINGS = pa.schema(
    {
        "row": pa.int32(),
        # Null where the table gave only a mean or a histogram.
        "rater": pa.string(),
        "attribute": pa.string(),
        "value": pa.float64(),
        # How many gave that value: 1, a histogram's votes in that bin, or a half for each of one
        # person's two ratings.
        "count": pa.float64(),
    }
)
COMPARISONS = pa.schema(
    {
        "image_a": pa.int32(),
        "image_b": pa.int32(),
        "rater": pa.string(),
        # 1 if A was chosen, 0 if B was, and a half for a tie.
        "outcome": pa.float64(),
    }
)


def combine(
    ratings: pa.Table, target: Target, rows: int, offsets: np.ndarray | None = None
) -> np.ndarray:
    """[rows, width]: the votes in each bin, or each attribute's mean with NaN where unrated.

    `offsets` has each rating's rater's. A row's ratings all move by the mean of its raters'
    offsets, so that where everyone rated everything, nothing moves.
    """
    row, value, count = (ratings[name].to_numpy() for name in ("row", "value", "count"))
    attribute, width = attribute_numbers(ratings, target), len(target.names)
    counts = _sums(row, attribute, count, rows, width)

    def means(values: np.ndarray) -> np.ndarray:
        totals = _sums(row, attribute, values * count, rows, width)
        return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0)

    shift = np.zeros((rows, width)) if offsets is None else means(offsets).round(4)
    if target.kind != "votes":
        corrected = means(value) - shift
        return corrected.clip(*target.scale) if target.scale else corrected
    # A vote that lands between two bins is shared between them.
    place = np.interp(value - shift[row, 0], target.bins, np.arange(target.width))
    lower = np.minimum(place.astype(int), target.width - 2)
    shares = ((lower, 1 - (place - lower)), (lower + 1, place - lower))
    return np.add(*(_sums(row, at, count * share, rows, target.width) for at, share in shares))


def agreement(ratings: pa.Table, target: Target, rows: int) -> dict[str, float]:
    """ICC(1,k) by attribute, for those whose individual ratings are known."""
    row, value, count = (ratings[name].to_numpy() for name in ("row", "value", "count"))
    attribute, width = attribute_numbers(ratings, target), len(target.names)
    sizes, sums, squares = (_sums(row, attribute, count * value**n, rows, width) for n in range(3))
    # Votes that were given as shares or percentages do not say how many people there were.
    if ratings["rater"].null_count == len(ratings) and (
        (count % 1).any() or (np.abs(sizes - 100) <= 3).all()
    ):
        return {}
    found = map(rater_agreement, sizes.T, sums.T, squares.T)
    return {name: icc for name, icc in zip(target.names, found, strict=True) if math.isfinite(icc)}


def attribute_numbers(ratings: pa.Table, target: Target) -> np.ndarray:
    encoded = ratings["attribute"].combine_chunks().dictionary_encode()
    numbers = [target.attributes.index(name) for name in encoded.dictionary.to_pylist()]
    return np.array(numbers, dtype=int)[encoded.indices.to_numpy()]


def _sums(
    row: np.ndarray, column: np.ndarray, values: np.ndarray, rows: int, width: int
) -> np.ndarray:
    cells = row.astype(np.int64) * width + column
    return np.bincount(cells, values, rows * width).reshape(rows, width)
