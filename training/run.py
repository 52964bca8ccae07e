"""One training run: its stages, its loop on Ray Train, and its record in MLflow."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster import registry
from cluster.console import progress_bar, say
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics
from training import checkpoint
from training.events import EpochEnded, Event, MicroBatchFitted, Resumed, StepEnded
from training.preparation import Prepared
from training.record import RunRecord
from training.schedule import total_steps
from training.stages import Training

if TYPE_CHECKING:
    from cluster.capacity import Workers

_SECONDS_BETWEEN_STEP_METRICS = 5


@dataclass
class Run:
    record: RunRecord
    training: Training

    @classmethod
    def fit(cls, record: RunRecord, prepared: Prepared, executor: Executor) -> Run:
        """All that comes before the loop."""
        recipe, dataset, tracked = prepared.recipe, prepared.dataset, record.tracked
        tracked.log_params(recipe.resolved() | {"data_fingerprint": dataset.manifest.fingerprint})
        tracked.log_document("recipe.yaml", recipe.resolved())
        tracked.set_tags({"recipe": recipe.name, "data": dataset.location})
        training = Training.fit(prepared, executor)
        tracked.log_metrics(training.measured)
        return cls(record, training)

    def run_loop(self, workers: Workers, callbacks: Sequence[Any] = ()) -> Location:
        """Train by gradients to the end, and return the last checkpoint's folder."""
        from training import ray_train

        prepared, reader = self.training.prepared, self.training.reader
        task, splits, settings = prepared.task, prepared.splits, prepared.recipe.train
        with self._watching(workers) as on_event:
            return ray_train.fit(
                task, settings, reader, splits, workers, self.record.folder, on_event, callbacks
            )

    def run_loop_in_trial(self, workers: Workers, report: Callable[[Metrics], None]) -> Location:
        """`run_loop` in this process, which holds the one worker's resources."""
        from cluster.capacity import decoding_cpus
        from training.sweeps import trial_worker
        from training.worker import Work, is_worth_ray_data

        prepared, on_gpu = self.training.prepared, bool(workers.gpus)
        # Trials without a GPU may hold every CPU of the cluster, and leave none for Ray Data.
        work = Work(
            prepared.recipe.train,
            self.training.reader,
            prepared.splits,
            workers.threads,
            decodes_on_ray=on_gpu and is_worth_ray_data(prepared.splits),
            decoding_cpus=decoding_cpus(workers),
        )
        device, folder = "cuda" if on_gpu else "cpu", self.record.folder
        with self._watching(workers) as on_event:
            return trial_worker.fit(prepared.task, work, device, folder, on_event, report)

    def measured(self, last_checkpoint: Location | None) -> Metrics:
        """By stage, without fetching any weights."""
        if last_checkpoint is None:
            return self.training.measured
        progress = checkpoint.parse_progress((last_checkpoint / checkpoint.PROGRESS).read())
        return self.training.measured | progress.best_metrics

    def register(self, name: str, last_checkpoint: Location | None) -> registry.Version:
        """As a new version. A task that was fitted in closed form has no checkpoint."""
        training, tracked = self.training, self.record.tracked
        if last_checkpoint:
            with last_checkpoint.as_local_folder() as folder:
                training.adopt_best(folder)
            best = {stage: training.measured.get(stage, {}) for stage in ("train", "val")}
            tracked.log_metrics({"best": best | {"epoch": training.best_epoch}})
        tracked.log_pictures(training.pictures())
        metric, evidence = training.prepared.task.selection_metric, training.evidence
        tracked.set_tags({"result": _summary(training.measured, metric)})
        tracked.set_tags(
            {registry.EVIDENCE: evidence.model_dump_json(include={"headline", "train_rows"})}
        )
        with tempfile.TemporaryDirectory() as scratch:
            return registry.register(training.save(Path(scratch, "bundle"), name), tracked.id)

    @contextlib.contextmanager
    def _watching(self, workers: Workers) -> Iterator[Callable[[Event], None]]:
        tracked, prepared = self.record.tracked, self.training.prepared
        check_workers(prepared, workers.count)
        tracked.set_tags({"workers": workers.count, "gpu": bool(workers.gpus)})
        steps = total_steps(prepared.recipe.train, len(prepared.splits["train"]), workers.count)
        last_logged = 0.0

        def on_event(event: Event) -> None:
            nonlocal last_logged
            match event:
                case Resumed(step):
                    say(f"Resumed from the checkpoint at step {step}")
                case MicroBatchFitted(rows):
                    tracked.log_metrics({"micro_batch_size": rows})
                    say(f"Each GPU takes up to {rows} rows at once")
                case EpochEnded(epoch, metrics):
                    tracked.log_metrics(metrics, epoch)
                    figures = _summary(metrics, prepared.watch)
                    say(f"Epoch {epoch}/{prepared.recipe.train.epochs}: {figures}")
                case StepEnded(step, loss, lr):
                    show(step)
                    if time.monotonic() - last_logged > _SECONDS_BETWEEN_STEP_METRICS:
                        tracked.log_metrics({"step": {"loss": loss, "learning_rate": lr}}, step)
                        last_logged = time.monotonic()

        with progress_bar("Training", steps) as show:
            yield on_event


def check_workers(prepared: Prepared, workers: int) -> None:
    batch_size, train_rows = prepared.recipe.train.batch_size, len(prepared.splits["train"])
    if batch_size % workers:
        raise Refusal(
            f"train.batch_size ({batch_size}) must be a multiple of the number of "
            f"workers ({workers}), so that a step is the same size on any cluster."
        )
    if train_rows < workers:
        raise Refusal(f"There are more workers ({workers}) than training rows ({train_rows}).")


def _summary(measured: Metrics, watch: str) -> str:
    shown = [("train", "loss"), ("cv", watch), ("val", watch)]
    figures = [(stage, name) for stage, name in shown if name in measured.get(stage, {})]
    return ", ".join(f"{stage} {name} {measured[stage][name]:.4f}" for stage, name in figures)
