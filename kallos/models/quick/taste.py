"""Each person's departure from the crowd, as a ridge regression on what the crowd leaves over.

person's score = crowd's + leniency + gain × crowd's, standardised + direction · image's features

All share one penalty, so someone with few ratings stays close to the crowd. R raters,
A attributes, K principal components of the D features, N images.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kallos.data.judgements import RATING, Pairs, rater_number, unpack
from kallos.evaluation.choices import chance_of_a

# A departure is held so close to zero that the weaker components would add nothing to it.
COMPONENTS = 256
_PENALTIES = np.logspace(-1, 4, 21)
# How many ratings the crowd's prediction is worth, beside those that an image really got.
_WORTH_OF_A_PREDICTION = 2
# How many average ratings a person's leniency starts from.
_LENIENCY_PRIOR = 1
# The size of the crowd's score as a feature, beside the components, whose total variance is 1.
_CROWD_FEATURE = 0.5
# The slope of the sigmoid at zero, which turns a surprise in chance into one in score.
_SLOPE = 0.25


class Taste(nn.Module):
    centre: Tensor
    axes: Tensor
    crowd_moments: Tensor
    leniency: Tensor
    weights: Tensor

    def __init__(self, raters: Sequence[str], features: int, attributes: int) -> None:
        super().__init__()
        self.number_of = {name: number for number, name in enumerate(raters)}
        components = min(COMPONENTS, features)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(features, components))
        self.register_buffer("crowd_moments", torch.ones(2, attributes))
        self.register_buffer("leniency", torch.zeros(len(raters), attributes))
        self.register_buffer("weights", torch.zeros(len(raters), attributes, 1 + components))

    def departure(
        self, inputs: np.ndarray, crowd: np.ndarray, raters: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's whole departure [B, A], and the leniency in it. No name is the crowd."""
        numbers = [self.number_of[name] if name else 0 for name in raters]
        is_person = np.array([[bool(name)] for name in raters])
        weights, leniency = (_array(x[numbers]) for x in (self.weights, self.leniency))
        components = (inputs - _array(self.centre)) @ _array(self.axes)
        own = weights[..., 0] * self._standardised(crowd)
        own += np.einsum("bak,bk->ba", weights[..., 1:], components)
        return (own + leniency) * is_person, leniency * is_person

    def set_space(self, centre: np.ndarray, axes: np.ndarray, crowd: np.ndarray) -> None:
        """`axes` [D, at most K] give the components. `crowd` [N, A] is predicted out of fold."""
        self.centre[:] = torch.tensor(centre)
        self.axes[:, : axes.shape[1]] = torch.tensor(axes)
        self.crowd_moments[:] = torch.tensor(np.stack([crowd.mean(0), crowd.std(0) + 1e-9]))

    def fit_ratings(self, components: np.ndarray, crowd: np.ndarray, by_rater: np.ndarray) -> None:
        rows, said = unpack(RATING, by_rater)
        for attribute in range(crowd.shape[1]):
            row, own = rows[is_own := said["attribute"] == attribute], said[is_own]
            # Where many rated an image, their mean says better than a prediction what it is worth.
            total = np.bincount(row, own["value"] - own["offset"], len(crowd))
            total = total + _WORTH_OF_A_PREDICTION * crowd[:, attribute]
            worth = total / (np.bincount(row, minlength=len(crowd)) + _WORTH_OF_A_PREDICTION)
            left_over = own["value"] - worth[row]
            x, problems = self._design(components, crowd, attribute), {}
            for number, at in self._each_rater(own["rater"]):
                leniency = left_over[at].sum() / (len(at) + _LENIENCY_PRIOR)
                self.leniency[number, attribute] = float(leniency)
                problems[number] = (row[at], None, left_over[at] - leniency)
            self._solve(attribute, x, problems)

    def fit_choices(self, components: np.ndarray, crowd: np.ndarray, pairs: Pairs) -> None:
        """One Newton step from the crowd's scores, under the logistic loss's largest curvature."""
        left_over = (pairs.outcome - chance_of_a(crowd[:, 0], pairs)) / _SLOPE
        each = self._each_rater(pairs.rater)
        problems = {number: (pairs.a[at], pairs.b[at], left_over[at]) for number, at in each}
        self._solve(0, self._design(components, crowd, 0), problems)

    def _solve(self, attribute: int, x: np.ndarray, problems: dict) -> None:
        """Each problem has a rater's rows of `x`, any rows to take from those, and the targets.

        The penalty is the one with the least leave-one-out error over all the raters.
        """
        errors, paths = np.zeros(len(_PENALTIES)), {}
        for number, (rows, minus, y) in problems.items():
            design = x[rows] if minus is None else x[rows] - x[minus]
            u, singular, v = np.linalg.svd(design, full_matrices=False)
            kept = singular**2 / (singular**2 + _PENALTIES[:, None])
            fitted, leverage = (kept * (y @ u)) @ u.T, kept @ (u**2).T
            errors += np.sum(((y - fitted) / (1 - leverage)) ** 2, axis=1)
            path = (singular * (y @ u) / (singular**2 + _PENALTIES[:, None])) @ v
            paths[number] = path.astype(np.float32)
        for number, path in paths.items():
            self.weights[number, attribute, : x.shape[1]] = torch.tensor(path[errors.argmin()])

    def _design(self, components: np.ndarray, crowd: np.ndarray, attribute: int) -> np.ndarray:
        return np.column_stack([self._standardised(crowd)[:, attribute], components])

    def _standardised(self, crowd: np.ndarray) -> np.ndarray:
        mean, spread = _array(self.crowd_moments)
        return _CROWD_FEATURE * (crowd - mean) / spread

    def _each_rater(self, raters: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each known rater's number, and the positions of what they said."""
        known = {rater_number(name): number for name, number in self.number_of.items()}
        order = np.argsort(raters, kind="stable")
        found, starts = np.unique(raters[order], return_index=True)
        for rater, positions in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            if rater in known:
                yield known[rater], positions


def _array(values: Tensor) -> np.ndarray:
    return values.double().cpu().numpy()
