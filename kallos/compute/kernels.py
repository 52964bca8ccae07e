"""Linear layers through oneDNN on CPUs with AVX-512.

Torch sends convolutions to oneDNN and matrix products to MKL, which does not use AVX-512 on AMD
processors and runs at half the speed there. Without AVX-512, MKL is the faster. The arithmetic is
fp32 either way.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

# Below this many weights, the call costs more than it saves.
_FEWEST_WEIGHTS = 2**16
_AVAILABLE = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def use_fast_linear(network: nn.Module) -> None:
    """Switch the network's large linear layers in place. The weights and their names stay."""
    for layer in network.modules():
        if _AVAILABLE and type(layer) is nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
            layer.__class__ = _FastLinear


def _is_cpu_fp32(input: Tensor) -> bool:
    return input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        # ONNX has no name for oneDNN's product.
        if not (_HAS_AVX512 and _is_cpu_fp32(input)) or torch.jit.is_tracing():
            return super().forward(input)
        flat = _Product.apply(input.reshape(-1, self.in_features), self.weight, self.bias)
        return flat.view(*input.shape[:-1], self.out_features)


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
