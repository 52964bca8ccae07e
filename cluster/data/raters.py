"""What is known of each rater: how much they said, how harshly, and how well they agree."""

import math

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pydantic import BaseModel

from kallos.data.judgements import Pairs, rater_number
from kallos.evaluation.choices import agreement_with_others
from kallos.evaluation.metrics import srcc
from kallos.evaluation.rater_bias import rater_offsets

# The attribute of choices between pairs, here and in the manifest's `rater_agreement`.
CHOICES = "choices"
RATERS = pa.schema(
    {
        "rater": pa.string(),
        "attribute": pa.string(),
        "count": pa.int64(),
        "offset": pa.float64(),
        "agreement": pa.float64(),
    }
)
_FEWEST_TO_AGREE = 5
_FEWEST_CHOICES_FOR_A_CEILING = 30


class Rater(BaseModel):
    rater: str
    attribute: str
    # The images that they rated, or their choices.
    count: int
    # How far above the others they rate the same image. It is taken off when ratings are combined.
    offset: float
    # SRCC with the others' mean rating, or the share of their choices that the others' predict.
    agreement: float | None


def by_person(ratings: pa.Table) -> pa.Table:
    """One `value` for each row, named rater and attribute."""
    named = ratings.filter(ratings["rater"].is_valid())
    named = named.append_column("sum", compute.multiply(named["value"], named["count"]))
    keys = ["attribute", "rater", "row"]
    sums = named.group_by(keys, use_threads=False).aggregate([("sum", "sum"), ("count", "sum")])
    means = compute.divide(sums["sum_sum"], sums["count_sum"])
    return sums.select(keys).append_column("value", means).sort_by([(k, "ascending") for k in keys])


def of_ratings(ratings: pa.Table, corrects: bool) -> pa.Table:
    said, found = by_person(ratings), []
    for attribute in said["attribute"].unique().to_pylist():
        own = said.filter(compute.equal(said["attribute"], attribute))
        encoded = own["rater"].combine_chunks().dictionary_encode()
        names, rater = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        _, image = np.unique(own["row"].to_numpy(), return_inverse=True)
        value = own["value"].to_numpy()
        offset = rater_offsets(image, rater, value) if corrects else np.zeros(len(names))
        fair, others = value - offset[rater], np.bincount(image)[image] - 1
        of_others = ((np.bincount(image, fair)[image] - fair) / others.clip(min=1)).round(9)
        for number, rows in enumerate(_positions_of_each(rater)):
            shared, agreement = rows[others[rows] > 0], math.nan
            if len(shared) >= _FEWEST_TO_AGREE:
                agreement = srcc(value[shared], of_others[shared])
            found.append((names[number], attribute, len(rows), offset[number], agreement))
    return _as_table(found)


def of_choices(comparisons: pa.Table, rows: int) -> tuple[dict[str, float], pa.Table]:
    """How well the raters agree overall, if that can be told, and each one's figures."""
    right = agreement_with_others(as_pairs(comparisons), rows)
    encoded = comparisons["rater"].fill_null("").combine_chunks().dictionary_encode()
    each = zip(
        encoded.dictionary.to_pylist(), _positions_of_each(encoded.indices.to_numpy()), strict=True
    )
    found = [
        (name, CHOICES, len(own), 0.0, _mean(right[own], _FEWEST_TO_AGREE))
        for name, own in each
        if name
    ]
    overall = _mean(right, _FEWEST_CHOICES_FOR_A_CEILING)
    return {} if math.isnan(overall) else {CHOICES: overall}, _as_table(found)


def offsets(ratings: pa.Table, raters: pa.Table) -> np.ndarray:
    """For each rating, its rater's offset on its attribute."""
    ours, theirs = (
        compute.binary_join_element_wise(table["attribute"], table["rater"], "\0")
        for table in (ratings, raters)
    )
    places = compute.index_in(ours, theirs.combine_chunks())
    return raters["offset"].take(places).fill_null(0).to_numpy()


def as_pairs(comparisons: pa.Table) -> Pairs:
    a, b, outcome = (comparisons[name].to_numpy() for name in ("image_a", "image_b", "outcome"))
    return Pairs(a, b, outcome, rater_numbers(comparisons["rater"]))


def rater_numbers(names: pa.ChunkedArray) -> np.ndarray:
    encoded = names.fill_null("").combine_chunks().dictionary_encode()
    numbers = np.array(list(map(rater_number, encoded.dictionary.to_pylist())), dtype=np.int64)
    return numbers[encoded.indices.to_numpy()]


def _positions_of_each(numbers: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def _mean(values: np.ndarray, fewest: int) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) >= fewest else math.nan


def _as_table(found: list[tuple[str, str, int, float, float]]) -> pa.Table:
    lines = [(*line[:-1], None if math.isnan(line[-1]) else line[-1]) for line in sorted(found)]
    return pa.Table.from_pylist([dict(zip(RATERS.names, x, strict=True)) for x in lines], RATERS)
