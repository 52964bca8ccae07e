"""What `quick`, `zero-shot` and `finetune` share: encoders, their features, and a linear head."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, concatenate, count, take
from kallos.data.views import View
from kallos.encoders.image import Encoding, ImageEncoder, image_encoder
from kallos.errors import Refusal
from kallos.models.quick.familiarity import Familiarity
from kallos.models.quick.features import PooledFeatures
from kallos.models.quick.kernel import MOST_ROWS, Blocks
from kallos.settings import ImageModelSettings, PartName, Settings
from kallos.tasks.context import BuildContext
from kallos.tasks.scorer import ScoringTask

FEATURES = "features"
# Beside a mean's. Spreads help where texture and clutter are rated, and elsewhere add noise.
_SPREAD_SHARE = 0.15


class ViewSettings(Settings):
    # By default, `model.encoder`.
    encoder: str | None = None
    # By default that encoder's own, or for `model.encoder` the size that it has already.
    image_size: int | None = Field(None, ge=32)
    # Read the central square, half as wide as the shorter side, and so in twice the detail.
    crop: bool = False


class LinearSettings(ImageModelSettings):
    encoder: str = "google/siglip2-base-patch16-224"
    # The stages whose mean joins the pooled output. A transformer's are its four quarters.
    stages: tuple[Annotated[int, Field(ge=1, le=4)], ...] = (3,)
    # How many evenly spaced layers give their mean and spread as well.
    layers: int = Field(0, ge=0, le=48)
    # More passes, whose features join the first's.
    views: tuple[ViewSettings, ...] = ()

    def parts(self) -> list[PartName]:
        others = [view.encoder for view in self.views if view.encoder]
        return [
            PartName("image_encoder", name, self.pretrained) for name in (self.encoder, *others)
        ]


class LinearScorer(ScoringTask):
    learns_by_gradient = False
    needs_validation = False

    def __init__(self, settings: LinearSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.encoder = image_encoder(
            context, settings.encoder, settings.image_size, settings.pretrained
        )
        self.view_encoders = nn.ModuleList()
        first = PooledFeatures(FEATURES, self.encoder, View(self.encoder.size), settings.layers)
        self.columns = [first]
        for number, view in enumerate(settings.views, 2):
            encoder = self._encoder_for(view, context.scoped(f"view{number}"))
            square = View(encoder.size, view.crop)
            name = f"{FEATURES}_{number}"
            self.columns.append(PooledFeatures(name, encoder, square, settings.layers))
        self.precomputed = list(self.columns)
        self.preprocessing = Preprocessing(
            image_sizes={column.input_name: column.view.size for column in self.columns},
            crops=tuple(column.input_name for column in self.columns if column.view.crop),
        )

        blocks = [self._blocks_of(column) for column in self.columns]
        # Where in each column the head's features lie.
        self.positions = [np.concatenate([block for block, _ in own]) for own in blocks]
        self.blocks = Blocks(
            widths=[len(block) for own in blocks for block, _ in own],
            shares=[share for own in blocks for _, share in own],
        )
        self.head = nn.Linear(sum(self.blocks.widths), self.target.width)
        self.familiarity = None
        if settings.layers:
            judged = [first.pooled, *first.means, *first.spreads]
            self.familiarity = Familiarity(judged, first.contrast)

    def inputs(self, rows: Rows) -> np.ndarray:
        """The features that the head reads: [B, D]."""
        pairs = zip(self.columns, self.positions, strict=True)
        return np.hstack([rows[column.name].take(own, axis=1) for column, own in pairs])

    def head_outputs(self, rows: Rows) -> np.ndarray:
        return self.head(self.tensor(self.inputs(rows))).detach().double().cpu().numpy()

    def forward_head(self, rows: Rows) -> Tensor:
        return torch.tensor(self.head_outputs(rows))

    def forward_scores(self, pixels: Mapping[str, Tensor], rows: Rows) -> Tensor:
        squares = ((column, pixels[column.input_name]) for column in self.columns)
        features = [column.summarise(column.network(own)) for column, own in squares]
        return self.within_scale(self.head_on(features)[:, : len(self.target.names)])

    def head_on(self, features: Sequence[Tensor]) -> Tensor:
        """The head's outputs, from each column's values."""
        pairs = zip(features, self.positions, strict=True)
        return self.head(torch.cat([values[:, own] for values, own in pairs], dim=1))

    def novelty(self, rows: Rows) -> Rows:
        if not self.familiarity:
            return {}
        distances = self.familiarity.distances(rows[FEATURES])
        return {"novelty": distances, "unfamiliar": self.familiarity.are_unfamiliar(distances)}

    def contributions(self, row: Rows, attributes: list[int]) -> Tensor:
        """What each token adds to the features, beside an average token.

        The head is linear in those, so the gradient stops short of the encoder, which runs once.
        """
        maps, features = [], []
        for column in self.columns:
            with torch.no_grad():
                encoding = column.network(self.tensor(row[column.input_name]))
            with torch.enable_grad():
                leaves, encoding = _cut_from_the_encoder(encoding, column.network)
                features.append(column.summarise(encoding))
            # Where a crop lies in the picture depends on a shape that is no longer known.
            maps += [] if column.view.crop else leaves
        with torch.enable_grad():
            gradients = torch.autograd.grad(self.head_on(features)[:, attributes].mean(), maps)
        side, heat = max(self.encoder.grid_side, 7), torch.zeros((), device=self.device)
        for layer, gradient in zip(map(Tensor.detach, maps), gradients, strict=True):
            own = (gradient * (layer - layer.mean(dim=(2, 3), keepdim=True))).sum(1, keepdim=True)
            resized = functional.interpolate(own, side, mode="bilinear", antialias=True)
            heat = heat + resized * own.numel() / resized.numel()
        return functional.avg_pool2d(heat, 3, 1, 1, count_include_pad=False)[0, 0]

    def set_head(self, weights: np.ndarray) -> None:
        """From [1 + D, K], with the intercept first."""
        self.head.bias.detach().copy_(torch.tensor(weights[0]))
        self.head.weight.detach().copy_(torch.tensor(weights[1:].T))

    def sample_of(self, batches: Iterable[Rows]) -> Rows:
        """The first rows, which are in random order. What is familiar is learned from them."""
        names, parts, wanted = ["group", *(column.name for column in self.columns)], [], MOST_ROWS
        for rows in batches:
            parts.append(take({name: rows[name] for name in names}, slice(wanted)))
            if not (wanted := wanted - count(parts[-1])):
                break
        sample = concatenate(parts)
        if self.familiarity:
            self.familiarity.fit(sample[FEATURES], sample["group"])
        return sample

    def along_pooled(self, direction: Sequence[float]) -> np.ndarray:
        """A direction in the first pooled output, as one among all the head's features."""
        return np.pad(np.array(direction, np.float32), (0, self.head.in_features - len(direction)))

    def _encoder_for(self, view: ViewSettings, context: BuildContext) -> ImageEncoder:
        settings = self.settings
        if not view.encoder and view.image_size in (None, self.encoder.size):
            return self.encoder
        name = view.encoder or settings.encoder
        encoder = image_encoder(context, name, view.image_size, settings.pretrained)
        self.view_encoders.append(encoder)
        return encoder

    def _blocks_of(self, column: PooledFeatures) -> list[tuple[np.ndarray, float]]:
        """Each block that the head reads, with its expected share of the score."""
        if max(self.settings.stages, default=0) > len(column.stages):
            raise Refusal(f"model.stages: the encoder has only {len(column.stages)} stages.")
        stages = [column.stages[stage - 1] for stage in self.settings.stages]
        means = [(block, 1.0) for block in (column.pooled, *stages, *column.means)]
        return means + [(block, _SPREAD_SHARE) for block in column.spreads]


def _cut_from_the_encoder(
    encoding: Encoding, encoder: ImageEncoder
) -> tuple[list[Tensor], Encoding]:
    """The same values, as functions of some maps alone, and those maps."""
    grid, *maps = (
        layer.detach().float().requires_grad_()
        for layer in (encoding.grid, *encoding.stages, *encoding.layers)
    )
    stages, pooled = len(encoding.stages), encoder.pool(grid)
    # An encoder that pools in some other way is explained by its layers alone.
    pooled = encoding.pooled + (
        pooled - pooled.detach() if pooled.shape == encoding.pooled.shape else 0 * pooled.sum()
    )
    return [grid, *maps], encoding._replace(
        pooled=pooled, stages=maps[:stages], layers=maps[stages:]
    )
