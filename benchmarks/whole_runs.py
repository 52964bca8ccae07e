"""Training and sweeps through the commands. Most use a model so small that the rest shows."""

import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from benchmarks.materials import Materials
from benchmarks.timing import Figure, seconds
from cluster import registry, tracking
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos.compute.devices import default_device
from kallos.compute.micro_batches import fitted_to_gpu
from kallos.compute.optimisation import make_optimiser, optimise, ready_for_training
from pipelines.ingest.job import Source, open_data
from training.preparation import Prepared
from training.stages import Training
from training.worker import Work

_ENCODER, _SIZE = "mobilenetv4_conv_small.e2400_r224_in1k", 64
_SETTINGS = {"model.encoder": f"timm/{_ENCODER}", "model.image_size": _SIZE}
_RATES = [number / 4000 for number in range(1, 9)]
_WARM_UP_STEPS, _TIMED_STEPS = 5, 40


@dataclass(frozen=True)
class _Timeline:
    """A process's life by the clock, with each line that it wrote."""

    start: float
    lines: list[tuple[float, str]]
    end: float

    @classmethod
    def of(cls, module: str, *arguments: object, **variables: str) -> "_Timeline":
        start, command = time.time(), [sys.executable, "-m", module, *map(str, arguments)]
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | variables,
        ) as process:
            lines = [(time.time(), line) for line in process.stdout or ()]
        assert process.returncode == 0, "".join(line for _, line in lines)
        return cls(start, lines, time.time())

    def when(self, opening: str) -> list[float]:
        return [moment for moment, line in self.lines if line.startswith(opening)]

    @property
    def an_epoch(self) -> float:
        """The mean of the second and the third, with their evaluations and checkpoints."""
        first, _, third, *_ = self.when("Epoch ")
        return (third - first) / 2


def whole_epochs(materials: Materials) -> Iterator[Figure]:
    # Enough to be decoded through Ray Data.
    table, dataset = _rated(materials, 24_000 if torch.cuda.is_available() else 2_400)
    rows = dataset.manifest.splits["train"]

    def train(name: str, epochs: int, **variables: str) -> _Timeline:
        values = _SETTINGS | {"train.epochs": epochs}
        options = [f"--set={key}={value}" for key, value in values.items()]
        options += ["--data", str(dataset.location), "--name", name]
        return _Timeline.of("pipelines", "train", "nima", *options, **variables)

    kept = train("kept", 3)
    plain = _plain(materials, table, dataset, "--epochs", 3)
    # The third epoch is not the last, so that it too reads ahead for another.
    streamed = train("streamed", 4, KALLOS_DECODED_GB="0")
    for run, how in (kept, "kept from the first"), (streamed, "decoded again"):
        theirs, ours = rows / plain.an_epoch, rows / run.an_epoch
        case = f"Later epochs of a small `nima`, with the rows {how}, against a DataLoader loop"
        yield Figure(case, f"{theirs:,.0f} rows/s", f"{ours:,.0f} rows/s", ours / theirs, 0.8)

    yield _in_seconds(
        "From the command's start to its first step",
        plain.when("First step")[0] - plain.start,
        _first_step_of("kept") - kept.start,
    )
    yield _in_seconds(
        "From its last epoch to its end, with the plots, export, registration and gate",
        *(run.end - run.when("Epoch ")[-1] for run in (plain, kept)),
    )


def mmmb_epochs(materials: Materials) -> Iterator[Figure]:
    """Without a GPU it is the tiny twin, and has no target."""
    on_gpu = torch.cuda.is_available()
    recipe, photos, target = ("mmmb", 24_000, 0.85) if on_gpu else ("mmmb-tiny", 2_400, None)
    dataset = _ingested(_with_comments(materials.jpegs(photos), materials.comments))
    _, prepared = materials.prepared(recipe, dataset)
    options = ["--data", str(dataset.location), "--name", "fused", "--set=train.epochs=3"]
    run = _Timeline.of("pipelines", "train", recipe, *options, "--workers=1")
    theirs, ours = _bare_rate(prepared), len(prepared.splits["train"]) / run.an_epoch
    case = f"Later epochs of `{recipe}`, against the bare step"
    yield Figure(case, f"{theirs:,.0f} rows/s", f"{ours:,.0f} rows/s", ours / theirs, target)
    case = "From that command's start to its first step, against one of its epochs"
    yield _in_seconds(case, run.an_epoch, _first_step_of("fused") - run.start)


def _bare_rate(prepared: Prepared) -> float:
    """Rows a second, on batches that are decoded already."""
    task, settings = prepared.task, prepared.recipe.train
    reader = Training.fit(prepared, Executor()).reader
    with Work(settings, reader, prepared.splits, 1, decodes_on_ray=False).feed() as feed:
        batches = list(itertools.islice(feed.train_batches(0), _WARM_UP_STEPS + _TIMED_STEPS))
    ready_for_training(task.train(), settings, torch.device(default_device()))
    settings = fitted_to_gpu(task, settings, batches[0])
    # A step returns its loss as a number, so it never runs far ahead of a GPU.
    step = functools.partial(optimise, task, task, make_optimiser(task, settings))
    times = [seconds(functools.partial(step, rows, settings, 1e-6)) for rows in batches]
    return settings.batch_size / statistics.mean(times[_WARM_UP_STEPS:])


def quick_from_a_data_set(materials: Materials) -> Iterator[Figure]:
    dataset = _ingested(table := materials.jpegs(24_000 if torch.cuda.is_available() else 240))
    rows = dataset.manifest.splits["train"] + dataset.manifest.splits["val"]
    # Neither side's time includes downloading the encoder.
    materials.prepared("quick", dataset)
    storage = str(materials.scratch / "no-features")
    options = ["--data", dataset.location, "--name", "fitted"]
    ours = _Timeline.of("pipelines", "train", "quick", *options, KALLOS_STORAGE=storage)
    plain = _Timeline.of("benchmarks.plain_fitting", table, rows, materials.scratch / "ridge.pt")
    yield _in_seconds(
        f"`quick` from {rows:,} rows to a registered version, against a DataLoader and ridge",
        *(run.end - run.start for run in (plain, ours)),
    )


def short_trials(materials: Materials) -> Iterator[Figure]:
    table, dataset = _rated(materials, 3_000 if torch.cuda.is_available() else 400)
    sweep = {
        "recipe": "nima",
        "set": _SETTINGS | {"train.epochs": 1},
        "space": {"train.learning_rate": {"grid": _RATES}},
    }
    (file := materials.scratch / "rates.yaml").write_text(yaml.safe_dump(sweep))
    plain = _plain(materials, table, dataset, "--epochs", 1, "--rates", *_RATES)
    swept = _Timeline.of("pipelines", "sweep", file, "--data", dataset.location, "--name", "swept")
    assert sum(" finished: " in line for _, line in swept.lines) == len(_RATES), swept.lines
    yield _in_seconds(
        f"A short trial, as a share of a whole sweep of {len(_RATES)}, against a loop over them",
        *((run.end - run.start) / len(_RATES) for run in (plain, swept)),
    )


def _rated(materials: Materials, photos: int) -> tuple[Path, DataSet]:
    """Neither side's time includes ingesting the photos or downloading the encoder."""
    dataset = _ingested(table := materials.jpegs(photos))
    materials.prepared("nima", dataset, **_SETTINGS)
    return table, dataset


def _ingested(table: Path) -> DataSet:
    with Executor() as executor:
        return open_data(Source(str(table)), executor)


def _with_comments(table: Path, comments: list[list[str]]) -> Path:
    rows = (line.split(",") for line in table.read_text().splitlines()[1:])
    lines = (
        json.dumps({"image": image, "score": float(score), "comments": said})
        for (image, score), said in zip(rows, itertools.cycle(comments))
    )
    (commented := table.with_suffix(".jsonl")).write_text("\n".join(lines))
    return commented


def _first_step_of(model: str) -> float:
    steps = tracking.client().get_metric_history(registry.resolve(model).run_id, "step/loss")
    return min(step.timestamp for step in steps) / 1000


def _plain(materials: Materials, table: Path, dataset: DataSet, *more: object) -> _Timeline:
    splits = dataset.manifest.splits
    options = ["--encoder", _ENCODER, "--size", _SIZE, *more]
    options += ["--train-rows", splits["train"], "--val-rows", splits["val"]]
    checkpoint = materials.scratch / "plain.pt"
    return _Timeline.of("benchmarks.plain_training", table, checkpoint, *options)


def _in_seconds(case: str, theirs: float, ours: float) -> Figure:
    return Figure(case, f"{theirs:.1f} s", f"{ours:.1f} s", ours / theirs)
