"""NIMA (Talebi and Milanfar 2018): a fine-tuned CNN, average pooling, dropout, a linear layer."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field
from torch import Tensor, nn

from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, stable_fractions
from kallos.encoders.image import image_encoder
from kallos.settings import ImageModelSettings, TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import ScoringTask, rating_head


class NimaSettings(ImageModelSettings):
    encoder: str = "timm/resnet50.a1_in1k"
    dropout: float = Field(0.5, ge=0, lt=1)
    # Mirror half of the training images. Crops and colour changes would alter what was rated.
    flip: bool = True


class Nima(ScoringTask):
    settings_type = NimaSettings

    def __init__(self, settings: NimaSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.encoder = image_encoder(
            context, settings.encoder, settings.image_size, settings.pretrained, pooled=False
        )
        self.preprocessing = Preprocessing(image_sizes={"pixels": self.encoder.size})
        self.head = rating_head(self.encoder.width, self.target.width, settings.dropout)

    def forward_head(self, rows: Rows) -> Tensor:
        return self._forward_head(self.encoder(self.tensor(rows["pixels"])).grid)

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        encoding = self.encoder(pixels)
        return encoding.inner, self.scores_of(self._forward_head(encoding.grid))

    def _forward_head(self, grid: Tensor) -> Tensor:
        return self.rating_scale(self.head(grid.mean(dim=(2, 3))))

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        if not self.settings.flip:
            return rows
        pixels = rows["pixels"].copy()
        for row in np.flatnonzero(stable_fractions(rows["seed"], "flip") < 0.5):
            pixels[row] = ImageOps.mirror(Image.fromarray(pixels[row]))
        return rows | {"pixels": pixels}

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()


TASK = Nima
