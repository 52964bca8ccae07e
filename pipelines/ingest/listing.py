"""What every source is read into, before any image is opened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from cluster.data.containers import ImageSource, Member
from cluster.data.ratings import RATINGS
from kallos.data.targets import Target

Format = Literal[
    "table",
    "folder",
    "folders",
    "xmp",
    "imagefolder",
    "parquet",
    "webdataset",
    "ava",
    "photonet",
    "dpc",
]


@dataclass(frozen=True)
class IngestOptions:
    format: Format | None = None
    images: str | None = None
    target: tuple[str, ...] = ()
    scale: tuple[float, float] | None = None
    # The table's own name for each of Kallos's columns.
    columns: dict[str, str] = field(default_factory=dict)
    encoding: str | None = None
    sheet: str | None = None
    # The columns that each hold one person's ratings.
    raters: tuple[str, ...] = ()
    # What each label stands for: a rating, a split, or a side of a pair.
    map: dict[str, str] = field(default_factory=dict)
    # True leaves harsh and lenient raters uncorrected.
    raw_ratings: bool = False


@dataclass(slots=True)
class Entry:
    """One item: an image or a text, with all that was said of it."""

    id: str
    # The lines of the source that it came from.
    lines: list[int | None]
    image: ImageSource | None = None
    comments: list[str] = field(default_factory=list)
    # Its ratings combined: the votes in each bin, or a mean for each attribute.
    target: list[float] | None = None
    # Each rater's name and ratings, where the source has them.
    by_rater: list[tuple[str | None, list[float]]] | None = None
    group: str | None = None
    family: str | None = None
    split: str | None = None
    dpchallenge_id: str | None = None
    hash: str = ""
    size: int = 0
    picture: str = ""
    perceptual_hash: str | None = None

    def rejections(self, reason: str, is_expected: bool = False) -> list["Rejection"]:
        item = self.id if isinstance(self.image, Member) else str(self.image or self.id)
        return [Rejection(line, item, reason, is_expected) for line in self.lines]


@dataclass(frozen=True, slots=True)
class Rejection:
    line: int | None
    item: str
    # The cause, then optionally a colon and the particulars.
    reason: str
    # True where it is no sign of a mistake: a row with no rating, or a photo that a download lacks.
    is_expected: bool = False

    @property
    def cause(self) -> str:
        return self.reason.partition(":")[0]


class Comparison(NamedTuple):
    """A choice between two entries, by their ids."""

    image_a: str
    image_b: str
    rater: str | None
    outcome: float


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    target: Target | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    generated: bool = False
    corrects_raters: bool = True


def ratings_table(entries: Sequence[Entry], target: Target) -> pa.Table:
    """What was said of the entries, in the form in which a data set keeps it."""
    said = [entry.by_rater or [(None, entry.target or [])] for entry in entries]
    values = np.array([values for ratings in said for _, values in ratings], dtype=float)
    is_histogram = target.kind == "votes" and values.shape[1] > 1
    line, column = np.nonzero(values > 0 if is_histogram else ~np.isnan(values))
    given, raters = values[line, column], [rater for ratings in said for rater, _ in ratings]
    row = np.repeat(np.arange(len(entries)), list(map(len, said)))[line]
    # Someone who rated an image twice is one person, whose ratings count half each.
    keys = list(zip(row.tolist(), column.tolist(), map(raters.__getitem__, line), strict=True))
    times = Counter(key for key in keys if key[2])
    columns = {
        "row": row,
        "rater": pa.array(raters, pa.string()).take(line),
        "attribute": pa.array(target.attributes).take(column * (target.kind == "attributes")),
        "value": np.array(target.bins)[column] if is_histogram else given,
        "count": given if is_histogram else 1 / np.array([times.get(key, 1) for key in keys]),
    }
    return pa.table(columns, schema=RATINGS).sort_by([(name, "ascending") for name in columns])
