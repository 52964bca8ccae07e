import copy

import pytest
import torch
from torch import nn

from kallos.kernels import pack_weights, use_fast_linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(1, 300), (3, 7, 300)])
def test_outputs_and_gradients_are_those_of_a_plain_layer(shape, bias, monkeypatch):
    monkeypatch.setattr("kallos.kernels._HAS_AVX512", True)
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


def test_packed_weights_change_no_output_at_any_batch_size_and_no_gradient():
    torch.manual_seed(0)
    plain = nn.Sequential(
        nn.Conv2d(3, 32, 7, stride=2, padding=3, bias=False),
        nn.Conv2d(32, 32, 3, padding="same", groups=32),
        nn.Conv2d(32, 64, 3, dilation=2),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 100),
    )
    use_fast_linear(packed := copy.deepcopy(plain))
    pack_weights(packed)
    for rows in (1, 5):
        pixels = torch.randn(rows, 16, 16, 3).permute(0, 3, 1, 2).requires_grad_()
        with torch.no_grad():
            torch.testing.assert_close(packed(pixels), plain(pixels))
        slopes = (torch.autograd.grad(network(pixels).sum(), pixels) for network in (packed, plain))
        torch.testing.assert_close(*slopes)
