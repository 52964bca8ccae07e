"""A training from its prepared task to its bundle: fit, the loop if there is one, assessment.

The loop itself is started by `training.run`, which also keeps the record in MLflow.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from cluster.console import say
from cluster.data.row_reader import RowReader
from cluster.data.selection import Selection
from cluster.executor import Executor
from kallos import bundle
from kallos.compute.inference import Inference
from kallos.compute.onnx_export import ExportFailed, export_task
from kallos.config import suggestion
from kallos.data.rows import Rows
from kallos.errors import Refusal
from kallos.evaluation.evidence import Evidence
from kallos.evaluation.metrics import Metrics
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import CrossValidation, SpoiledCopies, Task
from training import checkpoint, fp16_check
from training.assessment import assess
from training.evidence import gather
from training.parts import revisions
from training.precompute import reader_for
from training.preparation import Prepared
from training.spoiling import spoiled_copies


@dataclass
class Training:
    prepared: Prepared
    reader: RowReader
    # By stage: `cv` from a fit in closed form, and `train` and `val` at the best epoch.
    measured: Metrics = field(default_factory=dict)
    cross_validation: CrossValidation | None = None
    best_epoch: int | None = None
    # The evaluation of `val`, once the weights are final. Empty where there is no `val`.
    evaluated: Rows = field(default_factory=dict)

    @classmethod
    def fit(cls, prepared: Prepared, executor: Executor) -> "Training":
        """All that needs no gradients. A task that is fitted in closed form is then complete."""
        task, (train, val) = prepared.task, prepared.splits.values()
        reader, loop_reader, spoiled = precompute(prepared, executor)
        training = cls(prepared, loop_reader)
        labels = train.labels() | (prepared.dataset.by_rater(train) if task.raters else {})
        if fitted := task.fit(labels, lambda: reader.batches(train), spoiled):
            training.cross_validation = fitted
            training.measured["cv"] = task.metrics(fitted.held_out) | fitted.settings
        if not task.learns_by_gradient and len(val) and _can_judge(val, task):
            training.evaluated = rows = assess(Inference(task), reader, val, executor).rows
            training.measured["val"] = task.metrics(rows) | {"rows": len(rows["key"])}
        return training

    def adopt_best(self, last_checkpoint: Path) -> None:
        """Take the loop's best epoch, and calibrate the intervals on its evaluation of `val`."""
        progress = checkpoint.read_progress(last_checkpoint)
        self.evaluated = checkpoint.adopt_best(last_checkpoint, self.prepared.task)
        self.measured |= progress.best_metrics
        self.best_epoch = progress.best_epoch

    @cached_property
    def evidence(self) -> Evidence:
        """To be read once the weights are final."""
        return gather(self.prepared, self.cross_validation, self.evaluated)

    def pictures(self) -> dict[str, Image.Image]:
        task = self.prepared.task.cpu()
        sample = self.reader.sample(self.prepared.splits["val" if self.evaluated else "train"])
        return task.pictures(sample, self.evaluated or None)

    def save(self, folder: Path, name: str) -> Path:
        task = self.prepared.task.cpu()
        bundle.save(task, folder, name, self.prepared.seen, self._provenance())
        with Executor() as executor:
            error = fp16_check.score_error(task, self.prepared.splits["train"], executor)
        bundle.read_card(folder).model_copy(update={"fp16_error": error}).write(folder)
        if task.raters:
            say(
                f"The bundle holds the names of {len(task.raters)} raters, and each one's taste. "
                "To leave them out, train with --set model.personal=false"
            )
        if self.cross_validation:
            bundle.write_held_out(folder, self.cross_validation.held_out)
        try:
            bundle.write_graphs(folder, export_task(task))
        except ExportFailed as failure:
            say(f"This version will score more slowly on a CPU, because {failure}")
        return folder

    def _provenance(self) -> dict[str, Any]:
        prepared = self.prepared
        return {
            "recipe": prepared.recipe.resolved(),
            "data_fingerprint": prepared.dataset.manifest.fingerprint,
            "parts": prepared.submodels,
            "revisions": revisions(prepared.parts),
            "metrics": self.measured,
            "evidence": self.evidence.model_dump(),
            "best_epoch": self.best_epoch,
        }


def precompute(
    prepared: Prepared, executor: Executor
) -> tuple[RowReader, RowReader, SpoiledCopies | None]:
    """Fill the caches. Returns the readers for `fit` and for the loop, and any spoiled copies."""
    task, (train, val) = prepared.task, prepared.splits.values()
    model = Inference(task, allows_fp16=fp16_check.features_hold(task, train, executor))
    reader = loop_reader = reader_for(model, [train, val], executor)
    spoiled = spoiled_copies(model, reader, train, executor) if task.learns_flaws else None
    if task.loop_columns != task.precomputed:
        loop_reader = reader_for(model, [train, val], executor, for_loop=True)
    # Workers need the card that the executor may have used.
    Inference(task).to("cpu")
    _check_watch(prepared, reader)
    return reader, loop_reader, spoiled


def _can_judge(rows: Selection, task: Task) -> bool:
    """A model from prompts may be given unrated rows, or rows rated for something else."""
    if not isinstance(task, ScoringTask):
        return True
    return rows.target is not None and task.target.columns_in(rows.target) != [None]


def _check_watch(prepared: Prepared, reader: RowReader) -> None:
    if (watch := prepared.recipe.train.watch) is None:
        return
    task = prepared.task
    measured = task.metrics(task.evaluate(reader.sample(prepared.splits["train"])))
    known = [name for name, value in measured.items() if not isinstance(value, dict)]
    if watch not in known:
        raise Refusal(
            f"train.watch: there is no metric {watch!r}.{suggestion(watch, known)} "
            f"The metrics are {', '.join(known)}."
        )
