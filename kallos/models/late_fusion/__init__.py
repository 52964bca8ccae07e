"""The late-fusion baselines of MMMB section 4.2.3: one vector for each modality, then a join."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from kallos.encoders.text import text_encoder
from kallos.models.fusion import FusionSettings, FusionTask
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import rating_head

# The root has no gradient at zero.
_EPSILON = 1e-4


class LateFusionSettings(FusionSettings):
    fusion: Literal["concat", "mfb"] = "concat"
    mfb_outputs: int = Field(1000, ge=1)
    mfb_factors: int = Field(5, ge=1)


class Concatenation(nn.Module):
    def __init__(self, image_width: int, text_width: int) -> None:
        super().__init__()
        self.width = image_width + text_width

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        return torch.cat([image, text], dim=1)


class FactorisedBilinear(nn.Module):
    """MFB (Yu et al. 2017): a product of projections, summed by factor, rooted and normalised."""

    def __init__(self, image_width: int, text_width: int, outputs: int, factors: int) -> None:
        super().__init__()
        self.width, self.factors = outputs, factors
        self.to_text_width = nn.Linear(image_width, text_width)
        self.from_image = nn.Linear(text_width, outputs * factors)
        self.from_text = nn.Linear(text_width, outputs * factors)

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        products = self.from_image(self.to_text_width(image)) * self.from_text(text)
        summed = products.float().unflatten(1, (self.width, self.factors)).sum(dim=2)
        rooted = summed * (summed.abs() + _EPSILON).rsqrt()
        # At unit length, each value would be too small for the head to move a score.
        return nn.functional.normalize(rooted) * self.width**0.5


class LateFusion(FusionTask):
    settings_type = LateFusionSettings

    def __init__(self, settings: LateFusionSettings, context: BuildContext) -> None:
        super().__init__(settings, context, cells=(1, 1))
        self.text = text_encoder(context, settings.text_encoder, settings.max_tokens, self.cleaning)
        widths = self.encoder.width, self.text.width
        self.join: Concatenation | FactorisedBilinear = (
            Concatenation(*widths)
            if settings.fusion == "concat"
            else FactorisedBilinear(*widths, settings.mfb_outputs, settings.mfb_factors)
        )
        self.head = rating_head(self.join.width, self.target.width, settings.dropout)

    def fuse(self, cells: Tensor, texts: Sequence[str]) -> Tensor:
        return self.head(self.join(cells[:, 0], self.text(texts)))


TASK = LateFusion
