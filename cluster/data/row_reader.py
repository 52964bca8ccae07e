"""From shards to the rows that a task sees. It runs in Ray Data's tasks, so it needs no torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cluster.data.dataset import Piece, Selection, keys_of
from cluster.data.feature_cache import FeatureCache
from kallos.data.images import square_pixels
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Row, Rows, stable_number, stack, unstack
from kallos.data.targets import Target
from kallos.errors import Refusal, attempt


@dataclass(frozen=True)
class RowReader:
    preprocessing: Preprocessing
    # The data set's own.
    target: Target | None
    caches: dict[str, FeatureCache]
    # Why a row has no value in a cache, by its hash.
    failures: Mapping[str, Exception] = field(default_factory=dict)
    # The target whose columns the ratings are laid out in, if it is not the data set's.
    aligned_to: Target | None = None

    def rows(self, piece: Piece) -> list[Row | Exception]:
        """Each row, or what is wrong with it."""
        needs_image = bool(self.preprocessing.image_sizes)
        table = piece.table(["group", "target", "comments", *(["image"] if needs_image else [])])
        hashes, keys = table["hash"].to_pylist(), keys_of(table)
        pairs = zip(table["group"].to_pylist(), keys, strict=True)
        groups = np.array([stable_number(group) if group else key for group, key in pairs])
        columns = {"key": keys, "seed": keys, "group": groups}
        if self.target:
            ratings = self.target.columns(np.array(table["target"].to_pylist()))
            columns |= self.aligned_to.align(ratings, self.target) if self.aligned_to else ratings
        stored = {name: cache.read(hashes) for name, cache in self.caches.items()}

        rows: list[Row | Exception] = []
        for index, (digest, row) in enumerate(zip(hashes, unstack(columns), strict=True)):
            image = table["image"][index].as_py() if needs_image else None
            comments = table["comments"][index].as_py()
            decoded = attempt(self.preprocessing.row, image, comments)
            inputs = self.failures.get(digest, decoded)
            if isinstance(inputs, Exception):
                rows.append(inputs)
            else:
                rows.append(inputs | row | {name: stored[name][digest] for name in stored})
        return rows

    def read(self, piece: Piece) -> Rows:
        """As one batch, for training, which cannot do without any row."""
        rows = []
        for index, row in enumerate(self.rows(piece)):
            if isinstance(row, Exception):
                name = piece.table(["id"])["id"][index].as_py()
                raise Refusal(f"The row {name} cannot be used: {row}") from row
            rows.append(row)
        return stack(rows)

    def batches(self, selection: Selection) -> Iterator[Rows]:
        """Shard by shard, in this process."""
        return map(self.read, selection.pieces)

    def sample(self, selection: Selection, size: int = 8) -> Rows:
        first = selection.pieces[0]
        return self.read(replace(first, indices=first.indices[:size]))


def squares_of(piece: Piece, size: int) -> dict[str, Row | Exception]:
    """By its hash, each row's `pixels` alone, or why they cannot be decoded."""
    table = piece.table(["image"])
    return {
        digest.as_py(): attempt(lambda data: {"pixels": square_pixels(data, size)}, image.as_py())
        for digest, image in zip(table["hash"], table["image"], strict=True)
    }
