"""The one way that a task runs outside the training loop.

It owns the device, the precision, the backend, the size of a batch, and one error for each row.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import torch

from kallos.compute import precision
from kallos.compute.devices import limited_threads, place
from kallos.compute.onnx_runtime import Exportable, Graph, exportable_encoders
from kallos.data.rows import Row, Rows, stack, unstack
from kallos.errors import ModelFailure, Refusal
from kallos.tasks.task import Task

T = TypeVar("T")
# Pictures of `_USUAL_SIDE` in a batch. On a CPU, a larger batch's activations are too big for the
# allocator to reuse, and run slower.
_BATCH_SIZES = {"cpu": 8, "cuda": 256}
_USUAL_SIDE = 224
_MOST_ROWS = 256
_FEWEST_ROWS_IN_BULK = 32
# Weights times pixels. MobileNetV4 small at 64 pixels has a quarter of it.
_MOST_WORK_OF_A_LIGHT_MODEL = 2e10


class Inference:
    def __init__(
        self, task: Task, graphs: Mapping[str, bytes] | None = None, allows_fp16: bool = False
    ) -> None:
        self.task = task.eval()
        # ONNX graphs by the encoder that each stands in for on a CPU.
        self.graphs = dict(graphs or {})
        self.allows_fp16 = allows_fp16
        # Lowered when a GPU runs out of memory.
        self._most_rows = _MOST_ROWS

    def to(self, device: str) -> Self:
        place(self.task, device)
        for name, encoder in exportable_encoders(self.task).items():
            if self.task.device.type != "cpu":
                encoder.graph = None
            elif name in self.graphs and encoder.graph is None:
                encoder.graph = Graph(self.graphs[name], encoder)
        for encoder in self._own_encoders():
            encoder.in_fp16 = self._wants_fp16
        return self

    def settle_precision(self, find_device: Callable[[], str]) -> precision.Precision:
        """For a cache's key, before the model is placed. After fp32, no device brings fp16."""
        self.allows_fp16 = self.allows_fp16 and find_device() in precision.FP16_DEVICES
        return "fp16" if self.allows_fp16 else "fp32"

    @property
    def has_overflowed(self) -> bool:
        return self._wants_fp16 and not all(encoder.in_fp16 for encoder in self._own_encoders())

    @property
    def batch_size(self) -> int:
        """Smaller pictures go in larger batches, unless comments come with them."""
        usual = _BATCH_SIZES.get(self.task.device.type, _BATCH_SIZES["cpu"])
        sizes, reads_comments = (
            self.task.preprocessing.image_sizes,
            self.task.preprocessing.cleaning,
        )
        side = max([*sizes.values(), _USUAL_SIDE if reads_comments or not sizes else 0])
        # A power of two, which the readers' smaller batches fill exactly.
        fitting = max(2 ** int(math.log2(usual * (_USUAL_SIDE / side) ** 2)), _BATCH_SIZES["cpu"])
        return min(fitting, self._most_rows)

    def run(
        self, compute: Callable[[Rows], Sequence[T]], rows: Sequence[Row | Exception]
    ) -> list[T | Exception]:
        """`compute`'s result for each row, or that row's own error. An error given is kept."""
        usable = [row for row in rows if not isinstance(row, Exception)]
        results: list[T | Exception] = []
        threads = self._threads_in_bulk() if len(usable) >= _FEWEST_ROWS_IN_BULK else None
        with limited_threads(threads) if threads else contextlib.nullcontext():
            while batch := usable[len(results) : len(results) + self.batch_size]:
                results += self._isolating_failures(compute, batch)
        rest = iter(results)
        return [row if isinstance(row, Exception) else next(rest) for row in rows]

    def evaluate_rows(self, rows: Sequence[Row | Exception]) -> list[Row | Exception]:
        """For rows with ratings: what `Task.metrics` needs of each."""
        task = self.task
        return self.run(
            lambda batch: unstack(check_finite(task.evaluate(task.collate(batch)))), rows
        )

    def precompute(
        self, name: str, rows: Sequence[Row | Exception]
    ) -> list[np.ndarray | Exception]:
        """The value of one of the task's precomputed columns, for each row's `pixels`."""
        columns = (*self.task.precomputed, *self.task.loop_columns)
        column = next(column for column in columns if column.name == name)
        return self.run(lambda batch: list(column(batch["pixels"])), rows)

    def export_frozen_encoders(self) -> None:
        """Give them graphs, if they run on a CPU and have none."""
        from kallos.compute.onnx_export import ExportFailed, export_encoders

        for column in self.task.precomputed if self.task.device.type == "cpu" else ():
            with contextlib.suppress(ExportFailed):
                export_encoders(column.network)

    def _threads_in_bulk(self) -> int | None:
        """Where decoding fills the cores, a head's small products would wait for each thread."""
        if self.task.device.type != "cpu":
            return 1
        return max(1, torch.get_num_threads() // 4) if self._is_light else None

    @cached_property
    def _is_light(self) -> bool:
        """Whether decoding a picture costs more than computing on it, and needs the cores more."""
        pixels = sum(side**2 for side in self.task.preprocessing.image_sizes.values())
        weights = sum(weight.numel() for weight in self.task.parameters())
        return 0 < weights * pixels < _MOST_WORK_OF_A_LIGHT_MODEL

    @property
    def _wants_fp16(self) -> bool:
        return self.allows_fp16 and self.task.device.type in precision.FP16_DEVICES

    def _own_encoders(self) -> list[Exportable]:
        """Not a carried captioner's: rounding could change a word, and with it the whole score."""
        carried = (part for part in self.task.children() if isinstance(part, Task))
        theirs = {encoder for part in carried for encoder in exportable_encoders(part).values()}
        return [own for own in exportable_encoders(self.task).values() if own not in theirs]

    def _isolating_failures(
        self, compute: Callable[[Rows], Sequence[T]], rows: list[Row]
    ) -> Sequence[T | Exception]:
        half = len(rows) // 2
        try:
            with torch.no_grad():
                return compute(stack(rows))
        except Refusal:
            # Rows were checked when they were decoded, so this one is about the model.
            raise
        except Exception as error:
            if not half:
                failure = ModelFailure(f"the model failed on it: {error}")
                failure.__cause__ = error
                return [failure]
            if isinstance(error, torch.OutOfMemoryError):
                self._most_rows = min(self._most_rows, half)
        halves = rows[:half], rows[half:]
        return [result for part in halves for result in self._isolating_failures(compute, part)]


def check_finite(results: Rows) -> Rows:
    if not np.isfinite(results.get("predicted_scores", 0)).all():
        raise ArithmeticError("its score is not finite")
    return results
