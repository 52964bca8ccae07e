"""The text-only baselines of MMMB Table 1: BERT or Text-CNN on the comments, and a linear layer."""

import numpy as np
from pydantic import Field
from torch import Tensor

from kallos.data.comments import CleaningSettings, fit_cleaning
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, take
from kallos.encoders.text import text_encoder, text_parts
from kallos.evaluation.calibration import conformal_margins
from kallos.settings import ModelSettings, PartName
from kallos.tasks.context import BuildContext
from kallos.tasks.replies import GIVEN, NO_TEXT
from kallos.tasks.scorer import ScoringTask, rating_head


class TextSettings(ModelSettings):
    # A BERT's name or folder, or `textcnn`.
    text_encoder: str = "google-bert/bert-base-uncased"
    max_tokens: int = Field(512, ge=4)
    dropout: float = Field(0.1, ge=0, lt=1)
    cleaning: CleaningSettings = CleaningSettings()

    def parts(self) -> list[PartName]:
        return text_parts(self.text_encoder)


class TextScorer(ScoringTask):
    settings_type = TextSettings
    needs_comments = True

    def __init__(self, settings: TextSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        cleaning = fit_cleaning(context, settings.cleaning)
        self.preprocessing = Preprocessing(cleaning=cleaning)
        self.text = text_encoder(context, settings.text_encoder, settings.max_tokens, cleaning)
        self.head = rating_head(self.text.width, self.target.width, settings.dropout)

    def forward_head(self, rows: Rows) -> Tensor:
        return self.rating_scale(self.head(self.text(rows["comments"].tolist())))

    def predict(self, rows: Rows) -> Rows:
        return super().predict(rows) | {"text": np.where(rows["comments"] != "", GIVEN, NO_TEXT)}

    def calibrate(self, evaluated: Rows) -> None:
        given = take(evaluated, evaluated["text"] == GIVEN)
        self.margins[GIVEN] = conformal_margins(given["predicted_scores"], given["scores"])


TASK = TextScorer
