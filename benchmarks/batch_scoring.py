"""Scoring a collection: through the command, from Python, and again with a new head."""

import itertools
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import kallos
from benchmarks import plain_scoring
from benchmarks.materials import Materials
from benchmarks.timing import Figure, seconds
from cluster import environment, registry
from cluster.data.file_cache import SCORED
from pipelines.jobs.score import score

SMALL = (
    f"--set=model.encoder=timm/{plain_scoring.SMALL_ENCODER}",
    f"--set=model.image_size={plain_scoring.SMALL_SIDE}",
)
_MANY, _FEW = 24_000, 288
_SCORED_AGAIN = 2000
_RATED = 40


def forget_scored_files() -> None:
    """So that the next scoring runs its encoder."""
    (environment.storage() / SCORED).remove_folder()


def through_the_command(materials: Materials) -> Iterator[Figure]:
    """From the start of each process to its table of scores."""
    yield _beside("pool", materials, "small", _MANY)
    yield _beside("loader", materials, "quick", _MANY if torch.cuda.is_available() else _FEW)


def _beside(script: str, materials: Materials, model: str, count: int) -> Figure:
    folder, model = _jpegs(materials, count), _trained(materials, model)
    out = materials.scratch / f"{uuid.uuid4().hex}.csv"
    theirs = seconds(lambda: _run(plain_scoring.__name__, script, folder, f"{out}.plain"))
    forget_scored_files()
    ours = seconds(lambda: _run("pipelines", "score", model, folder, "--out", out))
    times = f"{theirs:.1f} s", f"{ours:.1f} s"
    if script == "pool":
        case = f"`score` {count:,} JPEGs with a tiny encoder, against a bare process pool"
        return Figure(case, *times, ours / theirs, at_most=1.3)
    case = f"`score` {count:,} JPEGs with `quick`, against a DataLoader script"
    return Figure(case, *times, theirs / ours, at_least=2 if torch.cuda.is_available() else None)


def from_python(materials: Materials) -> Iterator[Figure]:
    yield _score_many(materials, "small", "a tiny encoder", _MANY // 4)
    yield _score_many(materials, "quick", "`quick`", _MANY if torch.cuda.is_available() else _FEW)


def _score_many(materials: Materials, model: str, label: str, count: int) -> Figure:
    folder, bundle = _jpegs(materials, count), registry.bundle_of(_trained(materials, model))
    forget_scored_files()
    theirs = _steady_rate(score(str(bundle), [str(folder)], ()), count)
    ours = _steady_rate(kallos.load(bundle).score_many(sorted(folder.iterdir())), count)
    case = f"`score_many` with {label}, against batch scoring"
    return Figure(case, f"{theirs:,.1f} a second", f"{ours:,.1f} a second", ours / theirs, 0.9)


def _steady_rate(lines: Iterable[object], count: int) -> float:
    """After a whole number of batches, in which the model has warmed up."""
    times, warm_up = [time.perf_counter() for _ in lines], 32 if count == _FEW else 512
    return (count - warm_up) / (times[-1] - times[warm_up - 1])


def with_a_new_head(materials: Materials, settings: Sequence[str] = ()) -> Iterator[Figure]:
    """The photos go through the encoder once. The heads learn from made-up ratings of others."""
    given = (
        materials.photos if materials.photo_table else _jpegs(materials, _SCORED_AGAIN).iterdir()
    )
    photos = list(itertools.islice(given, _SCORED_AGAIN))
    (folder := materials.scratch / "scored-again").mkdir()
    for number, photo in enumerate(photos):
        (folder / f"{number:04}{photo.suffix}").symlink_to(photo)
    forget_scored_files()
    times, tables = [], [materials.scratch / f"by-head-{version}.csv" for version in (1, 2)]
    for version, out in enumerate(tables, 1):
        _train(materials, "again", settings, seed=version)
        start = time.perf_counter()
        _run("pipelines", "score", f"again/{version}", folder, "--out", out)
        times.append(time.perf_counter() - start)
    first, again = times
    case = f"`score` {len(photos):,} photos with a retrained `quick`, against the first time"
    yield Figure(case, f"{first:.1f} s", f"{again:.1f} s", again / first, at_most=0.1)


def _trained(materials: Materials, model: str) -> str:
    """Registered by the command, so that on a GPU it has had its check of fp16."""
    if registry.aliases_of(name := f"batch-{model}") is None:
        _train(materials, name, SMALL if model == "small" else (), seed=0)
    return f"{name}/1"


def _train(materials: Materials, name: str, settings: Sequence[str], seed: int) -> None:
    """On synthetic JPEGs, each rated for its brightness with some noise."""
    original, rng = materials.jpegs(_RATED), np.random.default_rng(seed)
    header, *lines = original.read_text().splitlines()
    pairs = (line.split(",") for line in lines)
    noisy = [f"{image},{float(rating) + rng.normal(0, 0.3):.2f}" for image, rating in pairs]
    (table := original.with_name(f"ratings-{seed}.csv")).write_text("\n".join([header, *noisy]))
    _run("pipelines", "train", "quick", "--data", table, "--name", name, *settings)


def _jpegs(materials: Materials, count: int) -> Path:
    """A few hundred pictures, with a comment that makes each file one that no cache knows."""
    if not (folder := materials.scratch / f"to-score-{count}").exists():
        folder.mkdir()
        pictures = [
            file.read_bytes() for file in (materials.jpegs(_FEW).parent / "images").iterdir()
        ]
        for number, jpeg in zip(range(count), itertools.cycle(pictures)):
            comment = b"\xff\xfe\x00\x08" + b"%06d" % number
            (folder / f"{number:06}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
    return folder


def _run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)
