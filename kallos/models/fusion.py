"""What the scorers of an image and its comments share: above all, rows that have no comment."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor, nn

from kallos import bundle
from kallos.data.comments import CleaningSettings, fit_cleaning
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, count, stable_fractions, take
from kallos.data.views import View
from kallos.encoders.image import ImageEncoder, image_encoder
from kallos.encoders.text import TextEncoder, text_parts
from kallos.evaluation.calibration import conformal_margins
from kallos.evaluation.metrics import Metrics
from kallos.models.captioner import Captioner, Captions
from kallos.settings import ImageModelSettings, PartName, TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.replies import GENERATED, GIVEN, NO_TEXT
from kallos.tasks.scorer import ScoringTask

_HIDDEN = "hidden_"


class FusionSettings(ImageModelSettings):
    encoder: str = "timm/resnet50.a1_in1k"
    # A frozen encoder runs once an image, and its output is kept.
    freeze_encoder: bool = False
    text_encoder: str = "google-bert/bert-base-uncased"
    max_tokens: int = Field(512, ge=4)
    dropout: float = Field(0.1, ge=0, lt=1)
    cleaning: CleaningSettings = CleaningSettings()
    # A registered captioner, which the bundle will carry.
    captioner: str | None = None
    # What stands in for missing comments. By default `reconstruct` if there is a captioner.
    missing_text: Literal["empty", "reconstruct"] | None = None

    @model_validator(mode="after")
    def _check_captioner(self) -> Self:
        if self.missing_text == "reconstruct" and not self.captioner:
            raise ValueError("missing_text=reconstruct needs model.captioner")
        return self

    @property
    def reconstructs(self) -> bool:
        return bool(self.captioner) and self.missing_text != "empty"

    def parts(self) -> list[PartName]:
        names = super().parts() + text_parts(self.text_encoder)
        if self.captioner and self.reconstructs:
            names.append(PartName("submodel", self.captioner))
        return names


class _FrozenCells(Precomputed):
    def __init__(self, encoder: ImageEncoder, cells: tuple[int, int]) -> None:
        super().__init__("cells", encoder, View(encoder.size), (encoder.description, cells))
        self.cells = cells

    def compute(self, pixels: Tensor) -> np.ndarray:
        return _pooled(self.network(pixels).grid, self.cells).cpu().numpy()


def _pooled(grid: Tensor, cells: tuple[int, int]) -> Tensor:
    """MMMB equation 1: a map [B, C, H, W] as N vectors [B, N, C], row by row."""
    return nn.functional.adaptive_avg_pool2d(grid, cells).flatten(2).transpose(1, 2)


class FusionTask(ScoringTask):
    text: TextEncoder

    def __init__(
        self, settings: FusionSettings, context: BuildContext, cells: tuple[int, int]
    ) -> None:
        super().__init__(settings, context)
        self.cleaning = fit_cleaning(context, settings.cleaning)
        self.cells = cells
        self.encoder = image_encoder(
            context, settings.encoder, settings.image_size, settings.pretrained, pooled=False
        )
        if settings.freeze_encoder:
            self.precomputed.append(_FrozenCells(self.encoder, cells))
        self.reconstructs = settings.reconstructs
        if settings.captioner and self.reconstructs:
            captioner = bundle.carry_submodel(context, "captioner", settings.captioner, "captioner")
            assert isinstance(captioner, Captioner)
            self.captioner = captioner
            self.precomputed.append(Captions(captioner))
        sizes = {} if settings.freeze_encoder else {"pixels": self.encoder.size}
        sizes |= {column.input_name: column.view.size for column in self.precomputed}
        self.preprocessing = Preprocessing(image_sizes=sizes, cleaning=self.cleaning)

    @abstractmethod
    def fuse(self, cells: Tensor, texts: Sequence[str]) -> Tensor:
        """The head's outputs [B, target.width], from the image's vectors [B, N, C]."""

    def forward_head(self, rows: Rows) -> Tensor:
        return self._forward_head(self._encode(rows), rows)

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        encoding = self.encoder(pixels)
        return encoding.inner, self.scores_of(
            self._forward_head(_pooled(encoding.grid, self.cells), rows)
        )

    def predict(self, rows: Rows) -> Rows:
        predicted = super().predict(rows)
        predicted["text"] = np.where(rows["comments"] != "", GIVEN, self._state_without_comments)
        if self.reconstructs:
            predicted["generated_comment"] = np.where(rows["comments"] != "", "", rows["caption"])
        return predicted

    def evaluate_batch(self, rows: Rows) -> Rows:
        cells = self._encode(rows)
        as_given, hidden = (
            self.as_prediction(self._forward_head(cells, version).double().cpu().numpy())
            for version in (rows, _hide(rows, np.ones(count(rows), dtype=bool)))
        )
        evaluated = as_given | {_HIDDEN + name: values for name, values in hidden.items()}
        return evaluated | self.truth(rows) | {"has_comments": rows["comments"] != ""}

    def metrics(self, evaluated: Rows) -> Metrics:
        hidden = super().metrics(_without_comments(evaluated))
        return super().metrics(evaluated) | {"without_comments": hidden}

    def calibrate(self, evaluated: Rows) -> None:
        for state, rows in (
            (GIVEN, take(evaluated, evaluated["has_comments"])),
            (self._state_without_comments, _without_comments(evaluated)),
        ):
            self.margins[state] = conformal_margins(rows["predicted_scores"], rows["scores"])

    def augment(self, rows: Rows, settings: TrainSettings) -> Rows:
        return _hide(rows, stable_fractions(rows["seed"], "text") < settings.text_dropout)

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    @property
    def _state_without_comments(self) -> str:
        return GENERATED if self.reconstructs else NO_TEXT

    def _encode(self, rows: Rows) -> Tensor:
        if self.settings.freeze_encoder:
            return self.tensor(rows["cells"])
        return _pooled(self.encoder(self.tensor(rows["pixels"])).grid, self.cells)

    def _texts(self, rows: Rows) -> list[str]:
        stand_in = rows["caption"] if self.reconstructs else ""
        return np.where(rows["comments"] != "", rows["comments"], stand_in).tolist()

    def _forward_head(self, cells: Tensor, rows: Rows) -> Tensor:
        return self.rating_scale(self.fuse(cells, self._texts(rows)))


def _hide(rows: Rows, hidden: np.ndarray) -> Rows:
    return rows | {"comments": np.where(hidden, "", rows["comments"])}


def _without_comments(evaluated: Rows) -> Rows:
    names = (name for name in evaluated if name.startswith(_HIDDEN))
    return evaluated | {name.removeprefix(_HIDDEN): evaluated[name] for name in names}
