"""The one data set format: Parquet shards, and a manifest that is written last."""

import json
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from cluster.storage import Location
from kallos.bundle import seen_keys
from kallos.data.rows import Rows, stable_fractions
from kallos.data.targets import Target
from kallos.errors import Refusal, check_format_version

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        # SHA-256 of the image's bytes, or of the id and the text where there is no image.
        "hash": pa.string(),
        "image": pa.large_binary(),
        "comments": pa.list_(pa.string()),
        # Vote counts, or one mean an attribute, with NaN where it is unrated.
        "target": pa.list_(pa.float64()),
        "group": pa.string(),
        "split": pa.string(),
        "dpchallenge_id": pa.string(),
    }
)


class Shard(BaseModel):
    """Rows of one split, in the order of their hashes, which is as good as random."""

    path: str
    split: Split
    rows: int


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    target: Target | None
    has_images: bool
    has_comments: bool
    # Made by an image generator, and so never in `val` or `test`.
    generated: bool = False
    # ICC(1,k) by attribute, where the table had a `rater`.
    rater_agreement: dict[str, float] = {}
    rejected: int
    # The folder, beside the manifest, with the shards and the list of rows set aside.
    folder: str
    shards: list[Shard]

    @property
    def splits(self) -> dict[str, int]:
        return {name: sum(s.rows for s in self.shards if s.split == name) for name in SPLITS}


@dataclass(frozen=True)
class Piece:
    """Some rows of one shard."""

    file: Location
    indices: np.ndarray
    missing_rate: float

    def table(self, columns: list[str]) -> pa.Table:
        table = self.file.read_table(sorted({*columns, "hash"})).take(self.indices)
        if "comments" not in columns or not self.missing_rate:
            return table
        hidden = stable_fractions(keys_of(table), "missing") < self.missing_rate
        pairs = zip(hidden, table["comments"].to_pylist(), strict=True)
        left = pa.array(
            [[] if gone else kept for gone, kept in pairs], SCHEMA.field("comments").type
        )
        return table.drop_columns("comments").append_column("comments", left)


@dataclass(frozen=True)
class Selection:
    """The rows of a data set that a job works on."""

    target: Target | None
    pieces: list[Piece]
    left_out: int

    def __len__(self) -> int:
        return sum(len(piece.indices) for piece in self.pieces)

    def values(self, column: str) -> Iterator:
        for piece in self.pieces:
            yield from piece.table([column])[column].to_pylist()

    def without(self, keys: Set[str]) -> "Selection":
        """Less any row that has one of the keys. `left_out` counts those rows."""
        pieces = []
        for piece in self.pieces:
            if keys:
                found = _seen_keys_of(piece.table(["dpchallenge_id"]))
                piece = replace(piece, indices=piece.indices[[keys.isdisjoint(k) for k in found]])
            if len(piece.indices):
                pieces.append(piece)
        return Selection(self.target, pieces, len(self) - sum(len(p.indices) for p in pieces))

    def ratings(self) -> Rows:
        assert self.target is not None
        return self.target.columns(np.array(list(self.values("target"))))

    def keys_by_row(self) -> Iterator[set[str]]:
        for piece in self.pieces:
            yield from _seen_keys_of(piece.table(["dpchallenge_id"]))

    def seen_keys(self) -> set[str]:
        return set().union(*self.keys_by_row())


@dataclass(frozen=True)
class DataSet:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> "DataSet":
        if not is_data_set(location):
            raise Refusal(f"{location} is not a data set: it has no {MANIFEST}.")
        fields = json.loads((location / MANIFEST).read())
        check_format_version(f"The data set {location}", fields["format_version"], FORMAT_VERSION)
        try:
            return cls(location, Manifest.model_validate(fields))
        except ValidationError as error:
            raise Refusal(f"The data set {location} has a damaged {MANIFEST}: {error}") from error

    def select(
        self, *splits: str, without: Set[str] = frozenset(), missing_rate: float = 0
    ) -> Selection:
        """The splits' rows, less any with a key in `without`."""
        pieces = []
        for shard in self.manifest.shards:
            if shard.split not in splits:
                continue
            if not (file := self.location / shard.path).is_file():
                raise Refusal(f"The data set {self.location} is incomplete: {shard.path} is gone.")
            pieces.append(Piece(file, np.arange(shard.rows), missing_rate))
        return Selection(self.manifest.target, pieces, 0).without(without)


def is_data_set(location: Location) -> bool:
    """Other programs write a `manifest.json` into folders of images too."""
    if not (location / MANIFEST).is_file():
        return False
    try:
        fields = json.loads((location / MANIFEST).read())
    except ValueError:
        return False
    return isinstance(fields, dict) and "format_version" in fields


def keys_of(table: pa.Table) -> np.ndarray:
    return np.array([int(digest[:16], 16) >> 1 for digest in table["hash"].to_pylist()])


def _seen_keys_of(table: pa.Table) -> Iterator[set[str]]:
    return map(seen_keys, table["hash"].to_pylist(), table["dpchallenge_id"].to_pylist())
