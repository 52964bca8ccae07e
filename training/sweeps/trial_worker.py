"""The loop in a trial's own process, for a trial with one worker.

Ray Train would start four processes for it, which take longer than a short trial does. The trial's
process is there already, with its libraries loaded, and goes on to the next trial.
"""

import contextlib
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from cluster.storage import Location
from kallos.compute.optimisation import ready_for_training
from kallos.evaluation.metrics import Metrics
from kallos.tasks.task import Task
from training.checkpoint import PROGRESS
from training.events import EpochEnded, Event
from training.loop import Loop
from training.worker import Work, Worker

_PREFIX = "checkpoint-"
_SECONDS_TO_LOG_AN_EPOCH = 2


def fit(
    task: Task,
    work: Work,
    device: str,
    folder: Location,
    on_event: Callable[[Event], None],
    report: Callable[[Metrics], None],
) -> Location:
    """Train to the end, from the checkpoint in `folder` if there is one, and return the last.

    `report` gets the run's standing after each epoch, and may raise to stop it.
    """
    with _TrialWorker(work, folder / "checkpoints", on_event, report) as worker:
        if not worker.saved:
            worker.feed.start(first_epoch=0)
        ready_for_training(task, work.settings, torch.device(device))
        Loop(task, work.settings, len(work.splits["train"]), worker).run()
    return worker.saved[-1]


class _TrialWorker(Worker):
    def __init__(
        self,
        work: Work,
        folder: Location,
        on_event: Callable[[Event], None],
        report: Callable[[Metrics], None],
    ) -> None:
        super().__init__(work, work.feed(), on_event)
        self.folder, self.report = folder, report
        whole = (file.parent for file in folder.files(recursive=True) if file.name == PROGRESS)
        # The oldest first.
        self.saved = [checkpoint for checkpoint in whole if checkpoint.name.startswith(_PREFIX)]

    def last_checkpoint(self) -> AbstractContextManager[Path | None]:
        return self.saved[-1].as_local_folder() if self.saved else contextlib.nullcontext()

    def save_checkpoint(self, folder: Path | None, metrics: Metrics) -> None:
        assert folder is not None
        number = int(self.saved[-1].name.removeprefix(_PREFIX)) + 1 if self.saved else 1
        checkpoint = self.folder / f"{_PREFIX}{number:08}"
        # The progress is written last, and so marks a checkpoint as whole.
        for file in sorted(folder.iterdir(), key=lambda file: file.name == PROGRESS):
            (checkpoint / file.name).write(file.read_bytes())
        older, self.saved = self.saved, [checkpoint]
        for each in older:
            each.remove_folder()

    def emit(self, event: Event) -> None:
        super().emit(event)
        if isinstance(event, EpochEnded) and event.standing:
            # A stopped trial's process may be ended before it has logged anything more.
            futures.wait([self.last_sent], _SECONDS_TO_LOG_AN_EPOCH)
            self.report(event.standing)
