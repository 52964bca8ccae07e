"""Ridge regression from running sums, so that memory does not grow with the rows.

The penalty is chosen by cross-validation. N rows, D features, K outputs.
"""

from dataclasses import dataclass

import numpy as np

# In units of the features' total variance, summed over rows and not averaged.
PENALTIES = np.logspace(-3, 3, 25)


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
    weights_without_fold: np.ndarray  # [folds, 1 + D, K]
    penalties: np.ndarray  # [K]


def solve(sums: Sums, block_widths: list[int]) -> Solution:
    """Each output gets its own penalty. Each block of features is scaled to the same total
    variance, so that each has a say."""
    total = sums.products.sum(axis=0)
    scale = _block_scale(total, block_widths)
    paths = np.stack([_path(total - fold, scale) for fold in sums.products])
    best = np.argmin(sum(map(_squared_errors, paths, sums.products)), axis=0)
    outputs = np.arange(len(best))
    return Solution(
        weights=_path(total, scale)[best, :, outputs].T,
        weights_without_fold=paths[:, best, :, outputs].transpose(1, 2, 0),
        penalties=PENALTIES[best],
    )


def _block_scale(total: np.ndarray, block_widths: list[int]) -> np.ndarray:
    features = slice(1, 1 + sum(block_widths))
    variances = (np.diag(total)[features] - total[0, features] ** 2 / total[0, 0]) / total[0, 0]
    blocks = np.split(variances, np.cumsum(block_widths)[:-1])
    return np.repeat([(max(b.sum(), 1e-12) * len(blocks)) ** -0.5 for b in blocks], block_widths)


def _path(products: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The weights at every penalty: [penalties, 1 + D, K]."""
    width, rows = len(scale), max(products[0, 0], 1)
    means = products[0, 1:] / rows
    centred = products[1:, 1:] - rows * np.outer(means, means)
    values, vectors = np.linalg.eigh(centred[:width, :width] * np.outer(scale, scale))
    rotated = vectors.T @ (scale[:, None] * centred[:width, width:])
    slopes = scale[:, None] * (vectors @ (rotated / (values + PENALTIES[:, None])[:, :, None]))
    intercepts = means[width:] - means[:width] @ slopes
    return np.concatenate([intercepts[:, None], slopes], axis=1)


def _squared_errors(path: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The summed squared error on a fold's rows, at every penalty: [penalties, K]."""
    penalties, _, outputs = path.shape
    minus_truth = np.broadcast_to(-np.eye(outputs), (penalties, outputs, outputs))
    residual = np.concatenate([path, minus_truth], axis=1)
    return (residual * (held_out @ residual)).sum(axis=1)
