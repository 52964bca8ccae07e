"""What a process that runs the loop needs, whether it is Ray Train's or a sweep trial's own."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import psutil

from cluster import environment
from cluster.data.row_reader import RowReader
from cluster.data.selection import Selection
from cluster.executor import FEWEST_IMAGES_FOR_RAY, in_threads
from kallos.compute.allocator import keep_freed_memory
from kallos.compute.devices import use_threads
from kallos.data.rows import Rows
from kallos.settings import TrainSettings
from training.events import Event, StepEnded
from training.feed import Decode, Feed

_SECONDS_BETWEEN_STEP_EVENTS = 0.25


@dataclass(frozen=True)
class Work:
    """All of a run but its task. It is made where the user's environment variables are."""

    settings: TrainSettings
    reader: RowReader
    splits: dict[str, Selection]
    threads: int
    # Whether Ray Data decodes. Otherwise the worker's own threads do.
    decodes_on_ray: bool
    # The most CPUs that each worker's stream takes.
    decoding_cpus: int | None = None
    cache_bytes: int | None = field(default_factory=environment.decoded_cache_bytes)

    def feed(self, rank: int = 0, workers: int = 1, workers_here: int = 1) -> Feed:
        decode: Decode = functools.partial(in_threads, self.reader.read)
        if self.decodes_on_ray:
            from training.streams import decode_on_ray

            decode = functools.partial(decode_on_ray, self.reader, workers, self.decoding_cpus)
        room = self.cache_bytes
        if room is None:
            room = psutil.virtual_memory().available // 2
        return Feed(decode, self.splits, self.settings, rank, workers, room // workers_here)


def is_worth_ray_data(splits: dict[str, Selection]) -> bool:
    rows = sum(map(len, splits.values()))
    return bool(environment.ray_address()) or rows >= FEWEST_IMAGES_FOR_RAY


class Worker:
    """The loop's `Backend`, but for its checkpoints. A step waits for no one who watches it."""

    def __init__(self, work: Work, feed: Feed, send: Callable[[Event], None]) -> None:
        use_threads(work.threads)
        keep_freed_memory()
        self.feed, self._send = feed, send
        self._last_step_sent = -math.inf
        self._open = contextlib.ExitStack()
        self._sender = self._open.enter_context(ThreadPoolExecutor(1))
        self._open.enter_context(feed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def train_batches(self, epoch: int) -> Iterator[Rows]:
        return self.feed.train_batches(epoch)

    def val_batches(self, size: int) -> Iterator[Rows]:
        return self.feed.val_batches(size)

    def emit(self, event: Event) -> None:
        if isinstance(event, StepEnded):
            if (now := time.monotonic()) - self._last_step_sent < _SECONDS_BETWEEN_STEP_EVENTS:
                return
            self._last_step_sent = now
        self.last_sent: Future[Any] = self._sender.submit(self._send, event)
