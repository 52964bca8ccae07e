"""One worker's batches: read, decoded and mixed on other threads, ahead of the step.

The work is planned for the whole run, so it goes on across the end of an epoch. The order follows
from the seed, the epoch and the worker alone, and not from timing or from what was kept.
"""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import numpy as np

from cluster.data.selection import Piece, Selection
from kallos.data.rows import Rows, concatenate, count, take
from kallos.settings import TrainSettings
from training.decoded_cache import DecodedCache
from training.schedule import epoch_seed, steps_an_epoch, total_steps

Item = TypeVar("Item")
# Gives each piece's rows, in order.
Decode = Callable[[list[Piece]], Iterator[Rows]]

# A block is what one task decodes.
_ROWS_A_BLOCK = 128
# Shards are in random order already, so a small buffer is enough to vary the batches.
_BLOCKS_MIXED = 8
_ROWS_READY = 256


class Feed:
    """Each epoch's `train_batches` is followed by its `val_batches`."""

    def __init__(
        self,
        decode: Decode,
        splits: dict[str, Selection],
        settings: TrainSettings,
        rank: int = 0,
        workers: int = 1,
        bytes_kept: int = 0,
    ) -> None:
        self._decode, self._settings, self._rank = decode, settings, rank
        self._batch_size, self._bytes_kept = settings.batch_size // workers, bytes_kept
        train, val = splits["train"], splits["val"]
        # Workers keep in step only on equal shares of `train`. Of `val`, no row may be lost.
        share = len(train) // workers
        self._train = _cut(train, rank * share, (rank + 1) * share)
        self._val = _cut(val, rank * len(val) // workers, (rank + 1) * len(val) // workers)
        self._steps = total_steps(settings, len(train), workers)
        self._steps_an_epoch = steps_an_epoch(settings, len(train), workers)
        self._open = contextlib.ExitStack()
        self._ready: Iterator[Rows | None] | None = None
        self._this_pass: Iterator[Rows] = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def start(self, first_epoch: int) -> None:
        """Returns at once. Only the first call counts."""
        if self._ready is None:
            epochs = range(first_epoch, math.ceil(self._steps / self._steps_an_epoch))
            # Enough blocks wait to fill the next epoch's buffer at once.
            blocks = self._open.enter_context(_ahead(self._blocks(epochs), _BLOCKS_MIXED))
            most = math.ceil(_ROWS_READY / self._batch_size)
            self._ready = self._open.enter_context(_ahead(self._passes(epochs, blocks), most))

    def train_batches(self, epoch: int) -> Iterator[Rows]:
        self.start(epoch)
        return self._next_pass()

    def val_batches(self, size: int) -> Iterator[Rows]:
        return _batched(self._next_pass(), size)

    def _next_pass(self) -> Iterator[Rows]:
        assert self._ready is not None
        deque(self._this_pass, maxlen=0)
        self._this_pass = iter(self._ready.__next__, None)
        return self._this_pass

    def _order(self, epoch: int) -> list[int]:
        """The epoch's training blocks: no more than `max_steps` will reach."""
        order = self._rng(epoch, purpose=0).permutation(len(self._train))
        rows_left = (self._steps - epoch * self._steps_an_epoch) * self._batch_size
        ends = np.cumsum([len(self._train[number]) for number in order])
        return order[: np.searchsorted(ends, rows_left) + 1].tolist()

    def _blocks(self, epochs: range) -> Generator[Rows]:
        pieces = self._train + self._val
        with DecodedCache(self._bytes_kept) as cache:
            for epoch in epochs:
                numbers = [*self._order(epoch), *range(len(self._train), len(pieces))]
                lacking = [pieces[number] for number in numbers if number not in cache]
                decoded = self._decode(lacking) if lacking else iter(())
                for number in numbers:
                    if number in cache:
                        yield cache.read(number)
                        continue
                    block = next(decoded)
                    if epoch != epochs[-1]:
                        cache.offer(number, block)
                    yield block
                # Reading to its end lets the source stop its threads.
                next(decoded, None)

    def _passes(self, epochs: range, blocks: Iterator[Rows]) -> Generator[Rows | None]:
        """None ends each pass."""
        for epoch in epochs:
            train = itertools.islice(blocks, len(self._order(epoch)))
            yield from _batched(_mixed(train, self._rng(epoch, purpose=1)), self._batch_size)
            yield None
            yield from itertools.islice(blocks, len(self._val))
            yield None

    def _rng(self, epoch: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([epoch_seed(self._settings, epoch), self._rank, purpose])


def _cut(selection: Selection, start: int, stop: int) -> list[Piece]:
    """That range of the rows, as blocks."""
    positions = np.arange(len(selection))
    return [
        piece.take(part)
        for piece in selection.where((start <= positions) & (positions < stop)).pieces
        for part in np.array_split(np.arange(len(piece)), math.ceil(len(piece) / _ROWS_A_BLOCK))
    ]


def _mixed(blocks: Iterator[Rows], rng: np.random.Generator) -> Iterator[Rows]:
    """A shuffle buffer: each block's rows take the places of as many that are drawn from it."""
    held = concatenate(list(itertools.islice(blocks, _BLOCKS_MIXED)))
    for block in blocks:
        if count(block) > count(held):
            held = concatenate([held, block])
            continue
        places = rng.choice(count(held), count(block), replace=False)
        yield take(held, places)
        for name, column in block.items():
            held[name][places] = column
    for places in np.array_split(rng.permutation(count(held)), _BLOCKS_MIXED):
        yield take(held, places)


def _batched(blocks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in the same order, `size` at a time. The last batch may have fewer."""
    parts: list[Rows] = []
    lacking = size
    for block in blocks:
        while count(block):
            parts.append(take(block, slice(lacking)))
            block = take(block, slice(lacking, None))
            if not (lacking := lacking - count(parts[-1])):
                yield concatenate(parts)
                parts, lacking = [], size
    if parts:
        yield concatenate(parts)


@contextlib.contextmanager
def _ahead(items: Generator[Item], most: int) -> Iterator[Iterator[Item]]:
    """The items, made on a thread that starts now and stays at most `most` ahead of the caller."""
    thread = ThreadPoolExecutor(1)
    pending = deque(thread.submit(next, items) for _ in range(most))

    def taken() -> Iterator[Item]:
        while not isinstance(pending[0].exception(), StopIteration):
            pending.append(thread.submit(next, items))
            yield pending.popleft().result()

    try:
        yield taken()
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()
