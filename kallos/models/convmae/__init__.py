"""AACP's self-supervised network: a ConvMAE that rebuilds the hidden patches of a painting.

B images, L patches of P values, V of them visible.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from kallos import bundle
from kallos.compute.kernels import use_fast_linear
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, count
from kallos.encoders.convmae import NORMALISATION, PATCH, ConvMaeEncoder
from kallos.encoders.image import Normalise
from kallos.evaluation.metrics import Metrics
from kallos.models.convmae.crops import cropped, draw_crop
from kallos.models.convmae.decoder import Decoder, to_patches, to_pixels
from kallos.settings import ModelSettings, PartName, TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.task import Task

# Runs that trained at different ratios are measured at one, or the lowest would always win.
_MEASURED_MASK_RATIO = 0.75
# For pixels on 0 to 1. Without a floor, blank paper's noise would count as much as a drawn line.
_VARIANCE_FLOOR = 1e-3
_SIZES = {"widths", "depths", "heads", "decoder_width", "decoder_depth", "decoder_heads"}
_PICTURE_SIDE = 192


class ConvMaeSettings(ModelSettings):
    image_size: int = Field(256, ge=2 * PATCH, multiple_of=PATCH)
    # 0 is the unmasked stage, whose loss covers every patch.
    mask_ratio: float = Field(0.75, ge=0, lt=1)
    # A registered ConvMAE to go on from. Its sizes replace those below.
    start_from: str | None = None
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (256, 384, 768)
    depths: tuple[PositiveInt, PositiveInt, PositiveInt] = (2, 2, 11)
    heads: int = Field(12, ge=1)
    decoder_width: int = Field(512, ge=1)
    decoder_depth: int = Field(8, ge=1)
    decoder_heads: int = Field(16, ge=1)
    # Training sees a random square of at least this share of the image, mirrored half the time.
    smallest_crop: float = Field(0.2, gt=0, le=1)

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        for width, heads in (self.widths[2], self.heads), (self.decoder_width, self.decoder_heads):
            if width % heads or width % 4:
                raise ValueError(f"the width {width} must be a multiple of 4 and of {heads} heads")
        return self

    def parts(self) -> list[PartName]:
        return [PartName("submodel", self.start_from)] if self.start_from else []


class Rebuilt(NamedTuple):
    true: Tensor  # [B, L, P] on 0 to 1
    normalised: Tensor
    difference: Tensor
    shown: Tensor  # [B, L]

    @property
    def pixels(self) -> Tensor:
        return self.visible_mean() + self.difference

    def error(self, guess: Tensor, true: Tensor) -> Tensor:
        """Each image's MSE over its hidden patches, or over all where none is hidden."""
        counted = ~self.shown | self.shown.all(dim=1, keepdim=True)
        return ((guess - true).square().mean(dim=2) * counted).sum(dim=1) / counted.sum(dim=1)

    def normalised_truth(self) -> Tensor:
        variance, mean = torch.var_mean(self.true, dim=2, keepdim=True)
        return (self.true - mean) / (variance + _VARIANCE_FLOOR).sqrt()

    def visible_mean(self) -> Tensor:
        """Patches of the visible pixels' mean colour [B, 1, P]."""
        colours = self.true.unflatten(2, (-1, 3)).mean(dim=2) * self.shown[:, :, None]
        return (colours.sum(dim=1) / self.shown.sum(dim=1, keepdim=True))[:, None].tile(PATCH**2)


class ConvMae(Task):
    settings_type = ConvMaeSettings
    selection_metric = "loss"
    needs_validation = False
    learns_from_people = False

    def __init__(self, settings: ConvMaeSettings, context: BuildContext) -> None:
        start = None
        if context.is_new and settings.start_from:
            start = bundle.load_submodel(context, settings.start_from, "convmae")
            settings = settings.model_copy(update=start.settings.model_dump(include=_SIZES))
        super().__init__(settings, context)
        self.preprocessing = Preprocessing(image_sizes={"pixels": settings.image_size})
        self.side = settings.image_size // PATCH
        self.normalise = Normalise(NORMALISATION["mean"], NORMALISATION["std"])
        self.encoder = ConvMaeEncoder(settings.widths, settings.depths, settings.heads)
        self.decoder = Decoder(
            settings.widths[2],
            settings.decoder_width,
            settings.decoder_depth,
            settings.decoder_heads,
        )
        use_fast_linear(self)
        if start:
            self.load_state_dict(start.state_dict())

    def rebuild(self, rows: Rows, mask_ratio: float) -> Rebuilt:
        patches = self.side**2
        kept = int(np.clip(round(patches * (1 - mask_ratio)), 1, patches - (mask_ratio > 0)))
        orders = [np.random.default_rng(seed).permutation(patches) for seed in rows["seed"]]
        visible = self.tensor(np.stack(orders)[:, :kept])
        pixels = self.tensor(rows["pixels"])
        if "crop" in rows:
            pixels = cropped(pixels, self.tensor(rows["crop"]))
        tokens, _ = self.encoder(self.normalise(pixels), visible)
        shown = torch.zeros(count(rows), patches, dtype=torch.bool, device=self.device)
        normalised, change = self.decoder(tokens, visible, self.side)
        return Rebuilt(
            to_patches(pixels / 255), normalised, change, shown.scatter(1, visible, True)
        )

    def forward(self, rows: Rows) -> Tensor:
        rebuilt = self.rebuild(rows, self.settings.mask_ratio)
        paper_loss = rebuilt.error(rebuilt.normalised, rebuilt.normalised_truth())
        # This term trains only the decoder's guess at each patch's mean and spread.
        return paper_loss + rebuilt.error(rebuilt.pixels, rebuilt.true)

    def evaluate_batch(self, rows: Rows) -> Rows:
        rebuilt = self.rebuild(rows, self._measured_ratio)
        truth = rebuilt.normalised_truth()
        errors = {
            "loss": rebuilt.error(rebuilt.normalised, truth),
            "pixel_mse": rebuilt.error(rebuilt.pixels.clamp(0, 1), rebuilt.true),
            "flat_loss": rebuilt.error(torch.zeros_like(truth), truth),
            "flat_pixel_mse": rebuilt.error(rebuilt.visible_mean(), rebuilt.true),
        }
        return {name: values.cpu().numpy() for name, values in errors.items()}

    def metrics(self, evaluated: Rows) -> Metrics:
        return {name: float(evaluated[name].mean()) for name in ("loss", "pixel_mse")}

    def baseline(self, evaluated: Rows) -> Metrics:
        """Flat patches, in the mean colour of what is visible."""
        return {name: float(evaluated[f"flat_{name}"].mean()) for name in ("loss", "pixel_mse")}

    @property
    def objective(self) -> str:
        stage = "masked" if self.settings.mask_ratio else "unmasked"
        return f"{stage} patches at {self.settings.image_size} pixels"

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        size, smallest = self.settings.image_size, self.settings.smallest_crop
        crops = [draw_crop(seed, size, smallest) for seed in rows["seed"].tolist()]
        return rows | {"crop": np.array(crops)}

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        """Three lines: the images, what the model was shown, and what it made of that."""
        with torch.no_grad():
            rebuilt = self.rebuild(sample, self._measured_ratio)
        shown, made = rebuilt.shown[:, :, None], rebuilt.pixels.clamp(0, 1)
        made = made if shown.all() else torch.where(shown, rebuilt.true, made)
        lines = (rebuilt.true, torch.where(shown, rebuilt.true, 0.5), made)
        sheet = torch.cat([torch.cat(list(to_pixels(line, self.side)), dim=1) for line in lines])
        picture = Image.fromarray((255 * sheet).round().byte().cpu().numpy())
        return {
            "reconstructions": picture.resize((count(sample) * _PICTURE_SIDE, 3 * _PICTURE_SIDE))
        }

    @property
    def _measured_ratio(self) -> float:
        return _MEASURED_MASK_RATIO if self.settings.mask_ratio else 0


TASK = ConvMae
