"""ConvMAE's encoder (Gao et al. 2022): two convolution stages, then a transformer.

B images of side S, a last grid of G = S / 16 by G, L = G² patches, V of them visible.
Maps are channels-last, [B, H, W, C].
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

PATCH = 16
NORMALISATION = {"mean": [0.5] * 3, "std": [0.25] * 3}
_STRIDES = (4, 2, 2)
_KERNEL = 5
_MLP_RATIO = 4


def transformer(width: int, depth: int, heads: int) -> nn.Sequential:
    return nn.Sequential(*(_AttentionBlock(width, heads) for _ in range(depth)))


def position_codes(side: int, like: Tensor) -> Tensor:
    """Fixed sines and cosines of each patch's line and column [L, C], for a grid of any size."""
    quarter = like.shape[-1] // 4
    rates = 10_000 ** -(torch.arange(quarter, device=like.device) / quarter)
    numbers = torch.arange(side * side, device=like.device)
    places = torch.stack([numbers // side, numbers % side], dim=1)
    angles = (places[:, :, None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def _convolve(convolution: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    return convolution(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _mlp(width: int) -> nn.Module:
    wide = _MLP_RATIO * width
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width)
    )


class _AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        self.mlp = _mlp(width)

    def forward(self, tokens: Tensor) -> Tensor:
        split = self.before(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(split[0], split[1], split[2])
        tokens = tokens + self.after(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class _Downsample(nn.Module):
    """Patches that do not overlap, so that no position mixes hidden pixels with visible ones."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, width, stride, stride)
        self.finish = nn.Sequential(nn.LayerNorm(width), nn.GELU())

    def forward(self, maps: Tensor) -> Tensor:
        return self.finish(_convolve(self.convolution, maps))


class _MaskedConvolutionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.depthwise = nn.Conv2d(width, width, _KERNEL, padding=_KERNEL // 2, groups=width)
        self.after = nn.Linear(width, width)
        self.mlp = _mlp(width)

    def forward(self, maps: Tensor, shown: Tensor) -> Tensor:
        # The only step that mixes positions, so the only one that needs the mask.
        maps = maps + self.after(_convolve(self.depthwise, self.before(maps) * shown))
        return maps + self.mlp(maps)


class ConvMaeEncoder(nn.Module):
    def __init__(self, widths: Sequence[int], depths: Sequence[int], heads: int) -> None:
        super().__init__()
        self.downsamples = nn.ModuleList(map(_Downsample, (3, *widths[:2]), widths, _STRIDES))
        self.convolution_stages = nn.ModuleList(
            nn.ModuleList(_MaskedConvolutionBlock(width) for _ in range(depth))
            for width, depth in zip(widths[:2], depths[:2], strict=True)
        )
        self.to_tokens = nn.Linear(widths[2], widths[2])
        self.transformer = transformer(widths[2], depths[2], heads)
        self.shortcuts = nn.ModuleList(
            nn.Conv2d(width, widths[2], stride, stride)
            for width, stride in zip(widths[:2], (4, 2), strict=True)
        )
        self.norm = nn.LayerNorm(widths[2])

    def forward(self, images: Tensor, visible: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        """Images [B, 3, S, S] and their visible patches' numbers [B, V], by default all.

        Returns those patches' tokens [B, V, C], and the two convolution stages' maps.
        """
        rows, side = images.shape[0], images.shape[-1] // PATCH
        if visible is None:
            visible = torch.arange(side * side, device=images.device).expand(rows, -1)
        mask = images.new_zeros(rows, side * side).scatter(1, visible, 1).view(rows, 1, side, side)

        maps, stages = images.permute(0, 2, 3, 1), []
        for downsample, blocks in zip(self.downsamples, self.convolution_stages, strict=False):
            maps = downsample(maps)
            shown = nn.functional.interpolate(mask, size=maps.shape[1:3]).permute(0, 2, 3, 1)
            for block in blocks.children():
                maps = block(maps, shown)
            stages.append(maps)

        def only_visible(tokens: Tensor) -> Tensor:
            return tokens.gather(1, visible[:, :, None].expand(-1, -1, tokens.shape[2]))

        tokens = self.to_tokens(self.downsamples[2](maps)).flatten(1, 2)
        tokens = self.transformer(only_visible(tokens + position_codes(side, tokens)))
        for shortcut, stage in zip(self.shortcuts, stages, strict=True):
            tokens = tokens + only_visible(_convolve(shortcut, stage).flatten(1, 2))
        return self.norm(tokens), stages
