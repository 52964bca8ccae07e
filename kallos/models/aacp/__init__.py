"""AACP (Jiang et al. 2024), equation 1: attributes from a frozen encoder's tokens and the image."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows
from kallos.data.views import View
from kallos.encoders.image import ImageEncoder, Normalise, image_encoder
from kallos.errors import Refusal
from kallos.models.aacp import parts
from kallos.settings import ImageModelSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.scorer import ScoringTask
from kallos.tasks.task import Batches, SpoiledCopies

# A CNN is cut where its grid is a ConvMAE's.
_STRIDE = 16


class AacpSettings(ImageModelSettings):
    encoder: str = "google/siglip2-base-patch16-224"
    # Whiten a pre-trained ConvMAE's tokens. Any others are standardised by channel.
    whiten_convmae: bool = False
    spatial: bool = True
    spatial_widths: tuple[PositiveInt, ...] = Field((32, 64, 128, 256), min_length=1)
    channel: bool = True
    disentangled: bool = True
    components: int = Field(8, ge=1)
    head_width: int = Field(128, ge=1)


class FrozenTokens(Precomputed):
    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__("tokens", encoder, View(encoder.size), encoder.description)

    def compute(self, pixels: Tensor) -> np.ndarray:
        return self.network(pixels).grid.contiguous().cpu().numpy()


class Aacp(ScoringTask):
    settings_type = AacpSettings
    token_mean: Tensor
    token_spread: Tensor
    token_whitening: Tensor | None

    def __init__(self, settings: AacpSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.encoder = image_encoder(
            context,
            settings.encoder,
            settings.image_size,
            settings.pretrained,
            _STRIDE,
            pooled=False,
        )
        size = self.encoder.size
        if settings.spatial and size < 2 ** (len(settings.spatial_widths) + 1):
            raise Refusal(f"model.spatial_widths halves {size} pixels too many times.")
        self.precomputed = [tokens := FrozenTokens(self.encoder)]
        self.preprocessing = Preprocessing(image_sizes={"pixels": size, tokens.input_name: size})
        self.normalise = Normalise(mean=[0.5] * 3, std=[0.25] * 3)
        width = self.encoder.width
        self.register_buffer("token_mean", torch.zeros(width, 1, 1))
        self.register_buffer("token_spread", torch.ones(width, 1, 1))
        is_trained_convmae = settings.pretrained and "convmae" in self.encoder.description
        whitens = settings.whiten_convmae and is_trained_convmae
        self.register_buffer("token_whitening", torch.eye(width) if whitens else None)

        self.channel = parts.ChannelPerception() if settings.channel else nn.Identity()
        if settings.spatial:
            self.spatial = parts.SpatialPerception(settings.spatial_widths, width)
            width += settings.spatial_widths[-1]
        outputs = self.target.width
        heads = [outputs] if self.target.kind == "votes" else [1] * outputs
        self.evaluation = (
            parts.DisentangledEvaluation(width, settings.components, settings.head_width, heads)
            if settings.disentangled
            else parts.fully_connected(width, settings.head_width, outputs)
        )

    def fit(self, labels: Rows, batches: Batches, spoiled: SpoiledCopies | None = None) -> None:
        """Scale the tokens, so that one learning rate suits every encoder.

        Pre-training gathers nearly all of a ConvMAE's variance in a few directions, which every
        channel shares. Unless they are whitened, the rest is too faint for the heads to learn from.
        """
        width, images = self.encoder.width, 0
        mean, products = np.zeros(width), np.zeros((width, width))
        for rows in batches():
            for grid in rows["tokens"]:
                tokens = grid.reshape(width, -1).astype(float)
                mean += tokens.mean(axis=1)
                products += tokens @ tokens.T / tokens.shape[1]
                images += 1
        mean /= images
        covariance = products / images - np.outer(mean, mean)
        self.token_mean[:, 0, 0] = torch.tensor(mean)
        if self.token_whitening is None:
            self.token_spread[:, 0, 0] = torch.tensor(_spreads(covariance.diagonal()))
        else:
            variances, axes = np.linalg.eigh(covariance)
            self.token_whitening[:] = torch.tensor(axes / _spreads(variances) @ axes.T)

    def forward_head(self, rows: Rows) -> Tensor:
        return self._perceive(self.tensor(rows["pixels"]), self.tensor(rows["tokens"]))[1]

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            grid = self.encoder(pixels).grid
        layer, rated = self._perceive(pixels, grid.requires_grad_())
        return layer, self.scores_of(rated)

    def forward_scores(self, pixels: Mapping[str, Tensor], rows: Rows) -> Tensor:
        _, rated = self._perceive(pixels["pixels"], self.encoder(pixels["pixels"]).grid)
        return self.scores_of(rated) if self.target.kind == "votes" else self.within_scale(rated)

    def scaled(self, grid: Tensor) -> Tensor:
        grid = (grid - self.token_mean) / self.token_spread
        if self.token_whitening is None:
            return grid
        with torch.autocast("cuda" if grid.is_cuda else "cpu", enabled=False):
            return (grid.permute(0, 2, 3, 1) @ self.token_whitening).permute(0, 3, 1, 2)

    def _perceive(self, pixels: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """The last spatial map, else the token grid, and the ratings."""
        layer = grid = self.scaled(grid)
        joined = self.channel(grid)
        if self.settings.spatial:
            layer = self.spatial(self.normalise(pixels), grid)
            joined = torch.cat([layer, parts.resized(joined, layer)], dim=1)
        matrices = joined.flatten(2).transpose(1, 2)
        summary = matrices if self.settings.disentangled else matrices.mean(dim=1)
        return layer, self.rating_scale(self.evaluation(summary))


def _spreads(variances: np.ndarray) -> np.ndarray:
    """With a floor, so that what hardly varies is not blown up into noise."""
    variances = variances.clip(min=0)
    return np.sqrt(variances + variances.mean() / 100 + 1e-12)


TASK = Aacp
