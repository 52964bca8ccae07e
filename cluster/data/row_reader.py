"""From shards to the rows that a task sees. It runs in Ray Data's tasks, so it needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cluster.data.dataset import Piece, Selection, keys_of
from cluster.data.feature_cache import FeatureCache
from kallos.data.images import square_pixels
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, column, stable_number, stack
from kallos.data.targets import Target


@dataclass(frozen=True)
class RowReader:
    preprocessing: Preprocessing
    target: Target | None
    caches: dict[str, FeatureCache]

    def read(self, piece: Piece) -> Rows:
        needs_image = bool(self.preprocessing.image_sizes)
        table = piece.table(["group", "target", "comments", *(["image"] if needs_image else [])])
        images = table["image"].to_pylist() if needs_image else [None] * len(table)
        rows = stack(list(map(self.preprocessing.row, images, table["comments"].to_pylist())))
        rows["key"] = rows["seed"] = keys_of(table)
        pairs = zip(table["group"].to_pylist(), rows["key"], strict=True)
        rows["group"] = np.array([stable_number(group) if group else key for group, key in pairs])
        if self.target:
            rows |= self.target.columns(np.array(table["target"].to_pylist()))
        for name, cache in self.caches.items():
            rows[name] = column(cache.read(table["hash"].to_pylist()))
        return rows

    def batches(self, selection: Selection) -> Iterator[Rows]:
        """Shard by shard, in this process."""
        return map(self.read, selection.pieces)

    def sample(self, selection: Selection, size: int = 8) -> Rows:
        first = selection.pieces[0]
        return self.read(replace(first, indices=first.indices[:size]))


def squares_of(piece: Piece, size: int) -> Iterator[Rows]:
    """Only each row's `hash` and `pixels`."""
    table = piece.table(["image"])
    pixels = [square_pixels(image.as_py(), size) for image in table["image"]]
    yield {"hash": column(table["hash"].to_pylist()), "pixels": np.stack(pixels)}
