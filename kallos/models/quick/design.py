"""The training rows as a head's solvers see them. N rows, D features, R directions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy

from kallos.data.rows import Rows, joined
from kallos.models.quick.kernel import Kernel, Variances

# As a share of the largest. A direction with less is rounding error.
_LEAST_VARIANCE = 1e-7
# Each batch is added to large sums on one thread, at a cost that its rows do not change.
_SHARDS_A_BATCH = 6


@dataclass(frozen=True)
class Design:
    # Holds the first rows, up to `kernel.MOST_ROWS`.
    kernel: Kernel
    # Reads every row's features [n, D] in batches, in order.
    read: Callable[[], Iterable[np.ndarray]]
    # [N]: each row's fold, of `folds`.
    fold: np.ndarray
    folds: int

    @property
    def is_held_whole(self) -> bool:
        return len(self.kernel.x) == len(self.fold)

    def batches(self) -> Iterable[tuple[slice, np.ndarray]]:
        """Which rows each batch has, and their standardised features."""
        if self.is_held_whole:
            yield slice(0, len(self.fold)), self.kernel.x
            return
        start = 0
        shards = ([self.kernel.standardised(shard)] for shard in self.read())
        for x in map(np.concatenate, joined(shards, _SHARDS_A_BATCH)):
            yield slice(start, start := start + len(x)), x

    def principal_axes(self, variances: Variances) -> np.ndarray:
        """[D, R]: from standardised features to components, the strongest last, whose total
        variance is about 1."""
        kernel = self.kernel
        weighting = kernel.for_each_feature(np.sqrt(variances.blocks / variances.blocks.sum()))
        sample = kernel.x * weighting
        if len(sample) >= len(weighting):
            # Every direction is kept, even one that only rows outside the sample have.
            return weighting[:, None] * np.linalg.eigh(sample.T @ sample)[1]
        values, vectors = np.linalg.eigh((sample @ sample.T).astype(float))
        kept = values > _LEAST_VARIANCE * values[-1]
        axes = sample.T @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
        if not self.is_held_whole:
            # One step of subspace iteration turns the sample's axes towards those of all the rows.
            axes *= weighting[:, None]
            turned = np.zeros_like(axes)
            for _, x in self.batches():
                turned += x.T @ (x @ axes)
            turned *= weighting[:, None]
            # NumPy's would work in double precision.
            axes = scipy.linalg.qr(turned[:, ::-1], mode="economic")[0][:, ::-1]
        return weighting[:, None] * axes

    def components(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The strongest axes [D, R] for centred features, and the rows along them [N, R]."""
        axes = self.principal_axes(self.kernel.expected_variances())[:, -most:]
        components = np.vstack([x @ axes for _, x in self.batches()]).astype(float)
        return self.kernel.scale[:, None] * axes.astype(float), components


def folds_of(labels: Rows, folds: int) -> np.ndarray:
    """Each row's fold. Groups stay whole, unless there are fewer of them than folds."""
    unit = "group" if len(np.unique(labels["group"])) >= folds else "key"
    return np.unique_inverse(labels[unit])[1] % folds
