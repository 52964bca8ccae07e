"""ConvMAE's decoder, and patches of P = 16 · 16 · 3 values."""

import torch
from torch import Tensor, nn

from kallos.encoders.convmae import PATCH, position_codes, transformer


class Decoder(nn.Module):
    def __init__(self, encoder_width: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(encoder_width, width)
        self.hidden_token = nn.Parameter(0.02 * torch.randn(width))
        self.transformer = transformer(width, depth, heads)
        self.norm = nn.LayerNorm(width)
        self.to_patch = nn.Linear(width, 3 * PATCH**2)
        self.to_levels = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 4))

    def forward(self, tokens: Tensor, visible: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """Every patch [B, L, P]: normalised, and as its difference from the visible mean colour.

        Turning a normalised patch into pixels takes its mean and spread, and reading those from
        the hidden patch would be cheating. `to_levels` guesses them, and passes no gradient back.
        """
        tokens = self.narrow(tokens).float()
        every = self.hidden_token.expand(len(tokens), side * side, -1)
        every = every.scatter(1, visible[:, :, None].expand_as(tokens), tokens)
        every = self.norm(self.transformer(every + position_codes(side, every)))
        normalised = self.to_patch(every).float()
        colour, spread = (0.2 * self.to_levels(every.detach()).float()).split((3, 1), dim=2)
        return normalised, colour.tile(PATCH**2) + spread * normalised.detach()


def to_patches(pixels: Tensor) -> Tensor:
    """[B, S, S, 3] to [B, L, P]."""
    cut = pixels.unflatten(2, (-1, PATCH)).unflatten(1, (-1, PATCH))
    return cut.transpose(2, 3).flatten(3).flatten(1, 2)


def to_pixels(patches: Tensor, side: int) -> Tensor:
    cut = patches.reshape(-1, side, side, PATCH, PATCH, 3)
    return cut.transpose(2, 3).reshape(-1, side * PATCH, side * PATCH, 3)
