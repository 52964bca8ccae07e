"""The loop in the calling process, for a run that has too little to do to start workers for."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.train import Checkpoint

from cluster.data.dataset import Selection
from cluster.data.row_reader import RowReader
from cluster.storage import Location
from kallos.data.rows import Rows, concatenate, count, take
from kallos.evaluation.metrics import Metrics
from kallos.settings import TrainSettings
from kallos.tasks.task import Task
from training.loop import Loop


def is_enough(settings: TrainSettings, reader: RowReader, workers: int) -> bool:
    """Whether the run only measures, from stored columns, what its task has already fitted."""
    from_stored_columns = bool(reader.caches) and not reader.preprocessing.image_sizes
    return settings.learning_rate == 0 and from_stored_columns and workers == 1


def fit(
    task: Task,
    settings: TrainSettings,
    reader: RowReader,
    splits: dict[str, Selection],
    folder: Location,
    on_event: Callable[[dict[str, Any]], None],
) -> Checkpoint:
    last = folder / "checkpoints" / "last"
    Loop(task, settings, len(splits["train"]), _DriverBackend(reader, splits, last, on_event)).run()
    return Checkpoint(last.path, last.filesystem)


@dataclass
class _DriverBackend:
    reader: RowReader
    splits: dict[str, Selection]
    last: Location
    on_event: Callable[[dict[str, Any]], None]

    def train_batches(self, size: int, seed: int) -> Iterator[Rows]:
        # Nothing is learned, so the order does not matter.
        return self._batches("train", size)

    def val_batches(self, size: int) -> Iterator[Rows]:
        return self._batches("val", size)

    def last_checkpoint(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def save_checkpoint(self, folder: Path | None, metrics: Metrics) -> None:
        assert folder, "the only worker is the first"
        for file in folder.iterdir():
            (self.last / file.name).write(file.read_bytes())

    def emit(self, event: dict[str, Any]) -> None:
        self.on_event(event)

    def _batches(self, split: str, size: int) -> Iterator[Rows]:
        held: Rows = {}
        for shard in self.reader.batches(self.splits[split]):
            held = concatenate([held, shard]) if held else shard
            while count(held) >= size:
                yield take(held, slice(size))
                held = take(held, slice(size, None))
        if held and count(held):
            yield held
