"""A frozen foundation encoder and a ridge head, chosen and calibrated by cross-validation."""

from collections.abc import Callable, Iterable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, concatenate
from kallos.encoders.image import Encoding, ImageEncoder, image_encoder
from kallos.errors import Refusal
from kallos.evaluation.calibration import conformal_margins
from kallos.evaluation.metrics import Metrics
from kallos.models.quick import ridge
from kallos.models.quick.votes import VoteCoding, typical_histograms
from kallos.settings import ImageModelSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.scorer import NO_TEXT, ScoringTask


class QuickSettings(ImageModelSettings):
    encoder: str = "google/siglip2-base-patch16-224"
    image_size: int = Field(224, ge=32)
    # The stages whose mean joins the pooled output. A transformer's are its four quarters.
    stages: tuple[Annotated[int, Field(ge=1, le=4)], ...] = (3,)
    folds: int = Field(5, ge=2, le=20)


class PooledFeatures(Precomputed):
    """The pooled output and every stage's mean, so that no setting of the head runs it again."""

    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__("features", encoder, encoder.size, encoder.description)

    def compute(self, pixels: Tensor) -> np.ndarray:
        return _features(self.network(pixels)).cpu().numpy()


def _features(encoding: Encoding) -> Tensor:
    blocks = [encoding.pooled, *(stage.mean(dim=(2, 3)) for stage in encoding.stages)]
    return torch.cat([functional.normalize(block) for block in blocks], dim=1)


class Quick(ScoringTask):
    settings_type = QuickSettings
    learns_by_gradient = False
    needs_validation = False

    def __init__(self, settings: QuickSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        self.encoder = image_encoder(
            context, settings.encoder, settings.image_size, settings.pretrained
        )
        features = PooledFeatures(self.encoder)
        self.precomputed = [features]
        self.preprocessing = Preprocessing(image_sizes={features.input_name: settings.image_size})

        widths = [self.encoder.pooled_width, *self.encoder.stage_widths]
        if max(settings.stages, default=0) >= len(widths):
            raise Refusal(f"model.stages: {settings.encoder} has only {len(widths) - 1} stages.")
        blocks = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        self.blocks = [blocks[stage] for stage in (0, *settings.stages)]
        self.head = nn.Linear(sum(map(len, self.blocks)), self.target.width)
        self.votes = None
        if self.target.kind == "votes":
            typical = context.document(
                "typical_votes", lambda: typical_histograms(context.train.ratings())
            )
            self.votes = VoteCoding(typical, self.target.bins)

    def forward_head(self, rows: Rows) -> Tensor:
        outputs = self.head(self.tensor(self._inputs(rows)))
        return torch.tensor(self._as_ratings(outputs.detach().double().cpu().numpy()))

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        encoding = self.encoder(pixels)
        outputs = self.head(_features(encoding)[:, np.concatenate(self.blocks)])
        return encoding.inner, outputs[:, : len(self.target.names)]

    def fit(self, batches: Callable[[], Iterable[Rows]]) -> Metrics:
        fold_of, always_rated = self._survey(batches)
        # An attribute with blank cells has rows of its own, and so a regression of its own.
        column_sets = [np.flatnonzero(always_rated), *np.flatnonzero(~always_rated)[:, None]]
        weights = np.zeros((1 + self.head.in_features, self.head.out_features))
        without_fold = np.zeros((self.settings.folds, *weights.shape))
        penalties = np.zeros(self.head.out_features)
        for columns in filter(len, column_sets):
            sums = ridge.Sums.empty(self.settings.folds, self.head.in_features, len(columns))
            for rows in batches():
                outputs = self._outputs(rows)[:, columns]
                rated = ~np.isnan(outputs[:, 0])
                sums.add(self._inputs(rows)[rated], outputs[rated], fold_of(rows)[rated])
            solution = ridge.solve(sums, [len(block) for block in self.blocks])
            weights[:, columns] = solution.weights
            without_fold[:, :, columns] = solution.weights_without_fold
            penalties[columns] = solution.penalties
        self.head.load_state_dict(
            {"bias": torch.tensor(weights[0]), "weight": torch.tensor(weights[1:].T)}
        )

        held_out = concatenate(
            [self._evaluate_with(without_fold[fold_of(rows)], rows) for rows in batches()]
        )
        self.margins[NO_TEXT] = conformal_margins(held_out["predicted_scores"], held_out["scores"])
        return {"cv": self.metrics(held_out) | {"penalty": float(penalties[0])}}

    def _survey(
        self, batches: Callable[[], Iterable[Rows]]
    ) -> tuple[Callable[[Rows], np.ndarray], np.ndarray]:
        """How rows fall into folds, and which outputs no row leaves blank."""
        units: dict[str, set[int]] = {"group": set(), "key": set()}
        always_rated = np.ones(self.head.out_features, dtype=bool)
        for rows in batches():
            for name, found in units.items():
                found.update(rows[name].tolist())
            always_rated &= ~np.isnan(self._outputs(rows)).any(axis=0)
        unit = "group" if len(units["group"]) >= self.settings.folds else "key"
        folds = {key: rank % self.settings.folds for rank, key in enumerate(sorted(units[unit]))}
        return lambda rows: np.array([folds[key] for key in rows[unit].tolist()]), always_rated

    def _evaluate_with(self, weights: np.ndarray, rows: Rows) -> Rows:
        """Evaluate each row with weights of its own [B, 1 + D, K]: those fitted without it."""
        outputs = weights[:, 0] + np.einsum("bd,bdk->bk", self._inputs(rows), weights[:, 1:])
        return self.as_prediction(self._as_ratings(outputs)) | self.truth(rows)

    def _inputs(self, rows: Rows) -> np.ndarray:
        return rows["features"][:, np.concatenate(self.blocks)]

    def _outputs(self, rows: Rows) -> np.ndarray:
        return self.votes.encode(rows["distribution"]) if self.votes else rows["scores"]

    def _as_ratings(self, outputs: np.ndarray) -> np.ndarray:
        return self.votes.decode(outputs) if self.votes else outputs


TASK = Quick
