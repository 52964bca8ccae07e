"""The rows of a data set that a job works on, in pieces that tasks can read by themselves."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from kallos.data import seen
from kallos.data.rows import Rows, concatenate, stable_fractions, stable_number
from kallos.data.targets import Target

COMMENTS = pa.list_(pa.string())


class Shard(Protocol):
    """Where the bulky columns of up to a few hundred rows are stored."""

    def read(self, column: str, rows: pa.Table) -> pa.Array | pa.ChunkedArray:
        """`image` or `comments`, for some of the shard's rows."""


@dataclass(frozen=True)
class Piece:
    """Some rows of one shard."""

    # The small columns, with the combined ratings in `target`, and each row's place in `at`.
    # From format 2 on, `row` is its place in the whole data set.
    rows: pa.Table
    shard: Shard
    missing_rate: float = 0

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Sequence[int] | np.ndarray) -> "Piece":
        return replace(self, rows=self.rows.take(np.asarray(positions, dtype=int)))

    def values(self, column: str) -> list:
        if column not in ("image", "comments"):
            return self.rows[column].to_pylist()
        values = self.shard.read(column, self.rows).to_pylist()
        if column == "comments" and self.missing_rate:
            hidden = stable_fractions(self.keys(), "missing") < self.missing_rate
            return [[] if gone else kept for gone, kept in zip(hidden, values, strict=True)]
        return values

    def keys(self) -> np.ndarray:
        return np.array([int(picture[:16], 16) >> 1 for picture in self.values("picture")])

    def labels(self, target: Target | None) -> Rows:
        """Each row's `key`, `group` and ratings, as `kallos.data.rows` describes them."""
        keys = self.keys()
        pairs = zip(self.values("family"), keys, strict=True)
        groups = np.array([stable_number(family) if family else key for family, key in pairs])
        ratings = target.columns(np.array(self.values("target"))) if target else {}
        if "choices" in self.rows.column_names:
            ratings["choices"] = np.array(self.values("choices"), dtype=object)
        return {"key": keys, "group": groups} | ratings


@dataclass(frozen=True)
class Selection:
    target: Target | None
    pieces: list[Piece]
    # By the `without` that made it.
    left_out: int = 0

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def values(self, column: str) -> Iterator:
        for piece in self.pieces:
            yield from piece.values(column)

    def labels(self) -> Rows:
        return concatenate([piece.labels(self.target) for piece in self.pieces])

    def seen_keys(self) -> set[str]:
        rows = (row for piece in self.pieces for row in piece.rows.select(seen.COLUMNS).to_pylist())
        return {key for row in rows for key in seen.keys_of(row)}

    def are_new(self, keys: Set[str]) -> np.ndarray:
        """For each row, whether it is none of those that the keys stand for, nor a copy of one."""
        if not keys or not self.pieces:
            return np.ones(len(self), dtype=bool)
        keys = seen.with_near_copies(keys, list(self.values("perceptual_hash")))
        tables = (piece.rows.select(seen.COLUMNS) for piece in self.pieces)
        return np.concatenate([seen.are_new(keys, table.to_pylist()) for table in tables])

    def without(self, keys: Set[str]) -> "Selection":
        return self.where(self.are_new(keys))

    def where(self, kept: np.ndarray) -> "Selection":
        pieces, start = [], 0
        for piece in self.pieces:
            if len(positions := np.flatnonzero(kept[start : (start := start + len(piece))])):
                pieces.append(piece.take(positions))
        return Selection(self.target, pieces, int((~kept).sum()))
