"""MMMB's training step on a GPU, as a share of the card's measured bf16 rate.

    python -m benchmarks.gpu [--micro-batch 48] [--compile]

It needs no Ray, no MLflow and no network: the weights are random, and the rows synthetic.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from benchmarks.timing import seconds
from kallos.models.mmmb import Mmmb, MmmbSettings
from kallos.optimisation import make_optimiser, optimise, ready_for_training
from kallos.origin import Origin
from kallos.rows import Rows, column
from kallos.settings import TrainSettings
from kallos.targets import Target

# Forward passes, at two operations a multiply-add. A training step costs three times as much.
_RESNET50_FLOP = 8.2e9
_BERT_LAYERS, _BERT_WIDTH = 12, 768


class _SyntheticRows:
    target = Target.votes(1, 10, 10)

    def __init__(self, count: int) -> None:
        chance = np.random.default_rng(0)
        # A long tail and a mean near 97 tokens, as AVA's comments have.
        self.lengths = chance.lognormal(4.15, 1, count).clip(2, 501).astype(int)
        self.rows: Rows = {
            **self.target.columns(chance.dirichlet(np.ones(10), count)),
            "seed": np.arange(count),
            "pixels": chance.integers(256, size=(count, 224, 224, 3), dtype=np.uint8),
            "comments": column(["light " * length for length in self.lengths]),
        }

    def ratings(self) -> Rows:
        return self.rows

    def comments(self) -> Iterator[list[str]]:
        return ([comment] for comment in self.rows["comments"])

    def bundle_of(self, reference: str) -> Path:
        raise LookupError(reference)

    def flop_a_step(self) -> float:
        tokens = self.lengths + 11.0
        bert = 2 * _BERT_LAYERS * tokens * (12 * _BERT_WIDTH**2 + 2 * tokens * _BERT_WIDTH)
        return float(3 * (_RESNET50_FLOP + bert).sum())


def _median_seconds(work: Callable[[], object], device: torch.device, rounds: int) -> float:
    def finished() -> None:
        work()
        torch.get_device_module(device).synchronize()

    return statistics.median([seconds(finished) for _ in range(2 * rounds)][rounds:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--batch", type=int, default=192)
    parser.add_argument("--micro-batch", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()

    data = _SyntheticRows(given.batch)
    with tempfile.TemporaryDirectory() as bert:
        BertModel(BertConfig()).save_pretrained(bert)
        words = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "light")
        BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(bert)
        model = MmmbSettings(pretrained=False, text_encoder=bert)
        task = Mmmb(model, Origin(is_new=True, training_set=data)).train()
    settings = TrainSettings(
        micro_batch_size=given.micro_batch, precision="bf16", compile=given.compile
    )
    ready_for_training(task, settings, given.device)
    optimiser = make_optimiser(task, settings)

    side = 8192 if given.device.type == "cuda" else 1024
    square = torch.randn(side, side, device=given.device, dtype=torch.bfloat16)
    peak = 2 * side**3 / _median_seconds(lambda: square @ square, given.device, 20)
    step = _median_seconds(
        lambda: optimise(task, task, optimiser, data.rows, settings, 1e-6),
        given.device,
        given.rounds,
    )
    name = torch.cuda.get_device_name(given.device) if given.device.type == "cuda" else "CPU"
    print(
        f"{name}: {given.batch / step:.1f} samples/s, which is "
        f"{data.flop_a_step() / step / peak:.1%} of its bf16 rate of {peak / 1e12:.1f} TFLOP/s"
    )


if __name__ == "__main__":
    main()
