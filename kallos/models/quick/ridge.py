"""Ridge regression from running sums, so that memory does not grow with the rows.

The penalty is chosen by cross-validation, and chosen again without each fold for that fold's own
predictions. N rows, D features, K outputs, F folds.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# In units of the features' total variance, summed over rows and not averaged.
PENALTIES = np.logspace(-3, 3, 25)
# As a share of the largest. A direction with less is rounding error.
_LEAST_VARIANCE = 1e-10


@dataclass
class Sums:
    """Sums over rows of products of [1, features, outputs], for each fold."""

    features: int
    products: np.ndarray  # [folds, 1 + D + K, 1 + D + K]

    @classmethod
    def empty(cls, folds: int, features: int, outputs: int) -> "Sums":
        side = 1 + features + outputs
        return cls(features, np.zeros((folds, side, side)))

    def add(self, x: np.ndarray, y: np.ndarray, fold: np.ndarray) -> None:
        joined = np.hstack([np.ones((len(x), 1)), x, y])
        for index in np.unique(fold):
            self.products[index] += joined[fold == index].T @ joined[fold == index]


@dataclass
class Solution:
    """Weights are [1 + D, K], with the intercept first."""

    weights: np.ndarray
    penalties: np.ndarray  # [K]
    # [sizes, F, 1 + D, K]: for each fold, fitted on each of `curve_sizes` of the other folds.
    weights_without_fold: np.ndarray


def curve_sizes(folds: int) -> list[int]:
    """How many folds each point of the learning curve learns from. The last is all the others."""
    return sorted({math.ceil((folds - 1) * quarter / 4) for quarter in (1, 2, 3, 4)})


def solve(sums: Sums, block_widths: list[int]) -> Solution:
    """Each output gets its own penalty. Each block of features is scaled to the same total
    variance, so that each has a say."""
    basis = principal_axes(sums.products.sum(axis=0), block_widths)
    width, folds = basis.shape[1], len(sums.products)
    reduced = [_in_basis(products, basis) for products in sums.products]
    outputs, every = np.arange(len(reduced[0]) - 1 - width), frozenset(range(folds))

    @functools.cache
    def path(chosen: frozenset[int]) -> np.ndarray:
        return _path(np.sum([reduced[fold] for fold in chosen], axis=0), width)

    def best_penalties(chosen: frozenset[int]) -> np.ndarray:
        if len(chosen) == 1:
            return np.full(len(outputs), len(PENALTIES) // 2)
        errors = [_squared_errors(path(chosen - {fold}), reduced[fold]) for fold in chosen]
        return np.argmin(np.sum(errors, axis=0), axis=0)

    def weights(chosen: Iterable[int], penalties: np.ndarray) -> np.ndarray:
        found = path(frozenset(chosen))[penalties, :, outputs].T
        return np.vstack([found[:1], basis @ found[1:]])

    best, inner = best_penalties(every), [best_penalties(every - {fold}) for fold in range(folds)]
    without_fold = [
        [weights((fold + 1 + np.arange(size)) % folds, inner[fold]) for fold in range(folds)]
        for size in curve_sizes(folds)
    ]
    return Solution(weights(every, best), PENALTIES[best], np.array(without_fold))


def principal_axes(total: np.ndarray, block_widths: list[int]) -> np.ndarray:
    """[D, R]: the scaled directions in which the rows differ, the strongest last. There are
    fewer than rows, so on a small data set each of the many fits that follow is quick."""
    scale, side = _block_scale(total, block_widths), 1 + sum(block_widths)
    centred = total[1:side, 1:side] - np.outer(total[0, 1:side], total[0, 1:side]) / total[0, 0]
    values, vectors = np.linalg.eigh(centred * np.outer(scale, scale))
    return scale[:, None] * vectors[:, values >= _LEAST_VARIANCE * values[-1]]


def _in_basis(products: np.ndarray, basis: np.ndarray) -> np.ndarray:
    end = 1 + len(basis)
    for _ in ("rows", "columns"):
        products = np.vstack([products[:1], basis.T @ products[1:end], products[end:]]).T
    return products


def _block_scale(total: np.ndarray, block_widths: list[int]) -> np.ndarray:
    features = slice(1, 1 + sum(block_widths))
    variances = (np.diag(total)[features] - total[0, features] ** 2 / total[0, 0]) / total[0, 0]
    blocks = np.split(variances, np.cumsum(block_widths)[:-1])
    return np.repeat([(max(b.sum(), 1e-12) * len(blocks)) ** -0.5 for b in blocks], block_widths)


def _path(products: np.ndarray, width: int) -> np.ndarray:
    """The weights at every penalty, for that many features: [penalties, 1 + width, K]."""
    rows = max(products[0, 0], 1)
    means = products[0, 1:] / rows
    centred = products[1:, 1:] - rows * np.outer(means, means)
    values, vectors = np.linalg.eigh(centred[:width, :width])
    rotated = vectors.T @ centred[:width, width:]
    slopes = vectors @ (rotated / (values + PENALTIES[:, None])[:, :, None])
    intercepts = means[width:] - means[:width] @ slopes
    return np.concatenate([intercepts[:, None], slopes], axis=1)


def _squared_errors(path: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The summed squared error on a fold's rows, at every penalty: [penalties, K]."""
    penalties, _, outputs = path.shape
    minus_truth = np.broadcast_to(-np.eye(outputs), (penalties, outputs, outputs))
    residual = np.concatenate([path, minus_truth], axis=1)
    return (residual * (held_out @ residual)).sum(axis=1)
