"""Choices between pairs under the model of Bradley and Terry (1952).

A is chosen over B with the chance sigmoid(score of A − score of B). A tie is half a choice each.
"""

import math
from collections.abc import Callable

import numpy as np

from kallos.data.judgements import Pairs, unpack_pairs
from kallos.data.rows import Rows

# Of a normal prior on each score, which keeps that of an image that never lost finite.
_PRIOR_VARIANCE = 1.0
_FOLDS = 10


def chance_of_a(scores: np.ndarray, pairs: Pairs) -> np.ndarray:
    return (1 + np.tanh((scores[pairs.a] - scores[pairs.b]) / 2)) / 2


def choice_loss(scores: np.ndarray, pairs: Pairs) -> tuple[float, np.ndarray]:
    """The negative log-likelihood, and its gradient for each score."""
    lead, error = scores[pairs.a] - scores[pairs.b], chance_of_a(scores, pairs) - pairs.outcome
    as_a, as_b = (np.bincount(side, error, len(scores)) for side in (pairs.a, pairs.b))
    return float(np.sum(np.logaddexp(0, lead) - pairs.outcome * lead)), as_a - as_b


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    curvature: np.ndarray,
) -> np.ndarray:
    """By L-BFGS, which needs few steps once each variable is scaled by its rough curvature."""
    from scipy import optimize  # Slow to import, and scoring never needs it.

    unit = curvature**-0.5

    def scaled(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point * unit)
        return value, gradient * unit

    return optimize.minimize(scaled, start / unit, jac=True, method="L-BFGS-B").x * unit


def bradley_terry(pairs: Pairs, images: int) -> np.ndarray:
    """Each image's most probable score. NaN for one that is in no pair."""
    counts = np.bincount(np.concatenate([pairs.a, pairs.b]), minlength=images)
    if not counts.any():
        return np.full(images, np.nan)

    def objective(scores: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = choice_loss(scores, pairs)
        return loss + scores @ scores / (2 * _PRIOR_VARIANCE), gradient + scores / _PRIOR_VARIANCE

    scores = minimise(objective, np.zeros(images), counts / 5 + 1 / _PRIOR_VARIANCE)
    return np.where(counts > 0, scores, np.nan)


def are_right(scores: np.ndarray, pairs: Pairs) -> np.ndarray:
    """1 where the image that scores higher was chosen, and a half where the scores are level.

    NaN for a tie, which no order is right or wrong about, and where a score is unknown.
    """
    said = np.sign(pairs.outcome - 0.5)
    right = (1 + said * np.sign(scores[pairs.a] - scores[pairs.b])) / 2
    return np.where(said == 0, np.nan, right)


def pair_accuracy(evaluated: Rows) -> float:
    """Over the choices between two of these rows."""
    pairs = unpack_pairs(evaluated["choices"], keys := evaluated["key"])
    right = are_right(evaluated["predicted_scores"][:, 0], pairs)
    # A bootstrap sample repeats rows. Image A brings its choices each time, and B must count too.
    _, key_number, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    weights = repeats[key_number[pairs.b]] * ~np.isnan(right)
    return float(np.nansum(right * weights) / weights.sum()) if weights.any() else math.nan


def agreement_with_others(pairs: Pairs, images: int) -> np.ndarray:
    """For each choice, `are_right` by the ranking that other people's choices give.

    Where raters are not named, by the ranking from other choices.
    """
    _, person = np.unique(pairs.rater, return_inverse=True)
    fold = np.where(pairs.rater == 0, np.arange(len(person)), person) % _FOLDS
    right = np.full(len(fold), np.nan)
    for number in np.unique(fold):
        scores = bradley_terry(pairs.where(fold != number), images)
        right[fold == number] = are_right(scores, pairs.where(fold == number))
    return right
