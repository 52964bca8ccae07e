"""The product's own ingest and training, in this process. Only Ray Train is stood in for."""

import contextlib
import csv
import pickle
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from cluster import registry
from cluster.data.manifest import SPLITS
from cluster.executor import Executor
from cluster.tracking import Run
from kallos import bundle
from kallos.compute.inference import Inference
from kallos.data.rows import concatenate, count, take
from pipelines.ingest import job
from pipelines.ingest.listing import IngestOptions
from training import loop, precompute
from training.parts import pin_parts
from training.preparation import prepare
from training.recipe import load_recipe
from training.schedule import epoch_seed
from training.stages import Training


def ingest(source, out, **options):
    return job.ingest(str(source), str(out), IngestOptions(**options))


def prepared(recipe, dataset, values=None):
    recipe = load_recipe(recipe, values)
    return prepare(recipe, dataset, pin_parts([recipe]))


def read_rows(task, selection):
    reader = precompute.reader_for(Inference(task), [selection], Executor())
    return concatenate(list(reader.batches(selection)))


def register(folder, name, scratch):
    """A copy of the bundle, as the next version of that name."""
    copy = shutil.copytree(folder, Path(scratch, "bundle"))
    bundle.read_card(copy).model_copy(update={"name": name}).write(copy)
    version = registry.register(copy, Run.create(name, "copy").id)
    shutil.rmtree(copy)
    return version


class Interruption(Exception):
    pass


class MemoryBackend:
    """Every step holds the same rows, however many workers share it."""

    def __init__(self, train, val, settings, folder, stop_after_checkpoints=None):
        self.settings = settings
        self.train, self.val, self.folder = train, val, Path(folder)
        self.checkpoints_left = stop_after_checkpoints
        joined = distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.workers = distributed.get_world_size() if joined else 1
        self.events = []

    def train_batches(self, epoch):
        size = self.settings.batch_size // self.workers
        order = np.random.default_rng(epoch_seed(self.settings, epoch)).permutation(
            count(self.train)
        )
        return self._batches(self.train, order[: len(order) // self.workers * self.workers], size)

    def val_batches(self, size):
        return self._batches(self.val, np.arange(count(self.val)), size) if self.val else ()

    def last_checkpoint(self):
        return contextlib.nullcontext(self.folder if self.folder.exists() else None)

    def save_checkpoint(self, folder, metrics):
        if folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.copytree(folder, self.folder)
        if self.checkpoints_left is not None:
            self.checkpoints_left -= 1
            if not self.checkpoints_left:
                raise Interruption

    def emit(self, event):
        self.events.append(event)

    def _batches(self, rows, order, size):
        own = order[self.rank :: self.workers]
        return (take(rows, own[start : start + size]) for start in range(0, len(own), size))


class Local(Training):
    """A training whose loop runs here, on rows in memory."""

    @classmethod
    def of(cls, recipe, dataset, values=None):
        return cls.fit(prepared(recipe, dataset, values), Executor())

    @property
    def task(self):
        return self.prepared.task

    @property
    def recipe(self):
        return self.prepared.recipe

    @cached_property
    def train_rows(self):
        return self._rows("train")

    @cached_property
    def val_rows(self):
        return self._rows("val")

    def with_values(self, values):
        self.prepared = replace(self.prepared, recipe=self.recipe.with_values(values))
        return self

    def run(self, folder, **backend_options):
        """Leaves the task at its best epoch, and returns the loop's events."""
        if not self.task.learns_by_gradient:
            return []
        backend = MemoryBackend(
            self.train_rows, self.val_rows, self.recipe.train, folder, **backend_options
        )
        loop.Loop(self.task, self.recipe.train, count(self.train_rows), backend).run()
        if backend.rank == 0:
            self.adopt_best(Path(folder))
        return backend.events

    def _rows(self, split):
        batches = list(self.reader.batches(self.prepared.splits[split]))
        return concatenate(batches) if batches else {}


def measure(task, dataset, split):
    return task.metrics(task.eval().evaluate(read_rows(task, dataset.select(split))))


def hold_still(task):
    """No dropout, and batch norm on its stored statistics, even while it trains."""
    task.eval()
    task.train = lambda mode=True: task
    return task


def run_as_one_of_two(rank, folder):
    """Train each pickled Local in the folder, together with the other rank."""
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    for file in sorted(folder.glob("*.pickle")):
        local = pickle.loads(file.read_bytes())
        hold_still(local.task)
        local.run(file.with_suffix(".two"))
    distributed.destroy_process_group()


def rows_of(dataset):
    """By id."""
    rows = dataset.select(*SPLITS)
    names = ["id", "hash", "image", "comments", "group", "family", "split", "dpchallenge_id"]
    names += ["target"] if dataset.manifest.target else []
    lines = zip(*map(rows.values, names), strict=True)
    return {values[0]: dict(zip(names, values, strict=True)) for values in lines}


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def set_aside(dataset):
    """The reasons, by line."""
    return {int(row["line"]): row["reason"] for row in read_csv(job.rejected_file(dataset).path)}
