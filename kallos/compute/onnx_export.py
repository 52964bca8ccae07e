"""Making the graphs that `kallos.compute.onnx_runtime` runs, and checking them against torch."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kallos.compute.onnx_runtime import Exportable, Graph, exportable_parts, input_name
from kallos.synthetic.photos import draw_photo
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task

_OPSET = 20
# Of an output's largest value. Rounding alone stays a hundred times lower.
_OUTPUT_TOLERANCE = 1e-3
_SCORE_TOLERANCE = 0.01


class ExportFailed(Exception):
    """The model is sound, and runs in torch."""


def export_parts(network: nn.Module) -> None:
    """Give each encoder a checked graph. The network is on the CPU, and has stopped learning."""
    for name, part in exportable_parts(network.eval()).items():
        if part.graph is None:
            with _as_failure_of(name or "the encoder"), torch.no_grad():
                part.graph = _checked(Graph(_trace(part), part), part)


def export_task(task: Task) -> dict[str, bytes]:
    """The graphs by part, once they give the task's own scores."""
    export_parts(task)
    parts = exportable_parts(task)
    if parts and isinstance(task, ScoringTask):
        with _as_failure_of("the model"):
            exported = _scores(task)
            with _in_torch(list(parts.values())):
                difference = np.abs(exported - _scores(task)).max()
            if not difference <= _SCORE_TOLERANCE:
                raise ValueError(f"its score differs from torch's by {difference:.2g}")
    return {name: part.graph.onnx for name, part in parts.items() if part.graph}


class _Computing(nn.Module):
    """The part's own layers under their own names, with `compute` as the forward pass."""

    def __init__(self, part: Exportable) -> None:
        super().__init__()
        for name, child in part.named_children():
            self.add_module(name, child)
        self.compute = part.compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(*inputs))


def _trace(part: Exportable) -> bytes:
    inputs, larger, file = part.example(1), part.example(2), io.BytesIO()
    names = list(map(input_name, range(len(inputs))))
    free_axes = {
        name: {int(axis): f"{name}_{axis}" for axis in np.flatnonzero(np.not_equal(one, other))}
        for name, one, other in zip(names, _shapes(inputs), _shapes(larger), strict=True)
    }
    # Tracing takes a fifth of the time of torch.export. It warns of each size that it fixes, and
    # the check at other sizes shows whether one matters.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Computing(part).eval(),
            inputs,
            file,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes=free_axes,
            opset_version=_OPSET,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
        )
    return file.getvalue()


def _shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def _checked(graph: Graph, part: Exportable) -> Graph:
    inputs = part.example(2)
    for ours, theirs in zip(graph(*inputs), part.compute(*inputs), strict=True):
        tolerance = _OUTPUT_TOLERANCE * float(theirs.abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
    return graph


def _scores(task: ScoringTask) -> np.ndarray:
    photo, file = draw_photo(0, comments=True), io.BytesIO()
    photo.picture.save(file, "PNG")
    rows = task.complete([task.preprocessing.row(file.getvalue(), photo.comments)])
    with torch.no_grad():
        return task.predict(rows)["predicted_scores"]


@contextlib.contextmanager
def _in_torch(parts: Sequence[Exportable]) -> Iterator[None]:
    graphs = [part.graph for part in parts]
    for part in parts:
        part.graph = None
    yield
    for part, graph in zip(parts, graphs, strict=True):
        part.graph = graph


@contextlib.contextmanager
def _as_failure_of(name: str) -> Iterator[None]:
    try:
        # The examples must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            yield
    except Exception as error:  # Any encoder on the hub may come here, and fail in its own way.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ExportFailed(f"{name} cannot be exported to ONNX: {cause}") from error
