"""Vote histograms as targets that a linear head can fit.

A histogram moves along the scale with its mean, which no linear map does well. So the head
predicts the mean, and how the histogram departs from the one that is typical of that mean.
"""

import numpy as np

from kallos.data.rows import Rows

_MOST_BANDS = 20
_FEWEST_ROWS_A_BAND = 10


def typical_histograms(ratings: Rows) -> list[list[float]]:
    """The average histogram of each band of means, between all votes lowest and all highest."""
    ordered = ratings["distribution"][ratings["scores"][:, 0].argsort()]
    bands = np.array_split(ordered, np.clip(len(ordered) // _FEWEST_ROWS_A_BAND, 1, _MOST_BANDS))
    lowest, *_, highest = np.eye(ordered.shape[1])
    return np.stack([lowest, *(band.mean(axis=0) for band in bands), highest]).tolist()


class VoteCoding:
    """Between histograms [B, K] and [mean, departures of the cumulative histogram] [B, K]."""

    def __init__(self, typical: list[list[float]], bins: tuple[float, ...]) -> None:
        self.bins = np.array(bins)
        self.means = np.array(typical) @ self.bins
        self.cumulative = np.cumsum(typical, axis=1)[:, :-1]

    def encode(self, histograms: np.ndarray) -> np.ndarray:
        means = histograms @ self.bins
        return np.column_stack([means, histograms.cumsum(axis=1)[:, :-1] - self._typical(means)])

    def decode(self, coded: np.ndarray) -> np.ndarray:
        typical = self._typical(coded[:, 0])
        # Departures that sum to zero leave the mean alone, and so does sorting.
        departure = coded[:, 1:] - coded[:, 1:].mean(axis=1, keepdims=True)
        cumulative = np.sort((typical + departure).clip(0, 1), axis=1)
        # Clipping moved it a little, so blend towards the end of the scale that moves it back.
        wanted, actual = typical.mean(axis=1, keepdims=True), cumulative.mean(axis=1, keepdims=True)
        end = (wanted > actual).astype(float)
        blend = np.abs(wanted - actual) / np.abs(end - actual).clip(min=1e-12)
        return np.diff(cumulative + blend * (end - cumulative), prepend=0, append=1).clip(min=0)

    def _typical(self, means: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(means, self.means, step) for step in self.cumulative.T])
