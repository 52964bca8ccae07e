"""Ingest and training in this process, for tests whose subject is not Ray."""

import contextlib
import copy
import csv
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import distributed

from cluster import capacity, ray_data, registry
from cluster.data.dataset import SPLITS
from cluster.tracking import Run
from kallos import bundle
from kallos.compute.onnx_export import export_task
from kallos.data.rows import concatenate, count, take
from pipelines.ingest import job
from pipelines.ingest.listing import IngestOptions
from pipelines.jobs import evaluate, expand
from training import checkpoint, loop, precompute
from training.preparation import Prepared, prepare
from training.recipe import Recipe, load_recipe


def _run_model(model, items, produce, compute, batch_size=None):
    model = model.to("cpu")
    with torch.no_grad():
        return [compute(model, rows) for item in items for rows in produce(item)]


@contextlib.contextmanager
def without_ray():
    with (
        mock.patch.object(capacity, "has_several_nodes", lambda: False),
        mock.patch.object(ray_data, "map_items", lambda work, items, local: map(work, items)),
        contextlib.ExitStack() as stack,
    ):
        for module in (job, evaluate, expand):
            stack.enter_context(mock.patch.object(module, "ray_session", contextlib.nullcontext))
        for module in (precompute, evaluate, expand):
            stack.enter_context(mock.patch.object(module, "run_model", _run_model))
        yield


def ingest(source, out, **options):
    with without_ray():
        return job.ingest(str(source), str(out), IngestOptions(**options))


def read_rows(task, selection):
    with without_ray():
        return concatenate(list(precompute.reader_for(task, [selection]).batches(selection)))


class Interruption(Exception):
    pass


class MemoryBackend:
    """Every step holds the same rows, however many workers share it."""

    def __init__(self, train, val, folder, stop_after_checkpoints=None):
        self.train, self.val, self.folder = train, val, Path(folder)
        self.checkpoints_left = stop_after_checkpoints
        joined = distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.workers = distributed.get_world_size() if joined else 1
        self.events = []

    def train_batches(self, size, seed):
        order = np.random.default_rng(seed).permutation(count(self.train))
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


@dataclass
class Local:
    """A recipe's task with its rows in memory, ready for the loop."""

    recipe: Recipe
    prepared: Prepared
    train_rows: dict
    val_rows: dict

    @classmethod
    def of(cls, recipe, dataset, values=None):
        recipe = load_recipe(recipe, values)
        prepared = prepare(recipe, dataset)
        train, val = (
            read_rows(prepared.task, rows) if len(rows) else {} for rows in prepared.splits.values()
        )
        prepared.task.fit(lambda: [train])
        return cls(recipe, prepared, train, val)

    @property
    def task(self):
        return self.prepared.task

    def run(self, folder, **backend_options):
        """Leaves the task at its best epoch, and returns the loop's events."""
        backend = MemoryBackend(self.train_rows, self.val_rows, folder, **backend_options)
        loop.Loop(self.task, self.recipe.train, count(self.train_rows), backend).run()
        if backend.rank == 0:
            checkpoint.adopt_best(Path(folder), self.task)
        return backend.events

    def register(self, name, folder):
        return registry.register(self.save(folder / "bundle", name), Run.create(name, "local").id)

    def save(self, folder, name="model"):
        bundle.save(self.task, folder, name, self.prepared.seen, {})
        bundle.write_graphs(folder, export_task(copy.deepcopy(self.task)))
        return folder


def measure(task, dataset, split):
    return task.metrics(loop.evaluate_batch(task.eval(), read_rows(task, dataset.select(split))))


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
    pieces = dataset.select(*SPLITS).pieces
    return {row["id"]: row for piece in pieces for row in piece.file.read_table().to_pylist()}


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def set_aside(dataset):
    """The reasons, by line."""
    return {int(row["line"]): row["reason"] for row in read_csv(job.rejected_file(dataset).path)}
