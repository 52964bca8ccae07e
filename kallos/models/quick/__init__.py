"""Frozen encoders and a linear head, which is solved in closed form and cross-validated."""

import dataclasses

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from kallos.data.judgements import pack_pairs, unpack_pairs
from kallos.data.rows import Rows, count
from kallos.encoders.prompts import DEFAULT_PROMPTS, Prompts, prompt_direction
from kallos.errors import Refusal
from kallos.evaluation.calibration import RatingSummary, conformal_margins
from kallos.evaluation.evidence import CurvePoint
from kallos.models.quick import choices, flaws, ridge
from kallos.models.quick.design import Design, folds_of
from kallos.models.quick.kernel import MOST_ROWS, Kernel
from kallos.models.quick.linear import LinearScorer, LinearSettings
from kallos.models.quick.taste import COMPONENTS, Taste
from kallos.models.quick.votes import VoteCoding, typical_histograms
from kallos.tasks.context import BuildContext
from kallos.tasks.replies import NO_TEXT
from kallos.tasks.task import Batches, CrossValidation, SpoiledCopies


class QuickSettings(LinearSettings):
    folds: int = Field(5, ge=2, le=20)
    # Also learn each named rater's departure from the crowd. The bundle then holds their names.
    personal: bool = False
    # Start from what the prompts say, where the encoder has a text tower. The ratings overrule it.
    prior: bool = False
    prompts: Prompts = DEFAULT_PROMPTS
    # Teach that a blurred, dark, blown, noisy or compressed copy is worse than its original.
    flaws: bool = False


class Quick(LinearScorer):
    settings_type = QuickSettings

    def __init__(self, settings: QuickSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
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
        if settings.prior and (
            direction := context.document("prior", lambda: self._prior(context))
        ):
            self.blocks = dataclasses.replace(self.blocks, prompts=self.along_pooled(direction))
        if settings.flaws and self.target.kind == "choices":
            raise Refusal("model.flaws needs ratings, and the data set has choices between pairs.")
        self.learns_flaws = settings.flaws

    def forward_head(self, rows: Rows) -> Tensor:
        return torch.tensor(self.as_ratings(self.head_outputs(rows)))

    def predict(self, rows: Rows) -> Rows:
        if not any(rows.get("rater", ())):
            return super().predict(rows)
        outputs, means = self.head_outputs(rows), slice(len(self.target.names))
        raters = rows["rater"].tolist()
        departure, leniency = self.taste.departure(self.inputs(rows), outputs[:, means], raters)
        outputs[:, means] += departure
        personal = {"rater": rows["rater"], "leniency": leniency}
        return self.as_prediction(self.as_ratings(outputs)) | self.novelty(rows) | personal

    def fit(
        self, labels: Rows, batches: Batches, spoiled: SpoiledCopies | None = None
    ) -> CrossValidation | None:
        kernel = Kernel(self.inputs(self.sample_of(batches())), self.blocks)
        fold = folds_of(labels, folds := self.settings.folds)
        design = Design(kernel, lambda: map(self.inputs, batches()), fold, folds)
        return self.solve(labels, design, spoiled)

    def solve(
        self, labels: Rows, design: Design, spoiled: SpoiledCopies | None
    ) -> CrossValidation | None:
        if self.target.kind == "choices":
            return self._fit_choices(labels, design)
        fitted = self._fit_ratings(labels, design, spoiled)
        if self.raters:
            axes, components = design.components(COMPONENTS)
            crowd = fitted.held_out["predicted_scores"]
            self.taste.set_space(design.kernel.centre, axes, crowd)
            self.taste.fit_ratings(components, crowd, labels["by_rater"])
        return fitted

    def as_outputs(self, rows: Rows) -> np.ndarray:
        """The rows' ratings, as the head should give them."""
        return self.votes.encode(rows["distribution"]) if self.votes else rows["scores"]

    def as_ratings(self, outputs: np.ndarray) -> np.ndarray:
        if not self.votes:
            return outputs
        return self.votes.decode(np.hstack([self.within_scale(outputs[:, :1]), outputs[:, 1:]]))

    def _prior(self, context: BuildContext) -> list[float] | None:
        """Past the rows that are solved exactly, it would add nothing but the text tower's time."""
        settings, is_few = self.settings, count(context.train.ratings()) <= MOST_ROWS
        if is_few and settings.pretrained:
            return prompt_direction(context.part(settings.encoder), settings.prompts)
        return None

    def _fit_choices(self, labels: Rows, design: Design) -> CrossValidation:
        fold, centre = design.fold, design.kernel.centre
        pairs = unpack_pairs(labels["choices"], labels["key"])
        solution = choices.solve(design, pairs)
        self.set_head(np.append(-centre @ solution.slopes, solution.slopes)[:, None])
        # Percentiles are among the scores that this head gives.
        self.set_ratings(RatingSummary.of_choices(solution.scores))
        if self.raters:
            (axes, components), crowd = (
                design.components(COMPONENTS),
                solution.held_out[-1][:, None],
            )
            self.taste.set_space(centre, axes, crowd)
            self.taste.fit_choices(components, crowd, pairs)
        # Only a pair within one fold is a pair of images that the fit which scored them never saw.
        unseen = pack_pairs(pairs.where(fold[pairs.a] == fold[pairs.b]), labels["key"])
        known = labels | {"choices": unseen}
        by_size = [known | {"predicted_scores": scores[:, None]} for scores in solution.held_out]
        return self._cross_validation(by_size, solution.penalty)

    def _fit_ratings(
        self, labels: Rows, design: Design, spoiled: SpoiledCopies | None
    ) -> CrossValidation:
        solution = ridge.solve(design, self.as_outputs(labels), len(self.target.names))
        if spoiled:
            differences = self.inputs(spoiled.copies) - self.inputs(spoiled.originals)
            flaws.teach(solution, design, differences, self.ratings.spreads)
        self.set_head(solution.weights)
        known = self.truth(labels) | {"key": labels["key"], "group": labels["group"]}
        by_size = [
            self.as_prediction(self.as_ratings(outputs)) | known
            for outputs in ridge.out_of_fold(solution, design)
        ]
        held_out = by_size[-1]
        self.margins[NO_TEXT] = conformal_margins(held_out["predicted_scores"], held_out["scores"])
        return self._cross_validation(by_size, solution.penalty)

    def _cross_validation(self, by_size: list[Rows], penalty: float) -> CrossValidation:
        folds = self.settings.folds
        curve = [
            CurvePoint(rows=round(count(rows) * size / folds), value=self.selection_value(rows))
            for size, rows in zip(ridge.curve_sizes(folds), by_size, strict=True)
        ]
        return CrossValidation(by_size[-1], curve, {"penalty": penalty})


TASK = Quick
