"""MMMB (Zhang, Song and Liu 2022), sections 3.1 and 3.3 to 3.5: early fusion inside BERT.

B rows, N image tokens, T text tokens, C the image encoder's width, D BERT's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from kallos.encoders.text import Bert
from kallos.models.fusion import FusionSettings, FusionTask
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import rating_head

IMAGE_SEGMENT, TEXT_SEGMENT = 0, 1


class MmmbSettings(FusionSettings):
    image_tokens: int = Field(9, ge=1)
    # Table 6's "image embedding length". By default the encoder's own width.
    image_dim: int | None = Field(None, ge=1)


class JointSequence(NamedTuple):
    embedded: Tensor  # [B, 1 + N + 1 + T, D]
    segments: Tensor
    positions: Tensor
    mask: Tensor


class Mmmb(FusionTask):
    settings_type = MmmbSettings
    text: Bert

    def __init__(self, settings: MmmbSettings, context: BuildContext) -> None:
        super().__init__(settings, context, _squarest(settings.image_tokens))
        self.text = Bert(
            context, settings.text_encoder, settings.max_tokens, settings.image_tokens + 2
        )
        own, wanted = self.encoder.width, settings.image_dim or self.encoder.width
        self.to_image_dim = nn.Identity() if wanted == own else nn.Linear(own, wanted)
        self.to_tokens = nn.Linear(wanted, self.text.width)
        self.head = rating_head(self.text.width, self.target.width, settings.dropout)

    def join(self, cells: Tensor, tokens: Tensor, mask: Tensor) -> JointSequence:
        """Equation 13: [CLS], the image, [SEP], then the text, whose positions start again."""
        image = self.to_tokens(self.to_image_dim(cells))  # Equation 11.
        special_tokens = tokens.new_tensor([self.text.cls, self.text.sep]).expand(
            tokens.shape[0], 2
        )
        cls, sep = self.text.embed(special_tokens).split(1, dim=1)
        embedded = torch.cat([cls, image, sep, self.text.embed(tokens)], dim=1)
        before_text = cells.shape[1] + 2
        places = torch.arange(embedded.shape[1]).expand(tokens.shape[0], -1)
        in_text = places >= before_text
        return JointSequence(
            embedded,
            segments=torch.where(in_text, TEXT_SEGMENT, IMAGE_SEGMENT),
            positions=torch.where(in_text, places - before_text, places),
            mask=nn.functional.pad(mask, (before_text, 0), value=True),
        )

    def fuse(self, cells: Tensor, texts: Sequence[str]) -> Tensor:
        # BERT's own embedding layer is equations 10 and 12, and its layers are 14 to 17.
        return self.head(self.text.forward_embedded(*self.join(cells, *self.text.batch(texts))))


def _squarest(cells: int) -> tuple[int, int]:
    lines = max(side for side in range(1, math.isqrt(cells) + 1) if cells % side == 0)
    return lines, cells // lines


TASK = Mmmb
