"""Logistic regression on the difference of two images' features: Bradley-Terry with a linear score.

The penalty is chosen on pairs of images that a fit never saw, and chosen again without each fold
for that fold's own predictions. N images, D features, R components.
"""

import functools
from dataclasses import dataclass

import numpy as np

from kallos.data.judgements import Pairs
from kallos.evaluation.choices import choice_loss, minimise
from kallos.models.quick.design import Design
from kallos.models.quick.kernel import MOST_ROWS, on_one_thread
from kallos.models.quick.ridge import curve_sizes

# The features' total variance is 1, so a penalty is the inverse of the scores' prior variance.
# From the strongest down, because each fit starts where the last ended.
PENALTIES = np.logspace(2, -2, 9)
# The prompts' score is one more component, of this spread. Its weight starts from the second,
# so that one spread of the score is at first worth half a unit of log-odds.
_PROMPTS_SPREAD, _PROMPTS_WEIGHT = 0.3, 1.6


@dataclass
class Solution:
    # [D], for centred features, and the scores [N] that they give.
    slopes: np.ndarray
    scores: np.ndarray
    penalty: float
    # [sizes, N]: each image's score, from a fit on each of `curve_sizes` of the other folds.
    held_out: np.ndarray


def solve(design: Design, pairs: Pairs) -> Solution:
    (axes, x), kernel = design.components(MOST_ROWS), design.kernel
    prompts = _PROMPTS_SPREAD * kernel.prompts
    axes = np.column_stack([axes, kernel.scale * prompts])
    x = np.column_stack([x, np.concatenate([rows @ prompts for _, rows in design.batches()])])
    expected = np.append(np.zeros(x.shape[1] - 1), _PROMPTS_WEIGHT)
    with on_one_thread():
        weights, penalty, held_out = _cross_validate(x, expected, pairs, design.fold, design.folds)
    return Solution(axes @ weights, x @ weights, penalty, held_out)


def _cross_validate(
    x: np.ndarray, expected: np.ndarray, pairs: Pairs, fold: np.ndarray, folds: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """`x` [N, R] is centred, and its columns are nearly uncorrelated."""
    every = frozenset(range(folds))

    @functools.cache
    def path(chosen: frozenset[int]) -> np.ndarray:
        return _path(x, expected, pairs.among(np.isin(fold, list(chosen))))

    def best_penalty(chosen: frozenset[int]) -> int:
        losses = np.zeros(len(PENALTIES))
        for left_out in chosen:
            unseen = pairs.among(fold == left_out)
            losses += [choice_loss(scores, unseen)[0] for scores in path(chosen - {left_out}) @ x.T]
        return int(losses.argmin()) if np.ptp(losses) else len(PENALTIES) // 2

    sizes = curve_sizes(folds)
    held_out = np.zeros((len(sizes), len(x)))
    for own in range(folds):
        penalty = best_penalty(every - {own})
        for at, size in enumerate(sizes):
            chosen = frozenset((own + step) % folds for step in range(1, size + 1))
            held_out[at, fold == own] = x[fold == own] @ path(chosen)[penalty]
    best = best_penalty(every)
    return path(every)[best], float(PENALTIES[best]), held_out


def _path(x: np.ndarray, expected: np.ndarray, pairs: Pairs) -> np.ndarray:
    """The weights at every penalty: [penalties, R]."""
    path, variances = [expected], x.var(axis=0)
    for penalty in PENALTIES:

        def objective(weights: np.ndarray, penalty: float = penalty) -> tuple[float, np.ndarray]:
            loss, gradient = choice_loss(x @ weights, pairs)
            moved = weights - expected
            return loss + penalty * moved @ moved / 2, gradient @ x + penalty * moved

        path.append(minimise(objective, path[-1], 0.4 * len(pairs.a) * variances + penalty))
    return np.array(path[1:])
