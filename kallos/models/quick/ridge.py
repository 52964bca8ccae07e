"""A head for ratings, and those that cross-validation needs, in memory that does not grow.

Up to `kernel.MOST_ROWS` rows are solved exactly, and each fold weighs the blocks for itself. With
more, that many weigh the blocks once, and all rows are solved from running sums along the
directions in which they differ most. N rows, D features, R directions, K outputs, F folds.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from kallos.models.quick.design import Design
from kallos.models.quick.kernel import Kernel, Variances

# In units of the features' total variance, summed over rows and not averaged.
PENALTIES = np.logspace(-3, 3, 25)


@dataclass
class Solution:
    """Weights are [1 + D, K], with the intercept first."""

    weights: np.ndarray
    # The first output's.
    penalty: float
    # [sizes, F, 1 + D, K]: for each fold, fitted on each of `curve_sizes` of the other folds.
    weights_without_fold: np.ndarray


def curve_sizes(folds: int) -> list[int]:
    """How many folds each point of the learning curve learns from. The last is all the others."""
    return sorted({math.ceil((folds - 1) * quarter / 4) for quarter in (1, 2, 3, 4)})


def solve(design: Design, y: np.ndarray, scores: int) -> Solution:
    """`y` [N, K] is NaN where a row is unrated. Its first `scores` columns are mean ratings, and
    any others are the shape of a histogram."""
    if design.is_held_whole:
        sets = [*np.arange(scores)[:, None], np.arange(scores, y.shape[1])]
        sets = list(filter(len, sets))
        parts = [_solve_exactly(design, y[:, own], with_prompts=own[0] < scores) for own in sets]
    else:
        # An attribute with blank cells has rows of its own, and so sums of its own.
        always_rated = ~np.isnan(y).any(axis=0)
        sets = list(filter(len, [np.flatnonzero(always_rated), *np.argwhere(~always_rated)]))
        axes = design.principal_axes(_mean_variances(design.kernel, y[:, :scores]))
        parts = [_solve_from_sums(design, axes, y[:, own]) for own in sets]
    order = np.argsort(np.concatenate(sets))
    return Solution(
        np.hstack([part.weights for part in parts])[:, order],
        parts[0].penalty,
        np.concatenate([part.weights_without_fold for part in parts], axis=-1)[..., order],
    )


def out_of_fold(solution: Solution, design: Design) -> np.ndarray:
    """[sizes, N, K]: each row's outputs, from the fits that never saw its fold."""
    heads, kernel = solution.weights_without_fold, design.kernel
    slopes = (heads[:, :, 1:] / kernel.scale.clip(min=1e-30)[:, None]).astype(np.float32)
    intercepts = heads[:, :, 0] + kernel.centre @ heads[:, :, 1:]
    outputs = np.zeros((len(heads), len(design.fold), heads.shape[-1]))
    for at, x in design.batches():
        for fold in range(design.folds):
            own = design.fold[at] == fold
            outputs[:, at][:, own] = intercepts[:, fold, None] + x[own] @ slopes[:, fold]
    return outputs


def _solve_exactly(design: Design, y: np.ndarray, with_prompts: bool) -> Solution:
    kernel, fold, folds = design.kernel, design.fold, design.folds
    rated, by_fold = np.flatnonzero(~np.isnan(y[:, 0])), []
    for own in range(folds):
        rows = rated[fold[rated] != own]
        variances = kernel.fit_variances(rows, y[rows], with_prompts)
        covariance = kernel.covariance(variances, x := kernel.x[rows], x)
        for size in curve_sizes(folds):
            kept = (fold[rows] - own) % folds <= size
            among_kept = covariance[np.ix_(kept, kept)]
            by_fold.append(kernel.weights(variances, rows[kept], y[rows[kept]], among_kept))
    variances = kernel.fit_variances(rated, y[rated], with_prompts)
    weights = kernel.weights(variances, rated, y[rated])
    without_fold = np.reshape(by_fold, (folds, -1, *weights.shape)).swapaxes(0, 1)
    return Solution(weights, float(variances.noise / variances.blocks.sum()), without_fold)


def _mean_variances(kernel: Kernel, scores: np.ndarray) -> Variances:
    """All attributes share one set of axes, and so one weight for each block."""
    shares = []
    for y in scores[: len(kernel.x)].T:
        rated = np.flatnonzero(~np.isnan(y))
        blocks = kernel.fit_variances(rated, y[rated, None], with_prompts=False).blocks
        shares.append(blocks / blocks.sum())
    return replace(kernel.expected_variances(with_prompts=False), blocks=np.mean(shares, axis=0))


def _solve_from_sums(design: Design, axes: np.ndarray, y: np.ndarray) -> Solution:
    """Each output gets its own penalty, by cross-validation."""
    width, folds, outputs = axes.shape[1], design.folds, np.arange(y.shape[1])
    # For each fold, the sums over its rows of the products of [1, components, outputs].
    sums = np.zeros((folds, *[1 + width + len(outputs)] * 2))
    for at, x in design.batches():
        joined = np.hstack([np.ones((len(x), 1)), x @ axes, y[at]])
        for fold, own in enumerate(sums):
            rows = joined[(design.fold[at] == fold) & ~np.isnan(y[at, 0])]
            own += rows.T @ rows
    total = sums.sum(axis=0)
    errors = [_squared_errors(_path(total - own, width), own) for own in sums]
    penalties = PENALTIES[np.argmin(np.sum(errors, axis=0), axis=0)]

    def weights(chosen: np.ndarray) -> np.ndarray:
        means, centred = _moments(np.tensordot(np.isin(range(folds), chosen % folds), sums, 1))
        slopes = np.zeros((width, len(outputs)))
        for penalty in np.unique(penalties):
            own = outputs[penalties == penalty]
            system = centred[:width, :width] + penalty * np.eye(width)
            slopes[:, own] = np.linalg.solve(system, centred[:width, width + own])
        intercepts = means[width:] - means[:width] @ slopes
        return design.kernel.as_head(intercepts, axes @ slopes.astype(axes.dtype))

    without_fold = [
        [weights(own + 1 + np.arange(size)) for own in range(folds)] for size in curve_sizes(folds)
    ]
    return Solution(weights(np.arange(folds)), float(penalties[0]), np.array(without_fold))


def _moments(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' means, and the sums of their products about those."""
    rows = max(products[0, 0], 1)
    means = products[0, 1:] / rows
    return means, products[1:, 1:] - rows * np.outer(means, means)


def _path(products: np.ndarray, width: int) -> np.ndarray:
    """The weights at every penalty, for that many features: [penalties, 1 + width, K]."""
    means, centred = _moments(products)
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
