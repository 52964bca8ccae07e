import copy

import pytest
import torch
from torch import nn

from kallos.compute.kernels import use_fast_linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 300), (3, 7, 300)])
def test_outputs_and_gradients_are_those_of_a_plain_layer(shape, bias, monkeypatch):
    monkeypatch.setattr("kallos.compute.kernels._HAS_AVX512", True)
    torch.manual_seed(0)
    plain = nn.Linear(300, 400, bias=bias)
    use_fast_linear(fast := copy.deepcopy(plain))
    # Transposed twice over a copy, so that the input is not contiguous.
    inputs = torch.randn(shape).mT.contiguous().mT.requires_grad_()

    def everything(layer):
        outputs = layer(inputs)
        return outputs, *torch.autograd.grad(outputs.sin().sum(), [inputs, *layer.parameters()])

    torch.testing.assert_close(everything(fast), everything(plain))
    assert list(fast.state_dict()) == list(plain.state_dict())
