"""Single ratings and choices, kept with the rows that they are about.

A row may have any number of them, so they are packed into one text, which passes through
batching, Ray and checkpoints like any other column.
"""

from typing import NamedTuple

import numpy as np

from kallos.data.rows import stable_number

# `rater` is what `rater_number` gives. `offset` is how far above others that person rates.
RATING = np.dtype([("rater", "<i8"), ("attribute", "<i4"), ("value", "<f4"), ("offset", "<f4")])
# Kept with image A. `other` is the key of image B, and `outcome` is 1, 0, or a half for a tie.
CHOICE = np.dtype([("other", "<i8"), ("rater", "<i8"), ("outcome", "<f4")])


class Pairs(NamedTuple):
    """Choices between images, which are given by their positions."""

    a: np.ndarray
    b: np.ndarray
    outcome: np.ndarray
    rater: np.ndarray

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(*(column[kept] for column in self))

    def among(self, images: np.ndarray) -> "Pairs":
        """Those whose two images are both true in the mask."""
        return self.where(images[self.a] & images[self.b])


def rater_number(name: str | None) -> int:
    return stable_number("rater", name) if name else 0


def pack(dtype: np.dtype, row: np.ndarray, rows: int, **fields: np.ndarray) -> np.ndarray:
    """A text for each of `rows`, from each record's row and fields."""
    records = np.empty(len(row), dtype)
    for name, values in fields.items():
        records[name] = values
    ends = np.cumsum(np.bincount(row, minlength=rows))
    parts = np.split(records[np.argsort(row, kind="stable")], ends[:-1])
    return np.array([part.tobytes().hex() for part in parts], dtype=object)


def unpack(dtype: np.dtype, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's row, and the records."""
    texts = column.tolist()
    counts = [len(text) // (2 * dtype.itemsize) for text in texts]
    records = np.frombuffer(bytes.fromhex("".join(texts)), dtype)
    return np.repeat(np.arange(len(texts)), counts), records


def pack_pairs(pairs: Pairs, keys: np.ndarray) -> np.ndarray:
    fields = {"other": keys[pairs.b], "rater": pairs.rater, "outcome": pairs.outcome}
    return pack(CHOICE, pairs.a, len(keys), **fields)


def unpack_pairs(column: np.ndarray, keys: np.ndarray) -> Pairs:
    """The choices whose two images are both among these rows."""
    a, records = unpack(CHOICE, column)
    order = np.argsort(keys, kind="stable")
    b = order[np.searchsorted(keys, records["other"], sorter=order).clip(max=len(keys) - 1)]
    pairs = Pairs(a, b, records["outcome"].astype(float), records["rater"])
    return pairs.where(keys[b] == records["other"])
