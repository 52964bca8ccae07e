"""Training and sweeps through the commands, with a model so small that the rest shows."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from benchmarks.materials import Materials
from benchmarks.timing import Figure
from cluster import registry, tracking
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from pipelines.ingest.job import Source, open_data

_ENCODER, _SIZE = "mobilenetv4_conv_small.e2400_r224_in1k", 64
_SETTINGS = {"model.encoder": f"timm/{_ENCODER}", "model.image_size": _SIZE}
_RATES = [number / 4000 for number in range(1, 9)]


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

    steps = tracking.client().get_metric_history(registry.resolve("kept").run_id, "step/loss")
    yield _in_seconds(
        "From the command's start to its first step",
        plain.when("First step")[0] - plain.start,
        min(step.timestamp for step in steps) / 1000 - kept.start,
    )
    yield _in_seconds(
        "From its last epoch to its end, with the plots, export, registration and gate",
        *(run.end - run.when("Epoch ")[-1] for run in (plain, kept)),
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
    with Executor() as executor:
        dataset = open_data(Source(str(table := materials.jpegs(photos))), executor)
    materials.prepared("nima", dataset, **_SETTINGS)
    return table, dataset


def _plain(materials: Materials, table: Path, dataset: DataSet, *more: object) -> _Timeline:
    splits = dataset.manifest.splits
    options = ["--encoder", _ENCODER, "--size", _SIZE, *more]
    options += ["--train-rows", splits["train"], "--val-rows", splits["val"]]
    checkpoint = materials.scratch / "plain.pt"
    return _Timeline.of("benchmarks.plain_training", table, checkpoint, *options)


def _in_seconds(case: str, theirs: float, ours: float) -> Figure:
    return Figure(case, f"{theirs:.1f} s", f"{ours:.1f} s", ours / theirs)
