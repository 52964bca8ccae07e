"""Whether the figures and the gate can be trusted, on the user's own rated photos."""

import io
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from benchmarks.materials import Materials
from benchmarks.timing import Figure
from cluster.data.manifest import SPLITS
from cluster.executor import Executor
from kallos.compute.inference import Inference
from kallos.data import copies, images
from kallos.data.rows import Rows, concatenate, count, take
from kallos.evaluation.bootstrap import bootstrap_intervals
from kallos.evaluation.evidence import CROSS_VALIDATION, Estimate
from kallos.tasks.task import Task
from pipelines.ingest.job import Source, open_data
from training.evidence import estimate
from training.precompute import reader_for

_DRAWS, _RATED, _TRAIN_SHARE = 200, 100, 0.8


def _saved(picture: Image.Image, quality: int) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


_COPIES: dict[str, Callable[[bytes], bytes]] = {
    "saved again at quality 60": lambda data: _saved(images.decode(data), 60),
    "halved": lambda data: _saved(images.decode(data).reduce(2), 80),
    "quartered": lambda data: _saved(images.decode(data).reduce(4), 75),
}


def recognising_copies(materials: Materials) -> Iterator[Figure]:
    """Copies of half of the photos, and the other half, against the first half's hashes."""
    files = [file.read_bytes() for file in materials.photos]
    known = [found for data in files[::2] if (found := copies.identify(data).perceptual_hash)]

    def figure(case: str, others: list[bytes], **target: float) -> Figure:
        hashes = [copies.identify(data).perceptual_hash for data in others]
        near = {found for found, _ in copies.near_pairs(filter(None, hashes), known)}
        seen = sum(found in near for found in hashes)
        return Figure(case, f"{len(others)} photos", f"{seen} seen", seen / len(others), **target)

    for kind, alter in _COPIES.items():
        yield figure(f"Copies, {kind}", list(map(alter, files[::2])), at_least=0.95)
    yield figure("Other photos", files[1::2], at_most=0.01)


def coverage(materials: Materials) -> Iterator[Figure]:
    """`quick` on many samples of a hundred rated images, each judged on all the others."""
    with Executor() as executor:
        dataset = open_data(Source(str(materials.table)), executor)
        task, every = materials.prepared("quick", dataset)[1].task, dataset.select(*SPLITS)
        rows = concatenate(list(reader_for(Inference(task), [every], executor).batches(every)))
    rng, held, fooled = np.random.default_rng(0), 0, 0
    for _ in range(_DRAWS):
        order = rng.permutation(count(rows))
        train, others = take(rows, order[: int(_RATED * _TRAIN_SHARE)]), take(rows, order[_RATED:])
        low, high = _headline(task, train).interval
        held += low <= task.selection_value(task.evaluate(others)) <= high
        shuffled = take(train, rng.permutation(count(train))) | {"features": train["features"]}
        fooled += _headline(task, shuffled).beats_chance
    draws = f"{_DRAWS} samples"
    case = f"The 95% interval from {_RATED} rated images holds the SRCC on the others"
    yield Figure(case, draws, f"{held} hold", held / _DRAWS, at_least=0.9)
    case = "Shuffled ratings are called better than chance"
    yield Figure(case, draws, f"{fooled} are", fooled / _DRAWS, at_most=0.05)


def _headline(task: Task, train: Rows) -> Estimate:
    fitted = task.fit(train, lambda: [train])
    assert fitted is not None
    interval = bootstrap_intervals(task.selection_value, fitted.held_out, out_of_fold=True)
    found = estimate(task, fitted.held_out, interval, CROSS_VALIDATION)
    assert found is not None
    return found
