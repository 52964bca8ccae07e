"""Making the graphs that `kallos.compute.onnx_runtime` runs, and checking them against torch."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kallos.compute.onnx_runtime import Exportable, Graph, exportable_encoders, input_name
from kallos.data.rows import stack
from kallos.synthetic.photos import draw_photo
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Task

OPSET = 20
# As a share of an output's largest value. Rounding alone stays a hundred times lower.
_OUTPUT_TOLERANCE = 1e-3
SCORE_TOLERANCE = 0.01


class ExportFailed(Exception):
    """The model is sound, and runs in torch."""


def export_encoders(network: nn.Module) -> None:
    """Give each encoder a checked graph. The network is on the CPU, and has stopped learning."""
    for name, encoder in exportable_encoders(network.eval()).items():
        if encoder.graph is None:
            with as_failure_of(name or "the encoder"), torch.no_grad():
                encoder.graph = _checked(Graph(_trace(encoder), encoder), encoder)


def export_task(task: Task) -> dict[str, bytes]:
    """The graphs by encoder, once they give the task's own scores."""
    export_encoders(task)
    encoders = exportable_encoders(task)
    if encoders and isinstance(task, ScoringTask):
        with as_failure_of("the model"):
            exported = _scores(task)
            with _in_torch(list(encoders.values())):
                difference = np.abs(exported - _scores(task)).max()
            if not difference <= SCORE_TOLERANCE:
                raise ValueError(f"its score differs from torch's by {difference:.2g}")
    return {name: encoder.graph.onnx for name, encoder in encoders.items() if encoder.graph}


class _Computing(nn.Module):
    """The encoder's own layers under their own names, with `compute` as the forward pass."""

    def __init__(self, encoder: Exportable) -> None:
        super().__init__()
        for name, child in encoder.named_children():
            self.add_module(name, child)
        self.compute = encoder.compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(*inputs))


def _trace(encoder: Exportable) -> bytes:
    inputs, larger, file = encoder.example(1), encoder.example(2), io.BytesIO()
    names = list(map(input_name, range(len(inputs))))
    free_axes = {
        name: {int(axis): f"{name}_{axis}" for axis in np.flatnonzero(np.not_equal(one, other))}
        for name, one, other in zip(names, _shapes(inputs), _shapes(larger), strict=True)
    }
    # Tracing takes a fifth of the time of torch.export. It warns of each size that it fixes, and
    # the check at other sizes shows whether one matters.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Computing(encoder).eval(),
            inputs,
            file,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes=free_axes,
            opset_version=OPSET,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
        )
    return file.getvalue()


def _shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def _checked(graph: Graph, encoder: Exportable) -> Graph:
    inputs = encoder.example(2)
    for ours, theirs in zip(graph(*inputs), encoder.compute(*inputs), strict=True):
        tolerance = _OUTPUT_TOLERANCE * float(theirs.abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
    return graph


def _scores(task: ScoringTask) -> np.ndarray:
    photo, file = draw_photo(0, comments=True), io.BytesIO()
    photo.picture.save(file, "PNG")
    rows = task.collate(stack([task.preprocessing.row(file.getvalue(), photo.comments)]))
    with torch.no_grad():
        return task.predict(rows)["predicted_scores"]


@contextlib.contextmanager
def _in_torch(encoders: Sequence[Exportable]) -> Iterator[None]:
    graphs = [encoder.graph for encoder in encoders]
    for encoder in encoders:
        encoder.graph = None
    yield
    for encoder, graph in zip(encoders, graphs, strict=True):
        encoder.graph = graph


@contextlib.contextmanager
def as_failure_of(name: str) -> Iterator[None]:
    try:
        # The examples must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            yield
    except Exception as error:  # Any encoder on the hub may come here, and fail in its own way.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ExportFailed(f"{name} cannot be exported to ONNX: {cause}") from error
