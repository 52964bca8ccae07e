"""One training run, from a recipe and a data set to a registered version."""

import contextlib
import datetime
import json
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import capacity, environment, registry, tracking
from cluster.capacity import Workers
from cluster.console import progress_bar, say
from cluster.data.dataset import DataSet
from cluster.data.row_reader import RowReader
from cluster.storage import Location
from kallos import bundle
from kallos.compute.onnx_export import ExportFailed, export_task
from kallos.config import dotted, suggestion
from kallos.errors import Refusal
from kallos.evaluation.metrics import Metrics
from training import checkpoint, in_driver, loop, ray_train
from training.precompute import reader_for
from training.preparation import Prepared
from training.recipe import Recipe

_SECONDS_BETWEEN_STEP_METRICS = 5


@dataclass(frozen=True)
class RunRecord:
    """Ties a run's name to its checkpoints, its MLflow run, and what it set out to do."""

    folder: Location
    tracked: tracking.Run

    @classmethod
    def open(
        cls, model: str, run: str, identity: dict[str, Any], parent: str | None = None
    ) -> "RunRecord":
        folder = environment.storage() / "runs" / model / run
        file = folder / "run.json"
        identity = json.loads(json.dumps(identity))
        if not file.is_file():
            tracked = tracking.Run.create(model, run.rpartition("/")[2], parent)
            file.write(json.dumps({"run_id": tracked.id, "identity": identity}).encode())
            return cls(folder, tracked)
        stored = json.loads(file.read())
        was, now = dotted(stored["identity"]), dotted(identity)
        if changed := [key for key in was | now if was.get(key) != now.get(key)]:
            key = changed[0]
            raise Refusal(
                f"The run {run} cannot be resumed: {key} changed from {was.get(key)} to "
                f"{now.get(key)}. Choose another --run."
            )
        return cls(folder, tracking.Run(stored["run_id"]))


def new_run_name() -> str:
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def identity_of(recipe: Recipe, dataset: DataSet, prepared: Prepared) -> dict[str, Any]:
    target = dataset.manifest.target
    return recipe.resolved() | {
        "data set": {
            "fingerprint": dataset.manifest.fingerprint,
            "target": target and target.describe(),
            "training rows": len(prepared.splits["train"]),
        },
        "parts": prepared.parts,
    }


def check_workers(recipe: Recipe, workers: int, train_rows: int) -> None:
    if recipe.train.batch_size % workers:
        raise Refusal(
            f"train.batch_size ({recipe.train.batch_size}) must be a multiple of the number of "
            f"workers ({workers}), so that a step is the same size on any cluster."
        )
    if train_rows < workers:
        raise Refusal(f"There are more workers ({workers}) than training rows ({train_rows}).")


def check_watch(recipe: Recipe, prepared: Prepared, reader: RowReader) -> None:
    if (watch := recipe.train.watch) is None:
        return
    task = prepared.task.eval()
    measured = task.metrics(loop.evaluate_batch(task, reader.sample(prepared.splits["train"])))
    known = [name for name, value in measured.items() if not isinstance(value, dict)]
    if watch not in known:
        raise Refusal(
            f"train.watch: there is no metric {watch!r}.{suggestion(watch, known)} "
            f"The metrics are {', '.join(known)}."
        )


@dataclass
class Training:
    name: str
    recipe: Recipe
    dataset: DataSet
    prepared: Prepared
    record: RunRecord

    def __post_init__(self) -> None:
        self.reader: RowReader
        self.fitted: Metrics = {}

    def fit_task(self) -> None:
        """All that comes before the loop."""
        task, splits, tracked = self.prepared.task, self.prepared.splits, self.record.tracked
        tracked.log_params(self._provenance()["recipe"] | {"data_fingerprint": self._fingerprint})
        tracked.log_document("recipe.yaml", self.recipe.resolved())
        tracked.set_tags({"recipe": self.recipe.name, "data": self.dataset.location})
        self.reader = reader_for(task, list(splits.values()))
        check_watch(self.recipe, self.prepared, self.reader)
        self.fitted = task.fit(lambda: self.reader.batches(splits["train"]))
        tracked.log_metrics(self.fitted)

    def run_loop(self, workers: Workers, callbacks: Sequence[Any] = ()) -> Any:
        splits, settings = self.prepared.splits, self.recipe.train
        check_workers(self.recipe, workers.count, len(splits["train"]))
        self.record.tracked.set_tags({"workers": workers.count, "gpu": bool(workers.gpus)})
        with self._watching(
            loop.total_steps(settings, len(splits["train"]), workers.count)
        ) as show:
            task, folder = self.prepared.task, self.record.folder
            if in_driver.is_enough(settings, self.reader, workers.count):
                return in_driver.fit(task, settings, self.reader, splits, folder, show)
            return ray_train.fit(
                task, settings, self.reader, splits, workers, folder, show, callbacks
            )

    def measured(self, last_checkpoint: Any) -> Metrics:
        """By stage: `train` and `val` at the best epoch, and whatever `fit` gave."""
        folder = self.record.folder / "checkpoints" / Path(last_checkpoint.path).name
        progress = checkpoint.parse_progress((folder / checkpoint.PROGRESS).read())
        return self.fitted | progress.best_metrics

    def register(self, last_checkpoint: Any) -> registry.Version:
        """Bundle the best epoch, calibrated on its assessment of `val`."""
        task, splits, tracked = self.prepared.task, self.prepared.splits, self.record.tracked
        with last_checkpoint.as_directory() as folder:
            progress = checkpoint.read_progress(Path(folder))
            evaluated = checkpoint.adopt_best(Path(folder), task)
        sample = self.reader.sample(splits["val"] if evaluated else splits["train"])
        tracked.log_pictures(task.pictures(sample, evaluated or None))

        measured = self.fitted | progress.best_metrics
        tracked.log_metrics({"best": progress.best_metrics | {"epoch": progress.best_epoch}})
        tracked.set_tags({"result": summary(measured, task.selection_metric)})
        provenance = self._provenance() | {"metrics": measured, "best_epoch": progress.best_epoch}
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch, "bundle")
            bundle.save(task, saved, self.name, self.prepared.seen, provenance)
            try:
                bundle.write_graphs(saved, export_task(task))
            except ExportFailed as failure:
                say(f"This version will score more slowly on a CPU, because {failure}")
            return registry.register(saved, tracked.id)

    @property
    def _fingerprint(self) -> str:
        return self.dataset.manifest.fingerprint

    def _provenance(self) -> dict[str, Any]:
        return {
            "recipe": self.recipe.resolved(),
            "data_fingerprint": self._fingerprint,
            "parts": self.prepared.parts,
        }

    @contextlib.contextmanager
    def _watching(self, steps: int) -> Iterator[Callable[[dict[str, Any]], None]]:
        tracked = self.record.tracked
        watch = self.recipe.train.watch or self.prepared.task.selection_metric
        epochs = self.recipe.train.epochs
        last_logged = 0.0

        def on_event(event: dict[str, Any]) -> None:
            nonlocal last_logged
            if "resumed" in event:
                say(f"Resumed from the checkpoint at step {event['resumed']}")
            elif "micro_batch_size" in event:
                tracked.log_metrics(event, 0)
                say(f"Each GPU takes up to {event['micro_batch_size']} rows at once")
            elif "epoch" in event:
                tracked.log_metrics(event["metrics"], event["epoch"])
                say(f"Epoch {event['epoch']}/{epochs}: {summary(event['metrics'], watch)}")
            else:
                show(event["step"])
                if time.monotonic() - last_logged > _SECONDS_BETWEEN_STEP_METRICS:
                    figures = {"loss": event["loss"], "learning_rate": event["lr"]}
                    tracked.log_metrics({"step": figures}, event["step"])
                    last_logged = time.monotonic()

        with progress_bar("Training", steps) as show:
            yield on_event


def default_workers(recipe: Recipe) -> int:
    """As many GPUs as share a batch evenly."""
    counts = range(1, max(1, capacity.idle_gpus()) + 1)
    return max(count for count in counts if recipe.train.batch_size % count == 0)


def summary(measured: Metrics, watch: str) -> str:
    shown = [("train", "loss"), ("cv", watch), ("val", watch)]
    figures = [(stage, name) for stage, name in shown if name in measured.get(stage, {})]
    return ", ".join(f"{stage} {name} {measured[stage][name]:.4f}" for stage, name in figures)
