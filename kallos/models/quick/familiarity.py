"""Whether a picture is like those that a head learned from.

A picture's profile says, for each block of features, how far it lies along the training rows' main
axes and how far off them, and has its contrast. Pictures of another kind may be no further away
than odd ones of the same kind, but their profiles have another shape. So the test is the profile's
Mahalanobis distance. N rows, D features, P entries of a profile.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

_AXES = 16
_FOLDS = 5
_MOST_ROWS = 1000
# About this share of pictures like the training rows is called unfamiliar.
_FALSE_ALARMS = 0.01
# Added to the profiles' correlations, which a few hundred rows do not pin down.
_SHRINKAGE = 0.3
# Added to each feature's variance, as a share of its block's mean, so that a dead one has no say.
_VARIANCE_FLOOR = 0.1
_TINY = 1e-12


class Familiarity(nn.Module):
    centre: Tensor
    scale: Tensor
    axes: Tensor
    usual: Tensor
    whitening: Tensor
    limit: Tensor

    def __init__(self, blocks: Sequence[np.ndarray], contrast: np.ndarray) -> None:
        """Both are positions in the column of features."""
        super().__init__()
        self.positions, self.contrast = np.concatenate(blocks), contrast
        ends = itertools.accumulate(map(len, blocks), initial=0)
        # Each block's part of `positions`, and of the buffers.
        self.blocks = [slice(*pair) for pair in itertools.pairwise(ends)]
        features, entries = len(self.positions), 2 * len(blocks) + len(contrast)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("axes", torch.zeros(features, _AXES))
        self.register_buffer("usual", torch.zeros(entries))
        self.register_buffer("whitening", torch.zeros(entries, entries))
        self.register_buffer("limit", torch.ones(()))

    def distances(self, features: np.ndarray) -> np.ndarray:
        centre, scale, axes, usual, whitening = (
            values.cpu().numpy()
            for values in (self.centre, self.scale, self.axes, self.usual, self.whitening)
        )
        profiles = self._profiles(features, centre, scale, axes)
        return np.linalg.norm((profiles - usual) @ whitening, axis=1)

    def are_unfamiliar(self, distances: np.ndarray) -> np.ndarray:
        return distances > float(self.limit)

    def fit(self, features: np.ndarray, groups: np.ndarray) -> None:
        """The limit comes from rows whose group neither step had seen, as a caller's will be."""
        features, groups = features[:_MOST_ROWS], np.unique_inverse(groups[:_MOST_ROWS])[1]
        fold = (groups if groups.max() + 1 >= _FOLDS else np.arange(len(groups))) % _FOLDS
        held_out = [fold == own for own in np.unique(fold)]
        profiles, distances = np.zeros((len(fold), len(self.usual))), np.zeros(len(fold))
        for own in held_out:
            profiles[own] = self._profiles(features[own], *self._space(features[~own]))
        for own in held_out:
            usual, whitening = _whitening(profiles[~own])
            distances[own] = np.linalg.norm((profiles[own] - usual) @ whitening, axis=1)
        fitted = (*self._space(features), *_whitening(profiles), _limit(distances))
        for buffer, values in zip(self.buffers(), fitted, strict=True):
            buffer.copy_(torch.tensor(values))

    def allow(self, distances: np.ndarray) -> None:
        """Widen the limit to hold these, from an encoder that has changed since `fit`."""
        self.limit.clamp_(min=_limit(distances))

    def _space(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centre [D], the scale [D], and each block's axes [D, _AXES]."""
        centre = (x := features.take(self.positions, axis=1)).mean(axis=0)
        scales, axes = [], []
        for own in self.blocks:
            block = x[:, own] - centre[own]
            variance = np.mean(block**2, axis=0)
            scales.append((variance + _VARIANCE_FLOOR * variance.mean() + _TINY) ** -0.5)
            axes.append(_main_axes(block * scales[-1]))
        return centre, np.concatenate(scales), np.vstack(axes)

    def _profiles(
        self, features: np.ndarray, centre: np.ndarray, scale: np.ndarray, axes: np.ndarray
    ) -> np.ndarray:
        squares = []
        # A block at a time stays in the CPU's cache.
        for own in self.blocks:
            block = (features.take(self.positions[own], axis=1) - centre[own]) * scale[own]
            along = np.sum((block @ axes[own]) ** 2, axis=1)
            squares += [along, np.vecdot(block, block) - along]
        # The contrasts rise and fall together, so what tells is how much each reduction loses.
        contrast = np.diff(features[:, self.contrast], prepend=0)
        return np.hstack([np.log1p(np.column_stack(squares).clip(min=0)), contrast])


def _main_axes(x: np.ndarray) -> np.ndarray:
    """[D, _AXES], by subspace iteration. A quarter as many as rows or features at most."""
    axes = np.zeros((x.shape[1], _AXES), np.float32)
    if wanted := min(_AXES, min(x.shape) // 4):
        found = x[:wanted].T
        for _ in range(4):
            found = np.linalg.qr(x.T @ (x @ found))[0]
        axes[:, :wanted] = found
    return axes


def _whitening(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their mean [P], and the matrix [P, P] after which distances from it are Mahalanobis's."""
    usual, spread = profiles.mean(axis=0), profiles.std(axis=0) + 1e-3
    standardised = (profiles - usual) / spread
    correlations = standardised.T @ standardised / len(profiles) + _SHRINKAGE * np.eye(len(usual))
    return usual, np.linalg.cholesky(np.linalg.inv(correlations)) / spread[:, None]


def _limit(distances: np.ndarray) -> float:
    """Few rows show little of the tail, so they get a wider margin."""
    return float(np.quantile(distances, 1 - _FALSE_ALARMS) * (1 + len(distances) ** -0.5))
