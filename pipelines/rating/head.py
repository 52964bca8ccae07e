"""`quick`'s head on the answers so far, by the code that fits it when it is registered.

N images, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kallos.data.judgements import Pairs
from kallos.evaluation.choices import are_right
from kallos.evaluation.metrics import srcc
from kallos.evaluation.rater_bias import rater_offsets
from kallos.models.quick import choices, ridge
from kallos.models.quick.design import Design
from kallos.models.quick.kernel import Blocks, Kernel, Variances
from pipelines.rating.figures import sum_up
from pipelines.rating.messages import Figures, Judgement

_FOLDS = 5


def images_of(judgements: Sequence[Judgement]) -> list[str]:
    return list(dict.fromkeys(file for judgement in judgements for file in judgement.images))


@dataclass
class Head:
    """The crowd's head. With several raters it learns from all, and is tested on one."""

    judgements: Sequence[Judgement]
    # [N, D], for `images_of(judgements)`.
    inputs: np.ndarray
    blocks: Blocks
    rater: str | None

    def __post_init__(self) -> None:
        position = {file: at for at, file in enumerate(images_of(self.judgements))}
        # For each judgement, its images' positions: [judgements, 1 or 2].
        self.images = np.array([[position[file] for file in j.images] for j in self.judgements])
        self.values = np.array([judgement.value for judgement in self.judgements])
        self.is_test = np.array([j.is_random and j.rater == self.rater for j in self.judgements])
        self.kernel = Kernel(self.inputs, self.blocks)

    @cached_property
    def design(self) -> Design:
        """The random share is dealt to the folds first, so that it is spread evenly, and so that
        a random pair lies in one fold and can be tested."""
        fold = np.full(len(self.inputs), -1)
        for turn, images in enumerate(self.images[np.argsort(~self.is_test, kind="stable")]):
            fold[images[fold[images] < 0]] = turn % _FOLDS
        return Design(self.kernel, lambda: [self.inputs], fold, _FOLDS)


class RatingsHead(Head):
    @cached_property
    def means(self) -> np.ndarray:
        """[N, 1], with each rater's harshness allowed for, as ingest does."""
        image = self.images[:, 0]
        _, rater = np.unique([j.rater or "" for j in self.judgements], return_inverse=True)
        corrected = self.values - rater_offsets(image, rater, self.values)[rater]
        return (np.bincount(image, corrected) / np.bincount(image))[:, None]

    @cached_property
    def variances(self) -> Variances:
        return self.kernel.fit_variances(np.arange(len(self.means)), self.means, with_prompts=True)

    @cached_property
    def slopes(self) -> np.ndarray:
        return self.kernel.weights(self.variances, np.arange(len(self.means)), self.means)[1:, 0]

    def figures(self) -> Figures:
        def held_out() -> np.ndarray:
            solution = ridge.solve(self.design, self.means, scores=1)
            return ridge.out_of_fold(solution, self.design)[:, self.images[:, 0], 0]

        def measure(predicted: np.ndarray, which: np.ndarray) -> float:
            return srcc(predicted[which], self.values[which])

        return sum_up(
            "srcc", held_out, measure, self.is_test, np.full(len(self.values), True), _FOLDS
        )


class ChoicesHead(Head):
    @cached_property
    def pairs(self) -> Pairs:
        a, b = self.images.T
        return Pairs(a, b, self.values, np.zeros(len(self.values), int))

    @cached_property
    def variances(self) -> Variances:
        return self.kernel.expected_variances()

    @cached_property
    def _solved(self) -> choices.Solution:
        return choices.solve(self.design, self.pairs)

    @property
    def slopes(self) -> np.ndarray:
        return self._solved.slopes

    def figures(self) -> Figures:
        def held_out() -> np.ndarray:
            return np.array([are_right(scores, self.pairs) for scores in self._solved.held_out])

        # Only a pair within one fold is a pair of images that the fit which scored them never saw.
        fold = self.design.fold
        is_unseen = (fold[self.pairs.a] == fold[self.pairs.b]) & (self.values != 0.5)
        return sum_up(
            "accuracy",
            held_out,
            lambda right, which: float(right[which].mean()),
            self.is_test & is_unseen,
            is_unseen,
            _FOLDS,
        )
