"""The three networks that AACP puts on its frozen encoder.

B images, a token grid [B, E, G, G], maps [B, C, H, W], and per image a matrix [L, C + E].
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from kallos.compute import onnx_svd
from kallos.models.aacp.subspace import iterated_eigenvectors, top_eigenvectors

_EPSILON = 1e-5
_VARIANCE_FLOOR = 1e-3


class SpatialPerception(nn.Module):
    """Equation 2: a CNN whose maps are normalised, then scaled and shifted by the tokens."""

    def __init__(self, widths: Sequence[int], token_width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False, padding_mode="replicate")
            for before, after in zip((3, *widths), widths, strict=False)
        )
        self.modulations = nn.ModuleList(nn.Conv2d(token_width, 2 * width, 1) for width in widths)
        for parameter in self.modulations.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, grid: Tensor) -> Tensor:
        maps = images
        for convolution, modulation in zip(self.convolutions, self.modulations, strict=True):
            maps = convolution(maps).float()
            # Centred first: the fused norms lose a blank page's zero variance to rounding.
            maps = maps - maps.mean(dim=(2, 3), keepdim=True)
            maps = maps * (maps.square().mean(dim=(2, 3), keepdim=True) + _VARIANCE_FLOOR).rsqrt()
            scale, shift = resized(modulation(grid), maps).chunk(2, dim=1)
            maps = ((1 + scale) * maps + shift).relu()
        return maps


class ChannelPerception(nn.Module):
    """Equation 3: each value of the flattened tokens is gated by itself and its two neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Conv1d(1, 1, kernel_size=3, padding=1)

    def forward(self, grid: Tensor) -> Tensor:
        tokens = grid.permute(0, 2, 3, 1)
        flat = tokens.flatten(1)
        # The convolution written out: torch's kernels are very slow on a single channel.
        padded, (before, own, after) = functional.pad(flat, (1, 1)), self.gate.weight.flatten()
        gates = before * padded[:, :-2] + own * flat + after * padded[:, 2:] + self.gate.bias
        return (gates.sigmoid() * flat).view(-1, *tokens.shape[1:]).permute(0, 3, 1, 2)


class DisentangledEvaluation(nn.Module):
    """Each image's own top singular components, read by one head an attribute."""

    def __init__(self, width: int, components: int, hidden: int, heads: Sequence[int]) -> None:
        super().__init__()
        self.components = components
        self.heads = nn.ModuleList(
            fully_connected(width + components, hidden, outputs) for outputs in heads
        )

    def forward(self, matrices: Tensor) -> Tensor:
        # A whole eigendecomposition would be most of a training step on a GPU.
        top = top_components(matrices, self.components, iterated=self.training)
        summary = torch.cat(top, dim=1)
        return torch.cat([head(summary) for head in self.heads], dim=1)


def top_components(
    matrices: Tensor, components: int, iterated: bool = False
) -> tuple[Tensor, Tensor]:
    """The rank-k reconstruction's mean row [B, C], and the singular values [B, k] over √size."""
    with torch.autocast("cuda" if matrices.is_cuda else "cpu", enabled=False):
        matrices = matrices.float()
        # Singular vectors have no fixed sign, and no finite gradient where values repeat. Both
        # results are the same for either sign, and the vectors are held as constants.
        with torch.no_grad():
            # The Gram matrix squares the values' range, so matching an fp32 SVD takes fp64.
            left = _left_singular_vectors(matrices.double(), components, iterated).float()
        projected = left.transpose(1, 2) @ matrices
        pooled = (left.mean(dim=1, keepdim=True) @ projected)[:, 0]
        values = (projected.square().mean(dim=2) / matrices.shape[1] + _EPSILON).sqrt()
        return pooled, functional.pad(values, (0, components - values.shape[1]))


def _left_singular_vectors(matrices: Tensor, most: int, iterated: bool) -> Tensor:
    if torch.jit.is_tracing():
        return onnx_svd.left_singular_vectors(matrices, most)
    matrices = matrices.nan_to_num(0, 0, 0)
    return (iterated_eigenvectors if iterated else top_eigenvectors)(matrices @ matrices.mT, most)


def fully_connected(width: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def resized(maps: Tensor, like: Tensor) -> Tensor:
    if maps.shape[2:] == like.shape[2:]:
        return maps
    return functional.interpolate(maps, size=like.shape[2:], mode="bilinear")
