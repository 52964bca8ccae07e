"""The data set format: tables of rows and of what people said, apart from the packs of images."""

import functools
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pydantic import ValidationError

from cluster import environment, leases
from cluster.data import format_1, ratings
from cluster.data.contents import INDEX, Contents
from cluster.data.manifest import FORMAT_VERSION, MANIFEST, Manifest, read_fields
from cluster.data.selection import COMMENTS, Piece, Selection
from cluster.storage import Location
from kallos.errors import Refusal, check_format_version

# In storage: the data sets that commands ingested on their way, and the files that they share.
STORED, SHARED_CONTENTS = "datasets", "contents"
ROWS = pa.schema(
    [
        ("id", pa.string()),
        # Where there is no image, `hash` and `picture` are the SHA-256 of the id and the text.
        *INDEX,
        ("group", pa.string()),
        # Names the rows that are joined by a group or by being copies. Null for a row alone.
        ("family", pa.string()),
        ("split", pa.string()),
        ("dpchallenge_id", pa.string()),
        # Rows are read a shard at a time. A shard's are of one split, in the order of their
        # pictures' hashes, which is as good as random.
        ("shard", pa.int32()),
    ]
)


@dataclass(frozen=True)
class DataSet:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> "DataSet":
        if (fields := read_fields(location)) is None:
            raise Refusal(f"{location} is not a data set: it has no {MANIFEST}.")
        version = fields["format_version"]
        check_format_version(f"The data set {location}", version, FORMAT_VERSION)
        try:
            read = format_1.as_manifest if version == 1 else Manifest.model_validate
            return cls(location, read(fields))
        except ValidationError as error:
            raise Refusal(f"The data set {location} has a damaged {MANIFEST}: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        """The tables stay behind. Another process reads them when it needs them."""
        return {"location": self.location, "manifest": self.manifest}

    @property
    def contents(self) -> Contents:
        return Contents(self.manifest.folder_from(self.location))

    def select(
        self, *splits: str, without: Set[str] = frozenset(), missing_rate: float = 0
    ) -> Selection:
        """The splits' rows, less any that `without` has a key of."""
        chosen = (piece for piece in self._pieces if piece.rows["split"][0].as_py() in splits)
        pieces = [replace(piece, missing_rate=missing_rate) for piece in chosen]
        selection = Selection(self.manifest.target, pieces)
        return selection.without(without) if without else selection

    def table(self, role: str) -> pa.Table:
        """`rows`, `ratings` or `comparisons`, as stored."""
        return self.contents.read_table(self.manifest.files[role])

    def file_names(self) -> set[str]:
        """All that it needs of its folder."""
        names = set(self.manifest.files.values())
        if self.manifest.has_images and "rows" in self.manifest.files:
            names.update(self.table("rows")["pack"].unique().to_pylist())
        return names

    @functools.cached_property
    def _pieces(self) -> list[Piece]:
        manifest, folder = self.manifest, self.contents.folder
        if self.location.parent == environment.storage() / STORED:
            leases.hold(STORED)
        present = {file.name for file in folder.files()} | {manifest.files["rejected"]}
        if gone := set(manifest.files.values()) - present or self.file_names() - present:
            raise Refusal(f"The data set {self.location} is incomplete: {min(gone)} is gone.")
        if manifest.format_version == 1:
            return format_1.read_pieces(manifest, folder)

        rows = self.table("rows")
        if target := manifest.target:
            combined = ratings.combine(self.table("ratings"), target, len(rows))
            lists = pa.FixedSizeListArray.from_arrays(combined.flatten(), target.width)
            rows = rows.append_column("target", lists)
        numbers, starts = np.unique(rows["shard"].to_numpy(), return_index=True)
        comments = manifest.files.get("comments")
        return [
            # `take` copies, where a slice would carry the whole table to another process.
            Piece(
                rows.take(own).append_column("at", pa.array(own - own[0])),
                _Shard(self.contents, comments, int(number)),
            )
            for number, own in zip(numbers, np.split(np.arange(len(rows)), starts[1:]), strict=True)
        ]


def is_data_set(location: Location) -> bool:
    return read_fields(location) is not None


@dataclass(frozen=True)
class _Shard:
    contents: Contents
    # The file has a row group for each shard. None where no row has a comment.
    comments_file: str | None
    number: int

    def read(self, column: str, rows: pa.Table) -> pa.Array | pa.ChunkedArray:
        if column == "image":
            images = [None] * len(rows) if rows["pack"].null_count else None
            return pa.array(images or self.contents.read_images(rows), pa.large_binary())
        if self.comments_file is None:
            return pa.array([[]] * len(rows), COMMENTS)
        file = self.contents.folder / self.comments_file
        with file.filesystem.open_input_file(file.path) as stream:
            table = parquet.ParquetFile(stream).read_row_group(self.number, use_threads=False)
        return table["comments"].take(rows["at"])
