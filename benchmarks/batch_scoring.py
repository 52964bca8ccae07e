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
from benchmarks.scaling import FLAT, forget_scored_files, measure_command
from benchmarks.timing import Figure, seconds
from cluster import registry
from pipelines.jobs.score import score

SMALL = (
    f"--set=model.encoder=timm/{plain_scoring.SMALL_ENCODER}",
    f"--set=model.image_size={plain_scoring.SMALL_SIDE}",
)
_MANY, _FEW = 24_000, 160
_SCORED_AGAIN = 2000
_RATED = 40


def through_the_command(materials: Materials) -> Iterator[Figure]:
    """From the start of each process to its table of scores."""
    yield from _beside_a_pool(materials)
    yield _beside_a_loader(materials)


def _beside_a_pool(materials: Materials) -> Iterator[Figure]:
    model, folder = _trained(materials, "small"), _jpegs(materials, _MANY)
    theirs, (ours, large) = _by_script("pool", folder), _by_command(model, folder)
    case = f"`score` {_MANY:,} JPEGs with a tiny encoder, against a bare process pool"
    yield Figure(case, f"{theirs:.1f} s", f"{ours:.1f} s", ours / theirs, at_most=1.3)
    _, small = _by_command(model, _jpegs(materials, _MANY // 10))
    case = f"Its peak memory at {_MANY // 10:,} and {_MANY:,} JPEGs"
    yield Figure(case, f"{small:,.0f} MB", f"{large:,.0f} MB", large / small, at_most=FLAT)


def _beside_a_loader(materials: Materials) -> Figure:
    count, target = (_MANY, 2) if torch.cuda.is_available() else (_FEW, None)
    model, folder = _trained(materials, "quick"), _jpegs(materials, count)
    theirs, (ours, _) = _by_script("loader", folder), _by_command(model, folder)
    case = f"`score` {count:,} JPEGs with `quick`, against a DataLoader script"
    return Figure(case, f"{theirs:.1f} s", f"{ours:.1f} s", theirs / ours, at_least=target)


def _by_script(way: str, folder: Path) -> float:
    return seconds(lambda: _run(plain_scoring.__name__, way, folder, f"{folder}.csv"))


def _by_command(model: str, folder: Path) -> tuple[float, float]:
    """Its seconds and peak megabytes, on files that it has not seen."""
    forget_scored_files()
    return measure_command("score", model, folder, "--out", f"{folder}-{uuid.uuid4().hex}.csv")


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
    """A few pictures over and over, with a comment that makes each file one that no cache knows."""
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
