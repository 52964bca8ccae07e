"""AACP at tiny size on a table of rated paintings, with the training loop in this process.

    python -m benchmarks.paintings TABLE.csv [--probe-only] [--beside RECIPE] [--set KEY=VALUE]

First `convmae-tiny`, which `--set` changes, is pre-trained on all the pictures and no rating. As
that goes on, a linear probe reads the ratings from its tokens. Then AACP and its four ablations are
measured on that encoder by five folds, which are the same in every run.
"""

import argparse
import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.scratch import scratch_home
from cluster.data.dataset import DataSet
from kallos.compute.devices import place
from kallos.config import parse_assignments
from kallos.data.rows import Rows, concatenate, count, take
from kallos.evaluation.bootstrap import central_range, resamples
from kallos.evaluation.metrics import srcc
from pipelines.output.spreadsheet import write_csv
from tests.support.local import Local, MemoryBackend, ingest, read_rows
from training.events import EpochEnded, Event, StepEnded
from training.loop import Loop

_FOLDS = 5
# Of the rows outside a fold, each tenth picks the epoch.
_VAL_EVERY = 10
_PENALTIES = np.logspace(-2, 4, 13)
_ABLATIONS = {
    "Full": {},
    "Without self-supervised learning": {"model.pretrained": False},
    "Without disentangled evaluation": {"model.disentangled": False},
    "Without channel perception": {"model.channel": False},
    "Without spatial perception": {"model.spatial": False},
    "Full, not whitened": {"model.whiten_convmae": False},
}


class Study:
    def __init__(self, table: Path, scratch: Path, seed: int) -> None:
        self.table, self.scratch, self.seed = table, scratch, seed
        with table.open(encoding="utf-8-sig", newline="") as file:
            self.header, *self.lines = csv.reader(file)
        self.attributes = tuple(name for name in self.header if name != "image")
        self.whole = self._ingest(["train"] * len(self.lines))

    def folds(self) -> Iterator[DataSet]:
        order = np.random.default_rng(0).permutation(len(self.lines))
        rest = np.where(order // _FOLDS % _VAL_EVERY, "train", "val")
        for fold in range(_FOLDS):
            yield self._ingest(np.where(order % _FOLDS == fold, "test", rest).tolist())

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), "out")

    def untrained(self, recipe: str, dataset: DataSet, values: dict[str, Any]) -> Local:
        local = Local.of(recipe, dataset, {"train.seed": self.seed} | values)
        place(local.task, "cpu")
        return local

    def _ingest(self, splits: list[str]) -> DataSet:
        lines = ([*line, split] for line, split in zip(self.lines, splits, strict=True))
        write_csv(file := self.new_folder().with_suffix(".csv"), [*self.header, "split"], lines)
        images = str(self.table.absolute().parent)
        return ingest(file, self.new_folder(), images=images, target=self.attributes)


class _Probing(MemoryBackend):
    """Prints a line before training, after epochs 1, 2, 4, 8 and so on, and after the last."""

    def __init__(self, local: Local, folder: Path) -> None:
        super().__init__(local.train_rows, local.val_rows, local.recipe.train, folder)
        self.local, self.rated, self.steps = local, local.train_rows, 0

    def emit(self, event: Event) -> None:
        last = self.local.recipe.train.epochs
        if isinstance(event, StepEnded):
            self.steps = event.step
        if isinstance(event, EpochEnded) and (event.epoch == last or event.epoch.bit_count() == 1):
            self.report()

    def report(self) -> None:
        task: Any = self.local.task
        parts = np.array_split(np.arange(count(self.rated)), max(1, count(self.rated) // 32))
        batches = [take(self.rated, part) for part in parts]
        loss = task.metrics(concatenate([task.evaluate(rows) for rows in batches]))["loss"]
        with torch.no_grad():
            images = (task.normalise(task.tensor(rows["pixels"])) for rows in batches)
            features = np.concatenate([task.encoder(some)[0].mean(dim=1) for some in images])
        predicted, rank = linear_probe(features, self.rated["scores"])
        each = _srccs(predicted, self.rated["scores"])
        _print_line(self.steps, loss, f"{rank:.1f}", each.mean(), *each)


def linear_probe(features: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, float]:
    """Ridge regression's leave-one-out predictions, and the features' effective rank."""
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    left, singular, _ = np.linalg.svd(standardised.astype(float), full_matrices=False)
    centred, residuals = scores - scores.mean(axis=0), []
    for penalty in _PENALTIES:
        shrunk = left * singular**2 / (singular**2 + penalty)
        leverage = (shrunk * left).sum(axis=1, keepdims=True) + 1 / len(scores)
        residuals.append((centred - shrunk @ (left.T @ centred)) / (1 - leverage))
    best = np.square(residuals).sum(axis=1).argmin(axis=0)
    shares = singular**2 / (singular**2).sum()
    rank = float(np.exp(-(shares * np.log(shares + 1e-30)).sum()))
    return scores - np.array(residuals)[best, :, np.arange(len(best))].T, rank


def pretrain(study: Study, values: dict[str, Any]) -> Path:
    """Prints the probe's table, and returns the ConvMAE's bundle."""
    local = study.untrained("convmae-tiny", study.whole, values)
    backend = _Probing(local, study.new_folder())
    _print_header("Steps", "Loss", "Effective rank", "Mean SRCC", *study.attributes)
    backend.report()
    Loop(local.task, local.recipe.train, count(local.train_rows), backend).run()
    return local.save(study.new_folder(), "encoder")


def ablations(study: Study, convmae: Path, beside: list[str]) -> None:
    encoder = {"model.encoder": str(convmae), "model.whiten_convmae": True}
    models = {label: ("aacp-tiny", encoder | values) for label, values in _ABLATIONS.items()}
    models |= {f"`{recipe}`": (recipe, {}) for recipe in beside}
    folds = list(study.folds())
    compare(study, {label: out_of_fold(study, folds, *model) for label, model in models.items()})


def out_of_fold(study: Study, folds: list[DataSet], recipe: str, values: dict[str, Any]) -> Rows:
    tested = []
    for fold in folds:
        (local := study.untrained(recipe, fold, values)).run(study.new_folder())
        tested.append(local.task.eval().evaluate(read_rows(local.task, fold.select("test"))))
    return concatenate(tested)


def compare(study: Study, evaluated: dict[str, Rows]) -> None:
    """The first is the full model."""
    _print_header("Model", "Rows", *study.attributes, "Mean", "Less the full model's")
    full = None
    for label, rows in evaluated.items():
        predicted, true = rows["predicted_scores"], rows["scores"]
        # Each model gets the same resamples, so the differences are paired.
        drawn = [np.arange(len(true)), *resamples(rows["group"])]
        means = np.array([_srccs(predicted[some], true[some]).mean() for some in drawn])
        full = means if full is None else full
        intervals = map(_with_interval, (means, means - full))
        _print_line(label, len(true), *_srccs(predicted, true), *intervals)


def _srccs(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.array(list(map(srcc, predicted.T, true.T)))


def _with_interval(values: np.ndarray) -> str:
    """The first is the figure, and the rest are its resamples."""
    low, high = central_range(values[1:].tolist())
    return f"{values[0]:.3f} ({low:.3f} to {high:.3f})"


def _print_header(*names: str) -> None:
    print()
    _print_line(*names)
    _print_line(*["---"] * len(names))


def _print_line(*cells: object) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paintings", usage=__doc__)
    parser.add_argument("table", type=Path, help="`image`, and a full column for each attribute")
    parser.add_argument("--probe-only", action="store_true")
    parser.add_argument("--beside", action="append", default=[], metavar="RECIPE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    with scratch_home() as scratch:
        study = Study(given.table, scratch, given.seed)
        convmae = pretrain(study, parse_assignments(given.set))
        if not given.probe_only:
            ablations(study, convmae, given.beside)


if __name__ == "__main__":
    main()
