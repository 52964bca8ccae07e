"""`quick`, whose encoder then learns under the closed-form head (Kumar et al. 2022).

A head from zero would spoil the pretrained features while it finds its way. Once trained, this is
`quick` on another encoder, and scores as it does.
"""

from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from kallos.data.rows import Rows, stable_fractions
from kallos.encoders.image.base import quarters
from kallos.models.finetune.blocks import TOKENS, FrozenBlocks
from kallos.models.finetune.head import CorrectedHead
from kallos.models.quick import Quick, QuickSettings
from kallos.models.quick.design import Design
from kallos.models.quick.linear import FEATURES
from kallos.settings import TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.losses import masked_mse
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.task import SpoiledCopies

# What stands for a spread in the loss of a histogram's shape, whose values are shares of the votes.
_SHAPE_SPREAD = 0.25


class FinetuneSettings(QuickSettings):
    # How many of a transformer's last blocks learn. None is the whole encoder, of any kind.
    blocks: int | None = Field(None, ge=1)
    # Mirror half of the training images, where the whole encoder learns.
    flip: bool = True
    # What these teach the head would not hold once the encoder has changed.
    views: tuple[()] = ()
    personal: Literal[False] = False
    flaws: Literal[False] = False


class Finetune(Quick):
    settings_type = FinetuneSettings
    learns_by_gradient = True
    needs_validation = True
    head: CorrectedHead

    def __init__(self, settings: FinetuneSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.head = CorrectedHead(self.head.in_features, self.head.out_features)
        self.frozen = FrozenBlocks(self.encoder, settings.blocks) if settings.blocks else None
        if self.frozen and context.is_new:
            self.frozen.check()
        tuned = context.document("tuned", self._tuned_names)
        for name in tuned:
            self.encoder.get_parameter(name).requires_grad_()

    @property
    def loop_columns(self) -> list[Precomputed]:
        return [*self.precomputed, self.frozen] if self.frozen else []

    def solve(self, labels: Rows, design: Design, spoiled: SpoiledCopies | None) -> None:
        """Its cross-validation is of the start, and would say nothing of the end."""
        super().solve(labels, design, spoiled)
        self.head.standardise_as(design.kernel)

    def train(self, mode: bool = True) -> Self:
        """The head was solved without dropout, and on batch norm's stored statistics."""
        # A graph has its own copy of the weights, which are about to change.
        if mode:
            self.encoder.graph = None
        return super().train(False)

    def forward(self, rows: Rows) -> Tensor:
        features = self._tuned_features(rows)
        # The head's terms nearly cancel, so it needs all of fp32.
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            outputs = self.head_on([features])
        spreads = self.rating_scale.spread
        spreads = functional.pad(spreads, (0, outputs.shape[1] - len(spreads)), value=_SHAPE_SPREAD)
        return masked_mse(outputs, self.tensor(self.as_outputs(rows)), spreads)

    def evaluate_batch(self, rows: Rows) -> Rows:
        if TOKENS in rows or FEATURES not in rows:
            rows = rows | {FEATURES: self._tuned_features(rows).cpu().numpy()}
        return super().evaluate_batch(rows)

    def calibrate(self, evaluated: Rows) -> None:
        super().calibrate(evaluated)
        self.encoder.graph = None
        if self.familiarity:
            self.familiarity.allow(evaluated["novelty"])

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        if self.frozen or not self.settings.flip:
            return rows
        name, mirrored = self.columns[0].input_name, stable_fractions(rows["seed"], "flip") < 0.5
        return rows | {
            name: np.where(mirrored[:, None, None, None], rows[name][:, :, ::-1], rows[name])
        }

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    def _tuned_names(self) -> list[str]:
        tuned = set(self.frozen.later_parameters() if self.frozen else self.encoder.parameters())
        return [name for name, parameter in self.encoder.named_parameters() if parameter in tuned]

    def _tuned_features(self, rows: Rows) -> Tensor:
        (column,) = self.columns
        if not self.frozen:
            # As floats, which never go to a graph.
            pixels = self.tensor(rows[column.input_name]).float()
            return column.summarise(self.encoder(pixels), pixels)
        tuned = column.summarise(self.frozen.finish(self.tensor(rows[TOKENS])))
        features, changing = self.tensor(rows[FEATURES]), self._changing_features()
        return features.index_copy(1, self.tensor(changing), tuned[:, changing])

    def _changing_features(self) -> np.ndarray:
        """Their positions in the column. The others are of frozen layers, and are stored."""
        (column,), first = self.columns, self.encoder.depth - self.settings.blocks
        layers = [*quarters(self.encoder.depth), *self.encoder.kept_layers * 2]
        blocks = zip(layers, [*column.stages, *column.means, *column.spreads], strict=True)
        return np.concatenate(
            [column.pooled, *(block for layer, block in blocks if layer >= first)]
        )


TASK = Finetune
