"""Logistic regression on the difference of two images' features: Bradley-Terry with a linear score.

The penalty is chosen on pairs of images that a fit never saw, and chosen again without each fold
for that fold's own predictions. N images, R features.
"""

import functools
from dataclasses import dataclass

import numpy as np

from kallos.data.judgements import Pairs
from kallos.evaluation.choices import choice_loss, minimise
from kallos.models.quick.ridge import curve_sizes

# The features' total variance is 1, so a penalty is the inverse of the scores' prior variance.
# From the strongest down, because each fit starts where the last ended.
PENALTIES = np.logspace(2, -2, 9)


@dataclass
class Solution:
    weights: np.ndarray  # [R]
    penalty: float
    # [sizes, N]: each image's score, from a fit on each of `curve_sizes` of the other folds.
    held_out: np.ndarray


def solve(x: np.ndarray, pairs: Pairs, fold: np.ndarray, folds: int) -> Solution:
    """`x` [N, R] is centred, and its columns are uncorrelated."""
    every, variances = frozenset(range(folds)), x.var(axis=0)

    @functools.cache
    def path(chosen: frozenset[int]) -> np.ndarray:
        return _path(x, variances, pairs.among(np.isin(fold, list(chosen))))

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
    return Solution(path(every)[best], float(PENALTIES[best]), held_out)


def _path(x: np.ndarray, variances: np.ndarray, pairs: Pairs) -> np.ndarray:
    """The weights at every penalty: [penalties, R]."""
    path = [np.zeros(x.shape[1])]
    for penalty in PENALTIES:

        def objective(weights: np.ndarray, penalty: float = penalty) -> tuple[float, np.ndarray]:
            loss, gradient = choice_loss(x @ weights, pairs)
            return loss + penalty * weights @ weights / 2, gradient @ x + penalty * weights

        path.append(minimise(objective, path[-1], 0.4 * len(pairs.a) * variances + penalty))
    return np.array(path[1:])
