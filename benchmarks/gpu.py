"""Each recipe's training step and scoring on a GPU, and MMMB's share of the card's bf16 rate.

    python -m benchmarks.gpu [--compile]

It needs no Ray, no MLflow and no network: the weights are random, and the rows synthetic.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.stand_ins import LONG_COMMENTS, SHORT_COMMENTS, synthetic_rows, untrained
from benchmarks.timing import seconds
from kallos.compute.devices import use_threads
from kallos.compute.inference import Inference
from kallos.compute.micro_batches import fitted_to_gpu
from kallos.compute.optimisation import make_optimiser, optimise, ready_for_training
from kallos.data.rows import Rows, column
from kallos.tasks.scorer import ScoringTask

_GPU = torch.device("cuda")
_WARM_UP, _ROUNDS = 3, 9
# Forward passes, at two operations a multiply-add. A training step costs three times as much.
_RESNET50_FLOP = 8.2e9
_BERT_LAYERS, _BERT_WIDTH, _TOKENS_BEFORE_TEXT = 12, 768, 11


def _timed(works: Iterable[Callable[[], object]]) -> list[float]:
    def finish(work: Callable[[], object]) -> None:
        work()
        torch.cuda.synchronize()

    return [seconds(functools.partial(finish, work)) for work in works]


def _bf16_rate() -> float:
    side, products = 8192, 10
    square = torch.randn(side, side, device=_GPU, dtype=torch.bfloat16)
    times = _timed([lambda: [square @ square for _ in range(products)]] * (_WARM_UP + _ROUNDS))
    return 2 * side**3 * products / statistics.median(times[_WARM_UP:])


def _tokens(rows: Rows) -> np.ndarray:
    return np.array([len(comments.split()) for comments in rows["comments"]])


def _mmmb_flop(rows: Rows) -> float:
    """Without padding, or the part of BERT's last layer that Kallos skips."""
    tokens = _tokens(rows) + float(_TOKENS_BEFORE_TEXT)
    layer = 2 * tokens * (12 * _BERT_WIDTH**2 + 2 * tokens * _BERT_WIDTH)
    skipped = 2 * (tokens - 1) * 9 * _BERT_WIDTH**2
    return float(3 * (_RESNET50_FLOP + _BERT_LAYERS * layer - skipped).sum())


def train(name: str, hub: Path, rate: float, values: dict[str, Any], words: int) -> str:
    # Every comment is read, so that the count of operations holds.
    recipe, task = untrained(name, hub, values | {"train.text_dropout": 0})
    ready_for_training(task.train(), recipe.train, _GPU)
    size = recipe.train.batch_size
    batches = [synthetic_rows(task, size, seed, words) for seed in range(_WARM_UP + _ROUNDS)]
    settings = fitted_to_gpu(task, recipe.train, batches[0])
    step = functools.partial(optimise, task, task, make_optimiser(task, settings))
    torch.cuda.reset_peak_memory_stats()
    times = _timed(functools.partial(step, rows, settings, 1e-6) for rows in batches)
    median = statistics.median(times[_WARM_UP:])
    case, share = f"Train `{name}`", "–"
    if name == "mmmb":
        case += f", {np.mean([_tokens(rows) for rows in batches]):.0f} tokens"
        share = f"{np.mean([_mmmb_flop(rows) for rows in batches[_WARM_UP:]]) / median / rate:.1%}"
    if settings.compile:
        case += f", compiled in {sum(times) - median * len(times):.0f} s"
    return _line(case, settings.micro_batch_size, size / median, share)


def score(name: str, hub: Path, size: int) -> str:
    """From decoded pixels and comments to the reply, in fp32."""
    _, task = untrained(name, hub)
    assert isinstance(task, ScoringTask)
    rng = np.random.default_rng(0)
    request: Rows = {"comments": column(["word1 " * 97] * size)} | {
        part: rng.integers(256, size=(size, side, side, 3), dtype=np.uint8)
        for part, side in task.preprocessing.image_sizes.items()
    }
    requests = [{part: values[row] for part, values in request.items()} for row in range(size)]
    torch.cuda.reset_peak_memory_stats()
    model = Inference(task).to("cuda")

    def answer() -> object:
        return model.run(lambda rows: task.replies(task.predict(task.collate(rows))), requests)

    times = _timed([answer] * (_WARM_UP + _ROUNDS))
    return _line(f"Score with `{name}`", size, size / statistics.median(times[_WARM_UP:]), "–")


def _line(case: str, at_once: int | None, speed: float, share: str) -> str:
    memory = torch.cuda.max_memory_allocated() / 1e9
    return f"| {case} | {at_once} | {speed:,.0f} | {share} | {memory:.1f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="add the compiled cases")
    compiled = ["mmmb", "convmae"] if parser.parse_args().compile else []
    if not torch.cuda.is_available():
        parser.error("this machine has no GPU that torch can use")
    # As a GPU's worker has on a cluster.
    use_threads(1)
    rate = _bf16_rate()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: {rate / 1e12:.0f} TFLOP/s\n")
    print("| Case | Rows at once | Samples/s | Share of the bf16 rate | Peak memory |")
    print("|---|---|---|---|---|")
    others = ("mmmb-plus", "nima", "captioner", "convmae", "aacp")
    cases: list[tuple[str, dict[str, Any], int]] = [
        ("mmmb", {"train.micro_batch_size": 8}, SHORT_COMMENTS),
        ("mmmb", {}, SHORT_COMMENTS),
        ("mmmb", {}, LONG_COMMENTS),
        *((name, {}, SHORT_COMMENTS) for name in others),
        *((name, {"train.compile": True}, SHORT_COMMENTS) for name in compiled),
    ]
    with tempfile.TemporaryDirectory() as hub:
        for name, size in ("quick", 1), ("quick", 32), ("mmmb", 1), ("mmmb", 32):
            print(score(name, Path(hub), size), flush=True)
        for name, values, words in cases:
            print(train(name, Path(hub), rate, values, words), flush=True)


if __name__ == "__main__":
    main()
