"""Encoders that ONNX Runtime runs in torch's place, on a CPU and where no gradient is needed.

A graph holds no weights. It takes the encoder's own, by name, when it first runs.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from kallos.errors import Refusal

_FATAL_ONLY = 4


class Exportable(nn.Module, ABC):
    # Set only once the weights will not change again.
    graph: "Graph | None" = None
    # Set by `Inference`, for a model that has passed its check.
    in_fp16 = False

    @abstractmethod
    def compute(self, *inputs: Tensor) -> Sequence[Tensor]:
        """What a graph does, in torch. Inputs and outputs have a row for each sample."""

    @abstractmethod
    def example(self, rows: int) -> tuple[Tensor, ...]:
        """Random inputs. Each size that may vary between calls must vary with `rows`."""

    def run(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.graph and inputs[0].is_cpu and not (torch.is_grad_enabled() or self.in_fp16):
            return self.graph(*inputs)
        return self.in_its_precision(lambda: self.compute(*inputs))

    def in_its_precision(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The outputs are fp32 either way. An encoder that overflows stays in fp32 from then on."""
        if self.in_fp16 and not torch.is_grad_enabled():
            with torch.autocast(next(self.parameters()).device.type, torch.float16):
                outputs = [output.float() for output in compute()]
            if torch.stack([output.sum() for output in outputs]).isfinite().all():
                return outputs
            self.in_fp16 = False
        return compute()


def exportable_encoders(network: nn.Module) -> dict[str, Exportable]:
    return {
        name: encoder
        for name, encoder in network.named_modules()
        if isinstance(encoder, Exportable)
    }


def input_name(index: int) -> str:
    return f"input_{index}"


class Graph:
    def __init__(self, onnx: bytes, encoder: Exportable) -> None:
        self.onnx = onnx
        self.weights = encoder.state_dict()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        wanted = {given.name for given in self._session.get_inputs()}
        named = {input_name(index): value.numpy() for index, value in enumerate(inputs)}
        outputs = self._session.run(None, {name: named[name] for name in wanted})
        return list(map(torch.from_numpy, outputs))

    @cached_property
    def _session(self) -> Any:
        """It runs on as many threads as torch has at the first call, and copies the weights."""
        runtime = _private_runtime()
        try:
            model, names = _with_constant_weights(self.onnx, self.weights)
            arrays = [self.weights[name].contiguous().numpy() for name in names]
            values = list(map(runtime.OrtValue.ortvalue_from_numpy, arrays))
            (options := _options(runtime)).add_external_initializers(names, values)
            return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise Refusal(
                "A graph in the bundle cannot be loaded. Without its `graphs` folder, the bundle "
                f"gives the same scores more slowly. The cause: {error}"
            ) from error


def open_session(onnx: bytes) -> Any:
    """For a graph that holds its own weights."""
    runtime = _private_runtime()
    return runtime.InferenceSession(onnx, _options(runtime), ["CPUExecutionProvider"])


def _with_constant_weights(graph: bytes, weights: dict[str, Tensor]) -> tuple[bytes, list[str]]:
    """The file has the weights as inputs, and the runtime folds and packs only constants."""
    import onnx

    model = onnx.load_from_string(graph)
    used = {name for node in model.graph.node for name in node.input}
    given = [value for value in model.graph.input if value.name in weights]
    names = [value.name for value in given if value.name in used]
    for value in given:
        model.graph.input.remove(value)
    for name in names:
        model.graph.initializer.add(
            name=name,
            dims=weights[name].shape,
            data_type=onnx.helper.np_dtype_to_tensor_dtype(weights[name].numpy().dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        ).external_data.add(key="location", value="in-memory")
    return model.SerializeToString(), names


def _options(runtime: Any) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _FATAL_ONLY
    # It would keep a plan for every length of text that it ever meets.
    options.enable_mem_pattern = False
    # Its idle threads would take the cores from whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name files to read weights from, and a bundle must not reach the user's.
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, os.devnull)
    return options


def _private_runtime() -> Any:
    # By default ONNX Runtime reports to its maker, from the moment that it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
