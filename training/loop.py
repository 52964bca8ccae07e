"""The one training loop. It knows no model family, and of Ray only what `Backend` gives it."""

import itertools
import json
import math
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from kallos.compute.micro_batches import fitted_to_gpu, rows_at_once
from kallos.compute.optimisation import learning_rate, make_optimiser, optimise
from kallos.data.rows import Rows, concatenate, stable_number
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics, improves
from kallos.settings import TrainSettings
from kallos.tasks.task import Task
from training import checkpoint
from training.checkpoint import Best, Progress, Snapshot
from training.events import EpochEnded, Event, MicroBatchFitted, Resumed, StepEnded
from training.schedule import epoch_seed, total_steps


class Backend(Protocol):
    """Where the loop runs."""

    def train_batches(self, epoch: int) -> Iterable[Rows]:
        """This worker's rows, as many as every other worker's, in an order set by the epoch."""

    def val_batches(self, size: int) -> Iterable[Rows]:
        """This worker's rows. Together the workers get each row once."""

    def last_checkpoint(self) -> AbstractContextManager[str | Path | None]: ...

    def save_checkpoint(self, folder: Path | None, metrics: Metrics) -> None:
        """Called by every worker, on a thread beside the loop's. The first passes the folder."""

    def emit(self, event: Event) -> None:
        """Tell whoever watches. Called by the first worker alone."""


class Diverged(Refusal):
    pass


class Loop:
    def __init__(
        self, task: Task, settings: TrainSettings, train_rows: int, backend: Backend
    ) -> None:
        self.task, self.settings, self.backend = task, settings, backend
        joined = distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.workers = distributed.get_world_size() if joined else 1
        self.total_steps = total_steps(settings, train_rows, self.workers)
        self.watch = settings.watch or task.selection_metric
        self.optimiser = make_optimiser(task, settings)
        self.progress = Progress(frozen_digest=checkpoint.frozen_digest(task))
        self.best: Best | None = None
        self.last_saved = time.monotonic()
        self.saver = ThreadPoolExecutor(1)
        self.saving: Future[None] | None = None

    def run(self) -> None:
        self._resume()
        model: nn.Module = self.task
        if self.workers > 1:
            # A pretrained encoder often carries parts that a task never calls.
            model = DistributedDataParallel(
                self.task, broadcast_buffers=False, find_unused_parameters=True
            )
        with self.saver:
            while not self.progress.finished:
                self._train_epoch(model)
                self._end_epoch(self._evaluate_val())
            self._finish_saving()

    def _resume(self) -> None:
        with self.backend.last_checkpoint() as folder:
            if folder is None:
                return
            self.progress = checkpoint.read_progress(Path(folder))
            self.best = checkpoint.read_best(Path(folder)) if self.rank == 0 else None
            if not self.progress.finished:
                checkpoint.restore(Path(folder), self.task, self.optimiser)
        self._emit(Resumed(self.progress.step))

    def _train_epoch(self, model: nn.Module) -> None:
        settings, progress = self.settings, self.progress
        seed = epoch_seed(settings, progress.epoch)
        batches = self.backend.train_batches(progress.epoch)
        model.train()
        for rows in itertools.islice(batches, progress.step_in_epoch, None):
            if progress.step == self.total_steps:
                break
            seeds = np.array([stable_number(key, seed) for key in rows["key"].tolist()])
            rows = rows | {"seed": seeds}
            self._fit_micro_batches(rows)
            torch.manual_seed(stable_number(settings.seed, progress.step, self.rank))
            lr = learning_rate(settings, progress.step, self.total_steps, progress.plateaus)
            loss = optimise(self.task, model, self.optimiser, rows, self.settings, lr)
            overdue = time.monotonic() - self.last_saved >= 60 * settings.checkpoint_minutes
            # The workers must stop and save together, whatever their own loss and clock say.
            loss, any_overdue = self._mean_over_workers(loss, overdue)
            if not math.isfinite(loss):
                raise Diverged(
                    f"Training stopped at step {progress.step + 1}: the loss is not finite. "
                    "A lower train.learning_rate usually helps."
                )
            progress.step += 1
            progress.step_in_epoch += 1
            progress.loss_in_epoch += loss
            self._emit(StepEnded(progress.step, loss, lr))
            if any_overdue:
                self._save({})
            elif self.saving and self.saving.done():
                self._finish_saving()

    def _fit_micro_batches(self, rows: Rows) -> None:
        if (fitted := fitted_to_gpu(self.task, self.settings, rows)) is not self.settings:
            self.settings = fitted
            self._emit(MicroBatchFitted(rows_at_once(fitted)))

    def _evaluate_val(self) -> Rows:
        self.task.eval()
        if self.workers > 1:
            # Batch norm's statistics differ by worker, and the first worker's are the ones kept.
            for buffer in self.task.buffers():
                shared = buffer.contiguous()
                distributed.broadcast(shared, src=0)
                if shared is not buffer and self.rank:
                    buffer.data = shared
        batches = self.backend.val_batches(rows_at_once(self.settings))
        parts = [self.task.evaluate(rows) for rows in batches]
        if self.workers > 1:
            gathered: list[Any] = [None] * self.workers
            distributed.all_gather_object(gathered, parts)
            parts = [part for from_worker in gathered for part in from_worker]
        return concatenate(parts) if parts else {}

    def _end_epoch(self, evaluated: Rows) -> None:
        settings, progress = self.settings, self.progress
        measured: Metrics = {"train": {"loss": progress.loss_in_epoch / progress.step_in_epoch}}
        if evaluated:
            measured["val"] = self.task.metrics(evaluated) | {"rows": len(evaluated["key"])}
        progress.epoch += 1
        progress.step_in_epoch, progress.loss_in_epoch = 0, 0

        value = measured["val"][self.watch] if evaluated else None
        if value is None or improves(self.watch, value, progress.best_value):
            progress.best_value, progress.best_metrics = value, measured
            progress.best_epoch, progress.epochs_without_gain = progress.epoch, 0
            if self.rank == 0:
                self.best = Best(checkpoint.changing_weights(self.task), evaluated)
        else:
            progress.epochs_without_gain += 1
            progress.plateaus += progress.epochs_without_gain % settings.plateau_patience == 0
        progress.finished = (
            progress.epoch == settings.epochs
            or progress.step == self.total_steps
            or progress.epochs_without_gain == settings.patience
        )
        standing: Metrics = {}
        if value is not None and not progress.finished:
            standing = {"epoch": progress.epoch, "best": progress.best_value}
            standing["measured"] = json.dumps(progress.best_metrics)
        self._emit(EpochEnded(progress.epoch, measured, standing))
        self._save(standing)

    def _save(self, metrics: Metrics) -> None:
        """The steps wait only for a copy of the state, and there is never more than one copy."""
        self._finish_saving()
        snapshot = None
        if self.rank == 0:
            snapshot = Snapshot.of(self.task, self.optimiser, self.progress, self.best)
        self.saving = self.saver.submit(self._write, snapshot, metrics)
        self.last_saved = time.monotonic()

    def _write(self, snapshot: Snapshot | None, metrics: Metrics) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if snapshot:
                snapshot.write(Path(folder))
            self.backend.save_checkpoint(Path(folder) if snapshot else None, metrics)

    def _finish_saving(self) -> None:
        """Raises whatever kept the last checkpoint from being saved."""
        saving, self.saving = self.saving, None
        if saving:
            saving.result()

    def _mean_over_workers(self, *values: float) -> list[float]:
        if self.workers == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64, device=self.task.device)
        distributed.all_reduce(total)
        return (total / self.workers).tolist()

    def _emit(self, event: Event) -> None:
        if self.rank == 0:
            self.backend.emit(event)
