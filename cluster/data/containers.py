"""Images that lie inside another file, such as a tar or a Parquet file, and reading many."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
from pyarrow import parquet

from cluster.data.contents import neighbours
from cluster.data.image_files import read_image
from cluster.data.selection import Piece
from cluster.storage import Location
from kallos.data.images import MAX_BYTES
from kallos.errors import Refusal, TooLarge, attempt

T = TypeVar("T")
# The headers and labels between two images of a tar are read along with them.
_LARGEST_GAP = 2**16
_ROWS_AT_ONCE = 32
_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class Archive:
    """A file, such as a tar, in which an image's place is its offset and its size."""

    file: Location
    # Whether reading one image costs as much as reading all those before it.
    is_sequential: ClassVar[bool] = False

    def read(self, places: Sequence[tuple[int, int]]) -> Iterator[bytes | Refusal | None]:
        too_large = TooLarge(f"the file is larger than {MAX_BYTES // 2**20} MiB")
        with self.file.filesystem.open_input_file(self.file.path) as stream:
            for fits, spans in itertools.groupby(places, lambda span: span[1] <= MAX_BYTES):
                if not fits:
                    yield from (too_large for _ in spans)
                    continue
                for run in neighbours(list(spans), _LARGEST_GAP):
                    start = run[0][0]
                    block = stream.read_at(sum(run[-1]) - start, start)
                    yield from (block[at - start : at - start + size] for at, size in run)


@dataclass(frozen=True)
class RowGroup:
    """One column of a Parquet file's row group. An image's place is its row there."""

    file: Location
    column: str
    number: int
    is_sequential: ClassVar[bool] = True

    def read(self, places: Sequence[int]) -> Iterator[bytes | Refusal | None]:
        with self.file.filesystem.open_input_file(self.file.path) as stream:
            # A page at a time, because one row group may hold a whole data set.
            table = parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            batch, start, end, batches = None, 0, 0, None
            for place in places:
                if batches is None or place < start:
                    start = end = 0
                    batches = table.iter_batches(
                        _ROWS_AT_ONCE, [self.number], [self.column], use_threads=False
                    )
                while batch is None or place >= end:
                    batch = self._next(batches)
                    start, end = end, end + len(batch)
                cell = batch[place - start].as_py()
                yield cell["bytes"] if isinstance(cell, dict) else cell

    def _next(self, batches: Iterator[pa.RecordBatch]) -> pa.Array:
        try:
            return next(batches).column(0)
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise Refusal(f"{self.file} is not a readable Parquet file: {error}") from None


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Some rows of a data set. An image's place is its row among them."""

    file: Location
    piece: Piece
    is_sequential: ClassVar[bool] = True

    def read(self, places: Sequence[int]) -> Iterator[bytes | Refusal | None]:
        return iter(self.piece.take(places).values("image"))


@dataclass(frozen=True, slots=True)
class Member:
    container: Archive | RowGroup | StoredRows
    place: Any
    # What the container calls it.
    name: str = field(compare=False)

    @property
    def position(self) -> tuple[int, Any]:
        """Its place in the whole file."""
        return self.container.number if isinstance(self.container, RowGroup) else 0, self.place

    def __str__(self) -> str:
        return f"{self.container.file}/{self.name}"


ImageSource = Location | Member


def file_of(image: ImageSource) -> Location:
    return image.container.file if isinstance(image, Member) else image


def read_images(images: Iterable[ImageSource]) -> Iterator[bytes | Refusal]:
    """Each one's bytes, or why it has none. Neighbours in a container are read together."""
    for container, run in itertools.groupby(images, _container_of):
        if container is None:
            yield from (attempt(read_image, file) for file in run)
        else:
            read = container.read([member.place for member in run if isinstance(member, Member)])
            yield from (Refusal("the image is blank") if data is None else data for data in read)


def in_chunks(
    items: Iterable[T], image_of: Callable[[T], ImageSource | None], size: int
) -> Iterator[list[T]]:
    """Lists of `size` for tasks to read. A sequential container is never cut in two."""
    chunk: list[T] = []
    last = None
    for item in items:
        container = _container_of(image_of(item))
        if len(chunk) >= size and not (container and container.is_sequential and container == last):
            yield chunk
            chunk = []
        chunk.append(item)
        last = container
    if chunk:
        yield chunk


def _container_of(image: ImageSource | None) -> Archive | RowGroup | StoredRows | None:
    return image.container if isinstance(image, Member) else None
