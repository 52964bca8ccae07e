"""The one way that a task runs outside the training loop.

It owns the device, the backend, the size of a batch, and one error for each row that fails.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Self, TypeVar

import numpy as np
import torch

from kallos.compute.devices import place
from kallos.compute.onnx_runtime import Graph, exportable_encoders
from kallos.data.rows import Row, Rows, stack, unstack
from kallos.errors import ModelFailure, Refusal
from kallos.tasks.task import Task

T = TypeVar("T")
# On a CPU, a larger batch's activations are too big for the allocator to reuse, and run slower.
_BATCH_SIZES = {"cpu": 8, "cuda": 32}


class Inference:
    def __init__(self, task: Task, graphs: Mapping[str, bytes] | None = None) -> None:
        self.task = task.eval()
        # ONNX graphs by the encoder that each stands in for on a CPU.
        self.graphs = dict(graphs or {})

    def to(self, device: str) -> Self:
        place(self.task, device)
        for name, encoder in exportable_encoders(self.task).items():
            if self.task.device.type != "cpu":
                encoder.graph = None
            elif name in self.graphs and encoder.graph is None:
                encoder.graph = Graph(self.graphs[name], encoder)
        return self

    def run(
        self, compute: Callable[[Rows], Sequence[T]], rows: Sequence[Row | Exception]
    ) -> list[T | Exception]:
        """`compute`'s result for each row, or that row's own error. An error given is kept."""
        usable = [row for row in rows if not isinstance(row, Exception)]
        size = _BATCH_SIZES.get(self.task.device.type, _BATCH_SIZES["cpu"])
        results = (
            result
            for start in range(0, len(usable), size)
            for result in _isolating_failures(compute, usable[start : start + size])
        )
        return [row if isinstance(row, Exception) else next(results) for row in rows]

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
        (column,) = (column for column in self.task.precomputed if column.name == name)
        return self.run(lambda batch: list(column(batch["pixels"])), rows)

    def export_frozen_encoders(self) -> None:
        """Give them graphs, if they run on a CPU and have none."""
        from kallos.compute.onnx_export import ExportFailed, export_encoders

        for column in self.task.precomputed if self.task.device.type == "cpu" else ():
            with contextlib.suppress(ExportFailed):
                export_encoders(column.network)


def check_finite(results: Rows) -> Rows:
    if not np.isfinite(results.get("predicted_scores", 0)).all():
        raise ArithmeticError("its score is not finite")
    return results


def _isolating_failures(
    compute: Callable[[Rows], Sequence[T]], rows: list[Row]
) -> Sequence[T | Exception]:
    try:
        with torch.no_grad():
            return compute(stack(rows))
    except Refusal:
        # Rows were checked when they were decoded, so this one is about the model.
        raise
    except Exception as error:
        if len(rows) == 1:
            failure = ModelFailure(f"the model failed on it: {error}")
            failure.__cause__ = error
            return [failure]
    return [result for row in rows for result in _isolating_failures(compute, [row])]
