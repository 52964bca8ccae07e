"""Teaching a head that a spoiled copy is worse than its original, without saying by how much.

The head moves as little as the ratings allow, in the metric of the Gaussian process's posterior,
until each copy scores a margin below its original. A copy that already does so costs nothing.
P pairs, D features.
"""

import numpy as np
import scipy

from kallos.models.quick.design import Design
from kallos.models.quick.kernel import Kernel, on_one_thread
from kallos.models.quick.ridge import Solution

# Both in units of the ratings' spread. The slack is the standard deviation of a pair's shortfall.
_MARGIN, _SLACK = 0.5, 0.3


def teach(
    solution: Solution, design: Design, differences: np.ndarray, spreads: list[float]
) -> None:
    """Move every head's mean ratings. `differences` [P, D] are copies less their originals."""
    held = design.fold[: len(design.kernel.x)]
    by_fold = enumerate(solution.weights_without_fold.swapaxes(0, 1))
    for left_out, heads in (*by_fold, (-1, [solution.weights])):
        order = _Order(design.kernel, np.flatnonzero(held != left_out), differences)
        for head in heads:
            for score, spread in enumerate(spreads):
                head[:, score] = order.taught(head[:, score], spread)


class _Order:
    def __init__(self, kernel: Kernel, rows: np.ndarray, differences: np.ndarray) -> None:
        """`rows` are those whose ratings hold the head in place."""
        self.kernel, self.differences = kernel, differences
        variances, x, pairs = (
            kernel.expected_variances(),
            kernel.x[rows],
            differences * kernel.scale,
        )
        prior = kernel.times_prior(variances, pairs.T)
        covariance = kernel.covariance(variances, x, x) + variances.noise * np.eye(len(x))
        duals = np.linalg.solve(covariance, x @ prior).astype(np.float32)
        # [D, P]: how the weights move for a push on each pair.
        self.moves = prior - kernel.times_prior(variances, x.T @ duals)
        self.system = (pairs @ self.moves).astype(float) + _SLACK**2 * np.eye(len(pairs))

    def taught(self, head: np.ndarray, spread: float) -> np.ndarray:
        """The head [1 + D] of one score, whose ratings have that spread."""
        shortfalls = self.differences @ head[1:].astype(np.float32) / spread + _MARGIN

        def objective(pushes: np.ndarray) -> tuple[float, np.ndarray]:
            effect = self.system @ pushes
            return pushes @ (effect / 2 - shortfalls), effect - shortfalls

        start, bounds = np.zeros(len(shortfalls)), scipy.optimize.Bounds(0, np.inf)
        with on_one_thread():
            pushes = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x
        move = self.moves @ pushes.astype(np.float32)
        return head - spread * self.kernel.as_head(np.zeros(1), move[:, None])[:, 0]
