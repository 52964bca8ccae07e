"""Telling a histogram of votes from other numbered columns, such as `q1` or `rater1`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipelines.ingest.cells import as_number
from pipelines.ingest.sheet import Sheet

_NUMBERED = re.compile(r"(\D*?)[ _.-]?([0-9]{1,3})")
_FEWEST_BINS = 3
_FEWEST_ROWS_TO_TELL = 5
# Votes gather in a few bins, where attributes or raters on one scale have like means.
_MOST_SHARE_OF_THE_FULLEST_BIN = 0.2


@dataclass(frozen=True)
class Series:
    """Columns that have one name, numbered without gaps."""

    prefix: str
    numbers: list[int]
    positions: list[int]

    @property
    def ratings(self) -> tuple[int, int]:
        """What its first and last bins stand for. Some tables number them by column, from 2."""
        if self.numbers[0] <= 1 or self.is_named_votes:
            return self.numbers[0], self.numbers[-1]
        return 1, len(self.numbers)

    @property
    def is_named_votes(self) -> bool:
        return self.prefix in ("vote", "votes")


def series_among(columns: list[str], positions: Iterable[int]) -> list[Series]:
    by_prefix = defaultdict(list)
    for position in positions:
        if found := _NUMBERED.fullmatch(columns[position]):
            by_prefix[found[1]].append((int(found[2]), position))
    every = (
        Series(prefix, [number for number, _ in sorted(own)], [at for _, at in sorted(own)])
        for prefix, own in by_prefix.items()
    )
    return [
        series
        for series in every
        if series.numbers == list(range(series.numbers[0], series.numbers[-1] + 1))
        and len(series.numbers) >= (2 if series.is_named_votes else _FEWEST_BINS)
    ]


def holds_votes(
    series: Series, sheet: Sheet, scale: tuple[float, float] | None
) -> Literal["yes", "maybe", "no"]:
    if series.is_named_votes:
        return "yes"
    width = range(len(sheet.header))
    table = np.array([[as_number(line.cell(at)) for at in width] for line in sheet.sample()], float)
    table = table.reshape(-1, len(width))
    table = table[np.nansum(table[:, series.positions], axis=1) != 0]
    values = np.nan_to_num(table[:, series.positions])
    if not len(values) or values.min() < 0 or series.prefix.startswith(("rater", "column")):
        return "no"
    totals = values.sum(axis=1)
    if any(np.mean(np.isclose(totals, whole, rtol=0.02)) > 0.9 for whole in (1, 100)):
        return "yes"
    if (values % 1).any():
        return "no"
    if len(values) >= _FEWEST_ROWS_TO_TELL and np.ptp(totals) == 0:
        return "yes"
    given = table[:, series.positions]
    if scale and scale[0] <= np.nanmin(given) and np.nanmax(given) <= scale[1]:
        return "no"
    has_empty_bins, means = bool((given == 0).any()), values.mean(axis=0)
    if len(values) >= _FEWEST_ROWS_TO_TELL and has_empty_bins:
        is_totalled = (table == totals[:, None]).all(axis=0).any()
        if is_totalled or means.min() < _MOST_SHARE_OF_THE_FULLEST_BIN * means.max():
            return "yes"
    return "maybe" if has_empty_bins else "no"
