"""What a linear head reads of an encoder: blocks of statistics, from one pass over a view."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kallos.data.views import View
from kallos.encoders.image import Encoding, ImageEncoder
from kallos.tasks.precomputed import Precomputed

# The root has no gradient at zero.
_EPSILON = 1e-6
# The picture's contrast is measured between its pixels, and between squares of these many.
_CONTRAST_SCALES = (1, 4, 16)


class PooledFeatures(Precomputed):
    """The pooled output, every stage's mean, each kept layer's mean and spread, and the contrast.

    It holds more than a head reads, so that choosing other stages never runs the encoder again.
    """

    network: ImageEncoder

    def __init__(self, name: str, encoder: ImageEncoder, view: View, layers: int) -> None:
        layer_widths = encoder.keep_layers(layers)
        super().__init__(name, encoder, view, (encoder.description, encoder.kept_layers))
        widths = [encoder.pooled_width, *encoder.stage_widths, *layer_widths, *layer_widths]
        self.width = sum(widths) + (len(_CONTRAST_SCALES) if layers else 0)
        # Each block is the positions of its features in the column.
        self.pooled, *blocks, self.contrast = np.split(np.arange(self.width), np.cumsum(widths))
        stages, layers = len(encoder.stage_widths), len(layer_widths)
        self.stages, self.means = blocks[:stages], blocks[stages : stages + layers]
        self.spreads = blocks[stages + layers :]

    def compute(self, pixels: Tensor) -> np.ndarray:
        return self.summarise(self.network(pixels), pixels).cpu().numpy()

    def summarise(self, encoding: Encoding, pixels: Tensor | None = None) -> Tensor:
        """The column [B, width], in fp32 whatever the encoder ran in. Without pixels, it stops
        short of the contrast."""
        stages = [stage.float().mean(dim=(2, 3)) for stage in encoding.stages]
        blocks = [functional.normalize(block) for block in (encoding.pooled.float(), *stages)]
        if encoding.layers:
            # A layer's length says much about quality, so these are not scaled to unit length.
            means, spreads = zip(*map(_mean_and_spread, encoding.layers), strict=True)
            blocks += [*means, *spreads, *([] if pixels is None else [_log_contrast(pixels)])]
        return torch.cat(blocks, dim=1)


def _mean_and_spread(layer: Tensor) -> tuple[Tensor, Tensor]:
    mean = layer.float().mean(dim=(2, 3), keepdim=True)
    return mean.flatten(1), ((layer - mean).square().mean(dim=(2, 3)) + _EPSILON).sqrt()


def _log_contrast(pixels: Tensor) -> Tensor:
    """Unlike any picture, noise loses nearly all its contrast when it is reduced."""
    green = pixels[:, None, :, :, 1].float()
    reduced = (functional.avg_pool2d(green, scale) for scale in _CONTRAST_SCALES)
    return torch.cat([_mean_and_spread(levels)[1] for levels in reduced], dim=1).log1p()
