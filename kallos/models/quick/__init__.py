"""A frozen foundation encoder and a linear head, chosen and calibrated by cross-validation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from kallos.data.judgements import pack_pairs, unpack_pairs
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, concatenate, count
from kallos.data.views import View
from kallos.encoders.image import Encoding, ImageEncoder, image_encoder
from kallos.errors import Refusal
from kallos.evaluation.calibration import RatingSummary, conformal_margins
from kallos.evaluation.evidence import CurvePoint
from kallos.models.quick import choices, ridge
from kallos.models.quick.taste import COMPONENTS, Taste
from kallos.models.quick.votes import VoteCoding, typical_histograms
from kallos.settings import ImageModelSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.scorer import NO_TEXT, ScoringTask
from kallos.tasks.task import CrossValidation

Batches = Callable[[], Iterable[Rows]]


class QuickSettings(ImageModelSettings):
    encoder: str = "google/siglip2-base-patch16-224"
    image_size: int = Field(224, ge=32)
    # The stages whose mean joins the pooled output. A transformer's are its four quarters.
    stages: tuple[Annotated[int, Field(ge=1, le=4)], ...] = (3,)
    folds: int = Field(5, ge=2, le=20)
    # Also learn each named rater's departure from the crowd. The bundle then holds their names.
    personal: bool = False


class PooledFeatures(Precomputed):
    """The pooled output and every stage's mean, so that no setting of the head runs it again."""

    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__("features", encoder, View(encoder.size), encoder.description)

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
        if settings.personal:
            self.raters = tuple(context.document("raters", lambda: context.train.raters()))
        if self.raters:
            self.taste = Taste(self.raters, self.head.in_features, len(self.target.names))

    def forward_head(self, rows: Rows) -> Tensor:
        return torch.tensor(self._as_ratings(self._crowd_outputs(rows)))

    def predict(self, rows: Rows) -> Rows:
        if not any(rows.get("rater", ())):
            return super().predict(rows)
        outputs, means = self._crowd_outputs(rows), slice(len(self.target.names))
        raters = rows["rater"].tolist()
        departure, leniency = self.taste.departure(self._inputs(rows), outputs[:, means], raters)
        outputs[:, means] += departure
        personal = {"rater": rows["rater"], "leniency": leniency}
        return self.as_prediction(self._as_ratings(outputs)) | personal

    def forward_with_activations(self, pixels: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        encoding = self.encoder(pixels)
        outputs = self.head(_features(encoding)[:, np.concatenate(self.blocks)])
        return encoding.inner, outputs[:, : len(self.target.names)]

    def forward_scores(self, pixels: Mapping[str, Tensor], rows: Rows) -> Tensor:
        return self.within_scale(self.forward_with_activations(pixels["features_pixels"], rows)[1])

    def fit(self, labels: Rows, batches: Batches) -> CrossValidation:
        if self.target.kind == "choices":
            return self._fit_choices(labels, batches)
        fitted = self._fit_ratings(labels, batches)
        if self.raters:
            centre, axes, components = self._principal_components(batches, COMPONENTS)
            crowd = fitted.held_out["predicted_scores"]
            self.taste.set_space(centre, axes, crowd)
            self.taste.fit_ratings(components, crowd, labels["by_rater"])
        return fitted

    def _fit_choices(self, labels: Rows, batches: Batches) -> CrossValidation:
        centre, axes, components = self._principal_components(batches, self.head.in_features)
        pairs, fold = unpack_pairs(labels["choices"], labels["key"]), self._folds(labels)(labels)
        solution = choices.solve(components, pairs, fold, self.settings.folds)
        weights = axes @ solution.weights
        self._set_head(np.append(-centre @ weights, weights)[:, None])
        # Percentiles are among the scores that this head gives.
        self.ratings = RatingSummary.of_choices(components @ solution.weights)
        self.documents["ratings"] = self.ratings.model_dump()
        if self.raters:
            crowd = solution.held_out[-1][:, None]
            self.taste.set_space(centre, axes[:, -COMPONENTS:], crowd)
            self.taste.fit_choices(components[:, -COMPONENTS:], crowd, pairs)
        # Only a pair within one fold is a pair of images that the fit which scored them never saw.
        unseen = pack_pairs(pairs.where(fold[pairs.a] == fold[pairs.b]), labels["key"])
        known = labels | {"choices": unseen}
        by_size = [known | {"predicted_scores": scores[:, None]} for scores in solution.held_out]
        return self._cross_validation(by_size, solution.penalty)

    def _fit_ratings(self, labels: Rows, batches: Batches) -> CrossValidation:
        folds, fold_of = self.settings.folds, self._folds(labels)
        sizes, head = ridge.curve_sizes(folds), self.head
        always_rated = ~np.isnan(self._outputs(labels)).any(axis=0)
        # An attribute with blank cells has rows of its own, and so a regression of its own.
        column_sets = [np.flatnonzero(always_rated), *np.flatnonzero(~always_rated)[:, None]]
        weights = np.zeros((1 + head.in_features, head.out_features))
        without_fold = np.zeros((len(sizes), folds, *weights.shape))
        penalties = np.zeros(head.out_features)
        for columns in filter(len, column_sets):
            sums = ridge.Sums.empty(folds, head.in_features, len(columns))
            for rows in batches():
                outputs = self._outputs(rows)[:, columns]
                rated = ~np.isnan(outputs[:, 0])
                sums.add(self._inputs(rows)[rated], outputs[rated], fold_of(rows)[rated])
            solution = ridge.solve(sums, [len(block) for block in self.blocks])
            weights[:, columns], penalties[columns] = solution.weights, solution.penalties
            without_fold[..., columns] = solution.weights_without_fold
        self._set_head(weights)

        by_batch = [self._out_of_fold(without_fold, fold_of(rows), rows) for rows in batches()]
        by_size = [concatenate(parts) for parts in zip(*by_batch, strict=True)]
        held_out = by_size[-1]
        self.margins[NO_TEXT] = conformal_margins(held_out["predicted_scores"], held_out["scores"])
        return self._cross_validation(by_size, float(penalties[0]))

    def _cross_validation(self, by_size: list[Rows], penalty: float) -> CrossValidation:
        folds = self.settings.folds
        curve = [
            CurvePoint(rows=round(count(rows) * size / folds), value=self.selection_value(rows))
            for size, rows in zip(ridge.curve_sizes(folds), by_size, strict=True)
        ]
        return CrossValidation(by_size[-1], curve, {"penalty": penalty})

    def _principal_components(
        self, batches: Batches, most: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features' mean [D], their strongest axes [D, K], and the rows along those [N, K]."""
        sums = ridge.Sums.empty(1, self.head.in_features, 0)
        for rows in batches():
            sums.add(self._inputs(rows), np.empty((count(rows), 0)), np.zeros(count(rows), int))
        (total,) = sums.products
        centre = total[0, 1:] / total[0, 0]
        axes = ridge.principal_axes(total, [len(block) for block in self.blocks])[:, -most:]
        return centre, axes, np.vstack([(self._inputs(rows) - centre) @ axes for rows in batches()])

    def _set_head(self, weights: np.ndarray) -> None:
        """From [1 + D, K], with the intercept first."""
        self.head.load_state_dict(
            {"bias": torch.tensor(weights[0]), "weight": torch.tensor(weights[1:].T)}
        )

    def _crowd_outputs(self, rows: Rows) -> np.ndarray:
        return self.head(self.tensor(self._inputs(rows))).detach().double().cpu().numpy()

    def _folds(self, labels: Rows) -> Callable[[Rows], np.ndarray]:
        """Each row's fold. Groups stay whole, unless there are fewer of them than folds."""
        unit = "group" if len(np.unique(labels["group"])) >= self.settings.folds else "key"
        units = np.unique(labels[unit])
        return lambda rows: np.searchsorted(units, rows[unit]) % self.settings.folds

    def _out_of_fold(self, weights: np.ndarray, fold: np.ndarray, rows: Rows) -> list[Rows]:
        """The rows as each size of fit predicts them, from weights [sizes, folds, 1 + D, K]."""
        every = weights[:, :, :1] + self._inputs(rows).astype(float) @ weights[:, :, 1:]
        known = self.truth(rows) | {"key": rows["key"], "group": rows["group"]}
        own = every[:, fold, np.arange(len(fold))]
        return [self.as_prediction(self._as_ratings(outputs)) | known for outputs in own]

    def _inputs(self, rows: Rows) -> np.ndarray:
        return rows["features"][:, np.concatenate(self.blocks)]

    def _outputs(self, rows: Rows) -> np.ndarray:
        return self.votes.encode(rows["distribution"]) if self.votes else rows["scores"]

    def _as_ratings(self, outputs: np.ndarray) -> np.ndarray:
        if not self.votes:
            return outputs
        return self.votes.decode(np.hstack([self.within_scale(outputs[:, :1]), outputs[:, 1:]]))


TASK = Quick
