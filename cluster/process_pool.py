"""Processes on this machine that read and decode for a model, which threads do too slowly."""

import functools
import itertools
import os
import pickle
import signal
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Self, TypeVar

import cloudpickle
import loky

from kallos.compute.threads import in_order

Item = TypeVar("Item")
Batch = TypeVar("Batch")

# Each may hold a decoded photo of a few hundred megabytes.
_MOST_PROCESSES = 32
_ITEMS_AHEAD_A_PROCESS = 3
_BATCHES_AHEAD_AN_ITEM = 8
# Enough to fill a GPU's next batch while it computes.
_BATCHES_LOADED_AHEAD = 16
_POLL_SECONDS = 0.05
_ENVIRONMENT = {
    # A user's `random.py` in the current folder must not hide Python's.
    "PYTHONSAFEPATH": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class ProcessPool:
    """It is loky's, because the standard one would run the caller's script again in each process.

    Batches travel in temporary files. A pipe carries 64 kB at a time, and the thread that reads it
    would wait for the interpreter's lock after each.
    """

    def __init__(self) -> None:
        """Returns at once, and the processes start meanwhile."""
        self._size = min(loky.cpu_count(), _MOST_PROCESSES)
        self._folder = tempfile.TemporaryDirectory(prefix="kallos-", ignore_cleanup_errors=True)
        self._processes = loky.ProcessPoolExecutor(
            self._size, initializer=_start, initargs=(os.getpid(),), env=_ENVIRONMENT
        )
        self._loader = ThreadPoolExecutor(1)
        # loky starts its processes at the first call.
        self._processes.submit(int)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._processes.shutdown(kill_workers=True)
        self._loader.shutdown(cancel_futures=True)
        self._folder.cleanup()

    def read(
        self, read: Callable[[Item], Iterable[Batch]], items: Iterable[Item]
    ) -> Iterator[Batch]:
        """Each item's batches, in order. However many an item has, few wait for the caller."""
        batches, end = self._batches(read, items), object()
        loading = (self._loader.submit(next, batches, end) for _ in itertools.count())
        loaded: Iterator[Any] = in_order(loading, _BATCHES_LOADED_AHEAD)
        return itertools.takewhile(lambda batch: batch is not end, loaded)

    def _batches(
        self, read: Callable[[Item], Iterable[Any]], items: Iterable[Item]
    ) -> Iterator[Any]:
        # Stored once, because it may hold a large index.
        stored = Path(self._folder.name, uuid.uuid4().hex)
        stored.write_bytes(cloudpickle.dumps(read))
        tasks = (
            (self._processes.submit(_write_batches, stored, number, item), number)
            for number, item in enumerate(items)
        )
        pending = deque(itertools.islice(tasks, _ITEMS_AHEAD_A_PROCESS * self._size))
        while pending:
            task, number = pending.popleft()
            pending.extend(itertools.islice(tasks, 1))
            yield from _load_batches(stored, number, task)


def _start(parent: int) -> None:
    # A terminal sends Ctrl-C to every process, and the command ends these itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # Every reader needs these, and they load here while the model does.
    import cluster.data.containers
    import cluster.data.file_cache  # noqa: F401


def _end_with(parent: int) -> None:
    """A command that is killed cannot end its processes."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


@functools.lru_cache(maxsize=1)
def _function(stored: Path) -> Callable[[Any], Any]:
    return pickle.loads(stored.read_bytes())


def _file(stored: Path, item: int, batch: int) -> Path:
    return Path(f"{stored}.{item}.{batch}")


def _write_batches(stored: Path, number: int, item: Any) -> None:
    draft = Path(f"{stored}.{number}")
    for index, batch in enumerate(_function(stored)(item)):
        while _file(stored, number, index - _BATCHES_AHEAD_AN_ITEM).exists():
            time.sleep(_POLL_SECONDS)
        with draft.open("wb") as file:
            # This protocol writes and reads arrays in place.
            pickle.dump(batch, file, protocol=5)
        draft.rename(_file(stored, number, index))


def _load_batches(stored: Path, number: int, task: Future[None]) -> Iterator[Any]:
    for index in itertools.count():
        path = _file(stored, number, index)
        while not (task.done() or path.exists()):
            wait([task], _POLL_SECONDS)
        if not path.exists():
            task.result()
            return
        with path.open("rb") as file:
            path.unlink()
            yield pickle.load(file)
