"""Linear layers and convolutions through oneDNN on x86 CPUs.

Torch sends convolutions to oneDNN and matrix products to MKL, which does not use AVX-512 on AMD
processors and runs at half the speed there. Without AVX-512, MKL is the faster, except against
packed weights on a few rows. The arithmetic is fp32 either way.
"""

import platform
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

# Below this many weights, the call costs more than it saves.
_FEWEST_WEIGHTS = 2**16
_USUAL_TOKENS = 128
_AVAILABLE = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def use_fast_linear(network: nn.Module) -> None:
    """In place. The weights and their names stay as they are."""
    for layer in network.modules():
        if _AVAILABLE and type(layer) is nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
            layer.__class__ = _FastLinear


def pack_weights(network: nn.Module) -> None:
    """For a network whose weights will not change again, at the cost of a second copy of them.

    oneDNN lays a layer's weights out afresh on every call, which shows when a call is one image.
    """
    for layer in network.modules():
        if type(layer) is _FastLinear:
            layer.__class__ = _PackedLinear
        elif _AVAILABLE and type(layer) is nn.Conv2d and _is_plain(layer):
            layer.__class__ = _PackedConvolution


def _is_plain(layer: nn.Conv2d) -> bool:
    return layer.groups == 1 and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple)


def _is_cpu_fp32(input: Tensor) -> bool:
    return input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not (_HAS_AVX512 and _is_cpu_fp32(input)):
            return super().forward(input)
        flat = _Product.apply(input.reshape(-1, self.in_features), self.weight, self.bias)
        return flat.view(*input.shape[:-1], self.out_features)


class _PackedLinear(_FastLinear):
    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), _USUAL_TOKENS)

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not _is_cpu_fp32(input):
            return super().forward(input)
        return _times_transposed(input, self.packed, self.bias)


class _PackedConvolution(nn.Conv2d):
    """Packed for its first call's shape and threads. On any other, that layout is the slower."""

    packed: Tensor
    packed_for: tuple[torch.Size, int] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not _is_cpu_fp32(input):
            return super().forward(input)
        geometry = (self.padding, self.stride, self.dilation, self.groups)
        call = (input.shape, torch.get_num_threads())
        if self.packed_for is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight.detach(), *geometry, input.shape
            )
            self.packed_for = call
        if call != self.packed_for:
            return super().forward(input)
        return torch.ops.mkldnn._convolution_pointwise(
            input, self.packed, self.bias, *geometry, "none", [], ""
        )


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), gradient = context.saved_tensors, gradients[0].contiguous()
        for_inputs, for_weight, for_bias = context.needs_input_grad
        return (
            _times_transposed(gradient, weight.T) if for_inputs else None,
            _times_transposed(gradient.T, inputs.contiguous().T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )
