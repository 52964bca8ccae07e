"""The cases that train."""

import contextlib
import copy
import functools
import itertools
import queue
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import torch
from torch import nn
from transformers import BertConfig, BertModel

from benchmarks import baselines
from benchmarks.materials import Materials
from benchmarks.timing import Figure, medians_in_turn, ms, seconds
from cluster import capacity, environment
from cluster.executor import Executor
from cluster.ray_session import ray_session
from kallos import bundle
from kallos.compute.allocator import keep_freed_memory
from kallos.compute.kernels import use_fast_linear
from kallos.compute.optimisation import make_optimiser, optimise, ready_for_training
from kallos.data.rows import Rows, concatenate, take
from kallos.settings import TrainSettings
from kallos.tasks.task import Task
from training import ray_train
from training.events import Event, StepEnded
from training.stages import Training

# A quarter of the paper's 192. The optimiser then runs more often, which counts against Kallos.
_STEP_ROWS = 48
_ROUNDS = 3
_IMPORTS = "import torch, mlflow; from transformers import SiglipVisionModel"
# A process's first steps are slow while its heap grows.
_WARM_UP_STEPS = 4


class _Stepper:
    def __init__(self, task: Task, settings: TrainSettings) -> None:
        ready_for_training(task.train(), settings, torch.device("cpu"))
        # The baseline reads every comment, so none is hidden here.
        self.task, self.settings = task, settings.model_copy(update={"text_dropout": 0})
        self.optimiser = make_optimiser(task, settings)

    def __call__(self, rows: Rows) -> None:
        optimise(self.task, self.task, self.optimiser, rows, self.settings, lr=1e-6)


def train_mmmb(materials: Materials) -> Iterator[Figure]:
    real = materials.comments
    long = [list(itertools.chain(*real[start : start + 5])) for start in range(0, 5 * 16, 5)]
    yield replace(_against_padding(materials, real[: _STEP_ROWS * _ROUNDS], _ROUNDS), at_least=4)
    yield _against_padding(materials, long, rounds=1)


def _against_padding(materials: Materials, comments: list[list[str]], rounds: int) -> Figure:
    """Both sides read and decode their photos. Padded, any 8 rows cost the baseline the same."""
    recipe, prepared = materials.prepared("mmmb", materials.rated(comments))
    task, train = prepared.task, prepared.splits["train"]
    reader, step, (piece,) = (
        Training.fit(prepared, Executor()).reader,
        _Stepper(task, recipe.train),
        train.pieces,
    )
    plain, photos = baselines.Mmmb().train(), list(materials.photos)
    texts = ["\n".join(said) for said in comments[:8]]
    step(reader.sample(train, 2))
    baselines.accumulate_gradients(plain, photos, texts[:2])
    parts = map(piece.take, np.split(np.arange(len(piece)), rounds))
    theirs, ours = medians_in_turn(
        rounds,
        lambda: baselines.accumulate_gradients(plain, photos, texts),
        lambda: step(reader.read(next(parts))),
    )
    theirs, ours = theirs / len(texts), ours * rounds / len(comments)
    tokens = (plain.tokenise("\n".join(said)).count_nonzero().item() for said in comments)
    case = f"Train `mmmb`, {statistics.mean(tokens):.0f} tokens of text"
    return Figure(case, ms(theirs), ms(ours), theirs / ours)


def train_through_ray(materials: Materials) -> Iterator[Figure]:
    """On comments close to the mean length, so that every step costs the same."""
    size, steps = 8, _WARM_UP_STEPS + 24
    by_length = sorted(materials.comments, key=lambda said: abs(len(" ".join(said)) - 400))
    dataset = materials.rated(by_length[: size * steps])
    values = {"batch_size": size, "epochs": 1, "text_dropout": 0, "checkpoint_minutes": 60}
    recipe, prepared = materials.prepared("mmmb", dataset, train=values)
    task, splits = prepared.task, prepared.splits
    reader, step = (
        Training.fit(prepared, Executor()).reader,
        _Stepper(copy.deepcopy(task), recipe.train),
    )
    rows = concatenate(list(reader.batches(splits["train"])))
    events: queue.Queue[Event | None] = queue.Queue()
    bare: list[float] = []
    ends, paused = [], 0.0
    # The bare step gets what a worker's has: a thread of its own, which keeps its memory.
    keep_freed_memory()
    with ray_session(), ThreadPoolExecutor(1) as thread, ThreadPoolExecutor(1) as bare_thread:
        folder, workers = (
            environment.storage() / "through-ray",
            capacity.plan_workers(1, "This case"),
        )
        fit = thread.submit(
            ray_train.fit, task, recipe.train, reader, splits, workers, folder, events.put
        )
        fit.add_done_callback(lambda _: events.put(None))
        while isinstance(events.get(), StepEnded):
            ends.append((now := time.perf_counter()) - paused)
            batch = take(rows, slice(size * len(bare), size * len(ends)))
            with _children_paused():
                bare.append(bare_thread.submit(seconds, functools.partial(step, batch)).result())
            paused += time.perf_counter() - now
        fit.result()
    theirs = statistics.median(bare[_WARM_UP_STEPS:])
    ours = float(np.median(np.diff(ends[_WARM_UP_STEPS - 1 :])))
    case = "Train `mmmb` through Ray Train, against the bare step"
    yield Figure(case, ms(theirs / size), ms(ours / size), theirs / ours, 0.9)


@contextlib.contextmanager
def _children_paused() -> Iterator[None]:
    """So that the bare step can take turns with Ray's, and still have the machine to itself."""
    with contextlib.ExitStack() as stack:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
                stack.callback(process.resume)
        yield


def linear_layers(materials: Materials) -> Iterator[Figure]:
    """What `kallos.compute.kernels` gains. Without AVX-512, both sides are the same code."""
    plain = BertModel(BertConfig(), add_pooling_layer=False)
    use_fast_linear(fast := copy.deepcopy(plain))
    tokens = torch.randint(30_000, (8, 76))

    def passes(model: nn.Module) -> Callable[[], None]:
        return lambda: model(tokens).last_hidden_state.sum().backward()

    theirs, ours = medians_in_turn(5, passes(plain), passes(fast))
    case = "BERT-base forward and backward on oneDNN, against torch's linear layers"
    yield Figure(case, ms(theirs / 8), ms(ours / 8), theirs / ours)


def _timed_python(*arguments: object) -> tuple[float, str]:
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stderr


def quick_from_a_table(materials: Materials) -> Iterator[Figure]:
    def train() -> tuple[float, str]:
        return _timed_python("-m", "pipelines", "train", "--name", "quick", "--data", table)

    def evaluate() -> tuple[float, str]:
        return _timed_python("-m", "pipelines", "evaluate", "quick", "--data", table)

    table = materials.table
    (environment.storage() / "features").remove_folder()
    first, said = train()
    encoded = int(re.findall(r"Computing features for (\d+) images", said)[0])
    plain = seconds(lambda: baselines.encode_all(list(materials.photos)[:encoded]))
    case = f"`quick` from a table to a registered model, against one pass over its {encoded} photos"
    yield Figure(case, f"{plain:.0f} s", f"{first:.0f} s", first / plain, at_most=1.4)
    second, said = train()
    again = sum(map(int, re.findall(r"Computing features for (\d+) images", said)))
    ours = f"{again} encoded, {second:.0f} s"
    yield Figure("A second `quick` run", f"{encoded} encoded", ours, again / encoded, at_most=0)

    evaluate()
    imports, *commands = medians_in_turn(
        _ROUNDS, lambda: _timed_python("-c", _IMPORTS), train, evaluate
    )
    for name, taken, most in zip(("train", "evaluate"), commands, (3.5, 2), strict=True):
        case = f"`{name}` with its features stored, against importing torch, MLflow and SigLIP"
        yield Figure(case, f"{imports:.1f} s", f"{taken:.1f} s", taken / imports, at_most=most)


def aacp_epochs(materials: Materials) -> Iterator[Figure]:
    """On a ConvMAE-Base with random weights. Both sides read shards and train the same head."""
    dataset = materials.rated(materials.comments[:32])
    _, convmae = materials.prepared("convmae", dataset)
    bundle.save(convmae.task, folder := materials.scratch / "convmae", "convmae", convmae.seen, {})
    recipe, prepared = materials.prepared("aacp", dataset, model={"encoder": str(folder)})
    task, train = prepared.task, prepared.splits["train"]
    cached = Training.fit(prepared, Executor()).reader
    uncached, step = replace(cached, caches={}), _Stepper(task, recipe.train)
    (tokens,) = task.precomputed
    for layer in tokens.network.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = nn.Linear

    def with_the_encoder() -> None:
        for rows in uncached.batches(train):
            parts = np.split(rows["pixels"], range(8, len(rows["pixels"]), 8))
            step(rows | {"tokens": np.concatenate(list(map(tokens, parts)))})

    theirs, ours = medians_in_turn(
        _ROUNDS, with_the_encoder, lambda: list(map(step, cached.batches(train)))
    )
    yield Figure("A later epoch of `aacp`", ms(theirs / 32), ms(ours / 32), theirs / ours, 3)
