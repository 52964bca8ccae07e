"""Ridge regression as a Gaussian process, in which the ratings weigh each block of features.

rating = constant + β × the prompts' score + Σ over blocks of (weights · features) + noise

The variance of each block's weights, and the noise's, are those of the highest marginal likelihood.
Ratings are in units of their spread. N rows, D features, B blocks, K outputs.
"""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import scipy
from threadpoolctl import ThreadpoolController

# The most rows that are held and solved exactly. Time grows with their cube.
MOST_ROWS = 2048
# More rows than this change the variances little.
_MOST_ROWS_FOR_VARIANCES = 1000
# The priors of the variances are log-normal: each one's median, and its logarithm's variance.
_SIGNAL, _NOISE, _BLOCK_LOG_VARIANCE = (0.8, 1), (0.15, 1), 2
# No variance is taken further than this from its median, in logarithms.
_REACH = 5
# β's mean and standard deviation. A few dozen ratings are enough to overrule it.
_PROMPTS_MEAN, _PROMPTS_DEVIATION = 0.3, 0.25
# A block whose variance is below this share of its square holds only rounding error.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Blocks:
    """How a head's features are laid out, and what is expected of them before any rating."""

    widths: list[int]
    # Each block's expected part in the score, in any unit.
    shares: list[float]
    # [D]: the direction from the prompts for bad pictures to those for good ones.
    prompts: np.ndarray | None = None


@dataclass(frozen=True)
class Variances:
    blocks: np.ndarray  # [B]
    noise: float
    # Whether the prompts' score is a part of the model.
    with_prompts: bool


class Kernel:
    """Rows of features, centred, and with each block scaled to a total variance of 1."""

    def __init__(self, inputs: np.ndarray, blocks: Blocks) -> None:
        self.blocks = blocks
        self.starts = np.cumsum([0, *blocks.widths[:-1]])
        self.centre = inputs.mean(axis=0, dtype=float)
        self.x = inputs - self.centre.astype(np.float32)
        variances = np.add.reduceat(np.einsum("nd,nd->d", self.x, self.x), self.starts) / len(
            inputs
        )
        is_live = variances > _LEAST_VARIANCE * np.add.reduceat(self.centre**2, self.starts)
        self.scale = self.for_each_feature(np.where(is_live, variances, np.inf) ** -0.5)
        self.prompts = np.zeros_like(self.scale)
        if blocks.prompts is not None and (spread := np.std(self.x @ blocks.prompts)):
            self.prompts = (blocks.prompts / spread / self.scale.clip(min=1e-30)).astype(np.float32)
        self.x *= self.scale

    def standardised(self, inputs: np.ndarray) -> np.ndarray:
        """Other rows [N, D], in the units of `x`."""
        return (inputs - self.centre.astype(np.float32)) * self.scale

    def for_each_feature(self, by_block: np.ndarray) -> np.ndarray:
        return np.repeat(by_block, self.blocks.widths).astype(np.float32)

    def expected_variances(self, with_prompts: bool = True) -> Variances:
        """Before any rating."""
        shares = np.array(self.blocks.shares) / sum(self.blocks.shares)
        return Variances(_SIGNAL[0] * shares, _NOISE[0], with_prompts)

    def fit_variances(self, rows: np.ndarray, y: np.ndarray, with_prompts: bool) -> Variances:
        """`y` [len(rows), K] has the ratings of those rows."""
        expected = self.expected_variances(with_prompts)
        if len(rows) < 2:
            return expected
        x, y = self.x[rows[:_MOST_ROWS_FOR_VARIANCES]], y[:_MOST_ROWS_FOR_VARIANCES]
        grams = np.stack([(part @ part.T).ravel() for part in np.split(x, self.starts[1:], axis=1)])
        prompts = x @ self.prompts * with_prompts
        fixed = 1 + _PROMPTS_DEVIATION**2 * np.outer(prompts, prompts).astype(float)
        y = _in_spreads(y)[0] - _PROMPTS_MEAN * prompts[:, None]
        prior = np.array([_SIGNAL[1], _NOISE[1], *[_BLOCK_LOG_VARIANCE] * len(grams)])

        def variances_at(logs: np.ndarray) -> Variances:
            """From the logarithms of factors for all blocks, for the noise, and for each block."""
            blocks = expected.blocks * np.exp(logs[0] + logs[2:])
            return Variances(blocks, expected.noise * np.exp(logs[1]), with_prompts)

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            found = variances_at(logs)
            covariance = fixed + (found.blocks.astype(np.float32) @ grams).reshape(fixed.shape)
            loss, slope = _negative_log_likelihood(covariance + found.noise * np.eye(len(y)), y)
            by_block = found.blocks * (grams @ slope.astype(np.float32).ravel())
            gradient = np.array([by_block.sum(), found.noise * slope.trace(), *by_block])
            return loss + logs @ (logs / prior) / 2, gradient + logs / prior

        bounds, options = [(-_REACH, _REACH)] * len(prior), {"maxiter": 25, "ftol": 1e-4}
        with on_one_thread():
            best = scipy.optimize.minimize(
                objective, 0 * prior, jac=True, bounds=bounds, options=options
            )
        return variances_at(best.x)

    def covariance(self, variances: Variances, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of the scores of standardised rows, without the noise: [len(a), len(b)]."""
        return 1 + (a @ self.times_prior(variances, b.T)).astype(float)

    def times_prior(self, variances: Variances, columns: np.ndarray) -> np.ndarray:
        """The prior covariance of the weights, times [D, M]."""
        product = self.for_each_feature(variances.blocks)[:, None] * columns
        if variances.with_prompts:
            product += np.outer(_PROMPTS_DEVIATION**2 * self.prompts, self.prompts @ columns)
        return product

    def weights(
        self,
        variances: Variances,
        rows: np.ndarray,
        y: np.ndarray,
        covariance: np.ndarray | None = None,
    ) -> np.ndarray:
        """The head [1 + D, K] for the features as they came, with the intercept first.

        `covariance` is that of the rows, for a caller that has it already.
        """
        x, (y, mean, spread) = self.x[rows], _in_spreads(y)
        covariance = self.covariance(variances, x, x) if covariance is None else covariance
        expected = _PROMPTS_MEAN * variances.with_prompts * self.prompts[:, None]
        duals = np.linalg.solve(covariance + variances.noise * np.eye(len(x)), y - x @ expected)
        slopes = expected + self.times_prior(variances, x.T @ duals.astype(np.float32))
        return self.as_head(mean + spread * duals.sum(axis=0), spread * slopes)

    def as_head(self, intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """From intercepts [K] and slopes [D, K] for standardised features."""
        slopes = slopes.astype(float) * self.scale[:, None]
        return np.vstack([intercepts - self.centre @ slopes, slopes])


def on_one_thread() -> AbstractContextManager[object]:
    """For loops of small steps. NumPy and SciPy each have threads, which would spin in turn."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller finds only the libraries that are loaded.

    return ThreadpoolController()


def _in_spreads(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The standardised ratings, their means [K], and their common spread."""
    mean = y.sum(axis=0) / max(len(y), 1)
    spread = float(np.sqrt(np.sum((y - mean) ** 2) / max(y.size, 1))) or 1.0
    return (y - mean) / spread, mean, spread


def _negative_log_likelihood(covariance: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """With its gradient with respect to the covariance."""
    factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
    lower_half, _ = scipy.linalg.lapack.dpotri(factor, lower=True)
    inverse = lower_half + np.tril(lower_half, -1).T
    duals, outputs = inverse @ y, y.shape[1]
    loss = np.sum(y * duals) / 2 + outputs * np.log(factor.diagonal()).sum()
    return loss, (outputs * inverse - duals @ duals.T) / 2
