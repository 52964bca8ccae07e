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
from cluster.data import format_1, raters, ratings
from cluster.data.contents import INDEX, Contents
from cluster.data.manifest import FORMAT_VERSION, MANIFEST, Manifest, read_fields
from cluster.data.raters import Rater
from cluster.data.selection import COMMENTS, Piece, Selection
from cluster.storage import Location
from kallos.data import judgements
from kallos.errors import Refusal, check_format_version
from kallos.evaluation.choices import bradley_terry

# In storage: the data sets that commands ingested on their way, and the files that they share.
STORED, SHARED_CONTENTS = "datasets", "contents"
ROWS = pa.schema(
    [
        ("id", pa.string()),
        # Where there is no image, `hash` is the SHA-256 of the id and the text, and `picture` of
        # the text alone.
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
        if pieces and self._holds_choices:
            pieces = self._with_choices(pieces)
        selection = Selection(self.manifest.target, pieces)
        return selection.without(without) if without else selection

    def table(self, role: str) -> pa.Table:
        """`rows`, `ratings`, `comparisons` or `raters`, as stored."""
        return self.contents.read_table(self.manifest.files[role])

    def list_raters(self) -> list[Rater]:
        """One for each named rater and attribute."""
        listed = self.table("raters").to_pylist() if "raters" in self.manifest.files else []
        return [Rater(**fields) for fields in listed]

    def raters_of(self, selection: Selection) -> list[str]:
        """Who rated one of those rows, or chose between two of them."""
        if "raters" not in self.manifest.files:
            return []
        is_chosen = self._mask_of(selection.pieces)
        said = self.table("comparisons" if self._holds_choices else "ratings")
        about = ("image_a", "image_b") if self._holds_choices else ("row",)
        own = said.filter(np.all([is_chosen[said[name].to_numpy()] for name in about], axis=0))
        return sorted(own["rater"].drop_null().unique().to_pylist())

    def by_rater(self, selection: Selection) -> dict[str, np.ndarray]:
        """The `by_rater` column for those rows, if the data set has named raters' ratings."""
        target = self.manifest.target
        if target is None or self._holds_choices or "raters" not in self.manifest.files:
            return {}
        said = raters.by_person(self.table("ratings"))
        column = judgements.pack(
            judgements.RATING,
            said["row"].to_numpy(),
            sum(self.manifest.splits.values()),
            rater=raters.rater_numbers(said["rater"]),
            attribute=ratings.attribute_numbers(said, target),
            value=said["value"].to_numpy(),
            offset=raters.offsets(said, self.table("raters")),
        )
        return {"by_rater": column[list(selection.values("row"))]}

    def file_names(self) -> set[str]:
        """All that it needs of its folder."""
        names = set(self.manifest.files.values())
        if self.manifest.has_images and "rows" in self.manifest.files:
            names.update(self.table("rows")["pack"].unique().to_pylist())
        return names

    @property
    def _holds_choices(self) -> bool:
        return self.manifest.target is not None and self.manifest.target.kind == "choices"

    def _mask_of(self, pieces: list[Piece]) -> np.ndarray:
        rows = [piece.rows["row"].to_numpy() for piece in pieces]
        return np.isin(np.arange(sum(self.manifest.splits.values())), np.concatenate(rows))

    def _with_choices(self, pieces: list[Piece]) -> list[Piece]:
        """With the choices among these rows alone, and the scores that follow from those."""
        is_chosen = self._mask_of(pieces)
        pairs = raters.as_pairs(self.table("comparisons")).among(is_chosen)
        scores = bradley_terry(pairs, len(is_chosen))
        packed = judgements.pack_pairs(pairs, np.concatenate([p.keys() for p in self._pieces]))

        def extended(rows: pa.Table) -> pa.Table:
            own = rows["row"].to_numpy()
            rows = rows.append_column("target", pa.FixedSizeListArray.from_arrays(scores[own], 1))
            return rows.append_column("choices", pa.array(packed[own], pa.large_string()))

        return [replace(piece, rows=extended(piece.rows)) for piece in pieces]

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
        rows = rows.append_column("row", pa.array(np.arange(len(rows))))
        if (target := manifest.target) and not self._holds_choices:
            said, offsets = self.table("ratings"), None
            if "raters" in manifest.files:
                offsets = raters.offsets(said, self.table("raters"))
            combined = ratings.combine(said, target, len(rows), offsets)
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
