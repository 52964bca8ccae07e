"""From shards to the rows that a task sees. It runs in Ray Data's tasks, so it needs no torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from cluster.data.feature_cache import FeatureCache
from cluster.data.selection import Piece, Selection
from cluster.executor import in_threads
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Row, Rows, stack, unstack
from kallos.data.targets import Target
from kallos.data.views import View
from kallos.errors import Refusal, attempt


@dataclass(frozen=True)
class RowReader:
    preprocessing: Preprocessing
    # The data set's own.
    target: Target | None
    caches: dict[str, FeatureCache]
    # Why a row has no value in a cache, by its picture.
    failures: Mapping[str, Exception] = field(default_factory=dict)
    # The target whose columns the ratings are laid out in, if it is not the data set's.
    aligned_to: Target | None = None

    def rows(self, piece: Piece) -> list[Row | Exception]:
        """Each row, or what is wrong with it."""
        pairs = zip(self._inputs(piece), unstack(self._labels(piece)), strict=True)
        return [own if isinstance(own, Exception) else own | labels for own, labels in pairs]

    def read(self, piece: Piece) -> Rows:
        """As one batch, for training, which cannot do without any row."""
        rows = []
        for index, row in enumerate(self._inputs(piece)):
            if isinstance(row, Exception):
                name = piece.values("id")[index]
                raise Refusal(f"The row {name} cannot be used: {row}") from row
            rows.append(row)
        return stack(rows) | self._labels(piece)

    def batches(self, selection: Selection) -> Iterator[Rows]:
        """Shard by shard, in this process."""
        return in_threads(self.read, selection.pieces)

    def sample(self, selection: Selection, size: int = 8) -> Rows:
        first = selection.pieces[0]
        return self.read(first.take(range(min(size, len(first)))))

    def _labels(self, piece: Piece) -> Rows:
        labels = piece.labels(self.target)
        if self.aligned_to and self.target:
            labels = self.aligned_to.align(labels, self.target)
        return labels | {"seed": labels["key"]}

    def _inputs(self, piece: Piece) -> Iterator[Row | Exception]:
        pictures, nothing = piece.values("picture"), [None] * len(piece)
        images = piece.values("image") if self.preprocessing.image_sizes else nothing
        comments = piece.values("comments") if self.preprocessing.cleaning else nothing
        stored = {name: cache.read(pictures) for name, cache in self.caches.items()}
        for picture, image, said in zip(pictures, images, comments, strict=True):
            decoded = attempt(self.preprocessing.row, image, said)
            inputs = self.failures.get(picture, decoded)
            if not isinstance(inputs, Exception):
                inputs |= {name: stored[name][picture] for name in stored}
            yield inputs


def squares_of(piece: Piece, view: View) -> dict[str, Row | Exception]:
    """By picture, each row's `pixels` alone, or why they cannot be decoded."""
    return {
        picture: attempt(lambda data: {"pixels": view.pixels(data)}, image)
        for picture, image in zip(piece.values("picture"), piece.values("image"), strict=True)
    }
