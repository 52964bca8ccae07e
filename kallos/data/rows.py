"""Rows: a batch as named arrays, the form in which data reaches every task.

| Column         | Shape        | Meaning                                               |
|----------------|--------------|-------------------------------------------------------|
| `key`          | [B]          | 63 bits of the picture's hash                         |
| `group`        | [B]          | The same for rows of one group, and for copies        |
| `seed`         | [B]          | Seeds the row's own random choices                    |
| `pixels`       | [B, S, S, 3] | uint8                                                 |
| `comments`     | [B]          | The cleaned comments, one a line                      |
| `scores`       | [B, A]       | Mean ratings, one column an attribute; NaN if unrated |
| `distribution` | [B, K]       | The share of votes in each bin                        |
| `choices`      | [B]          | Choices against other rows, packed by `judgements`    |
| `by_rater`     | [B]          | Each person's rating of it, packed likewise           |
| `rater`        | [B]          | Whose score is asked for. Empty for the crowd's       |
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

Rows = dict[str, np.ndarray]
# One row: the same names, without the first axis.
Row = dict[str, Any]


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def take(rows: Rows, selection: np.ndarray | slice) -> Rows:
    return {name: column[selection] for name, column in rows.items()}


def concatenate(batches: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def stack(single_rows: Sequence[Row]) -> Rows:
    return {name: column([row[name] for row in single_rows]) for name in single_rows[0]}


def unstack(rows: Rows) -> list[Row]:
    return [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]


def joined(batches: Iterable[list[Any]], fewest: int) -> Iterator[list[Any]]:
    """Neighbouring lists as one, as soon as they have that many rows between them."""
    held: list[Any] = []
    for batch in batches:
        if len(held := held + batch) >= fewest:
            yield held
            held = []
    if held:
        yield held


def column(values: Sequence[Any]) -> np.ndarray:
    # Fixed-width strings would silently cut a longer text assigned later.
    return np.array(values, dtype=object if isinstance(values[0], str) else None)


def stable_number(*parts: object) -> int:
    """63 bits that depend on the parts alone, in any process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def stable_fractions(keys: Iterable[int], *purpose: object) -> np.ndarray:
    """A number in [0, 1) for each key, independent between purposes."""
    return np.array([stable_number(int(key), *purpose) / 2**63 for key in keys])
