"""A head that was solved in closed form, and goes on learning by gradients."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kallos.models.quick.kernel import Kernel


class CorrectedHead(nn.Linear):
    """The solved weights differ in size as the features do, so no one learning rate would suit
    them. They stay, and a correction learns from zero on standardised features."""

    centre: Tensor
    scale: Tensor

    def __init__(self, features: int, outputs: int) -> None:
        super().__init__(features, outputs)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.correction = nn.Parameter(torch.zeros(outputs, features))

    def standardise_as(self, kernel: Kernel) -> None:
        self.centre.copy_(torch.tensor(kernel.centre))
        self.scale.copy_(torch.tensor(kernel.scale) * len(kernel.blocks.widths) ** -0.5)

    def forward(self, input: Tensor) -> Tensor:
        solved = functional.linear(input, self.weight.detach(), self.bias.detach())
        return solved + functional.linear((input - self.centre) * self.scale, self.correction)
