"""Ingest and training in this process, for tests whose subject is not Ray."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import distributed

from cluster import parallel
from kallos import bundle
from kallos.rows import concatenate, count, take
from pipelines.ingest import job
from pipelines.ingest.listing import IngestOptions
from training import checkpoint, loop, precompute
from training.preparation import Prepared, prepare
from training.recipe import Recipe, load_recipe


def _run_model(model, items, produce, compute):
    with torch.no_grad():
        return [compute(model, rows) for item in items for rows in produce(item)]


@contextlib.contextmanager
def without_ray():
    with (
        mock.patch.object(parallel, "map_items", lambda work, items, local: map(work, items)),
        mock.patch.object(job, "ray_session", contextlib.nullcontext),
        mock.patch.object(precompute, "run_model", _run_model),
    ):
        yield


def ingest(source, out, **options):
    with without_ray():
        return job.ingest(str(source), str(out), IngestOptions(**options))


def read_rows(task, selection):
    with without_ray():
        return concatenate(list(precompute.reader_for(task, [selection]).batches(selection)))


class Interruption(Exception):
    pass


class LocalSite:
    """Every step holds the same rows, however many workers share it."""

    def __init__(self, train, val, folder, stop_after_commits=None):
        self.train, self.val, self.folder = train, val, Path(folder)
        self.commits_left = stop_after_commits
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

    def commit(self, folder, metrics):
        if folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.copytree(folder, self.folder)
        if self.commits_left is not None:
            self.commits_left -= 1
            if not self.commits_left:
                raise Interruption

    def announce(self, event):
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

    def run(self, folder, **site_options):
        """Leaves the task at its best epoch, and returns the loop's events."""
        site = LocalSite(self.train_rows, self.val_rows, folder, **site_options)
        loop.Loop(self.task, self.recipe.train, count(self.train_rows), site).run()
        if site.rank == 0:
            checkpoint.adopt_best(Path(folder), self.task)
        return site.events

    def save(self, folder, name="model"):
        bundle.save(self.task, folder, name, self.prepared.seen, {})
        return folder


def measure(task, dataset, split):
    return task.measure(loop.assess(task.eval(), read_rows(task, dataset.select(split))))
