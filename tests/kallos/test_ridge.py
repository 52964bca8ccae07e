import numpy as np
import pytest

from kallos.models.quick import ridge

FOLDS = 4


def solved(x, y):
    sums = ridge.Sums.empty(FOLDS, x.shape[1], y.shape[1])
    sums.add(x, y, np.arange(len(x)) % FOLDS)
    return ridge.solve(sums, [x.shape[1]])


@pytest.mark.parametrize("rows", [24, 200])
def test_it_is_the_textbook_solution_with_fewer_rows_than_features_or_more(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 40)) + 3
    y = x[:, :2] + rng.normal(size=(rows, 2))
    solution, centred = solved(x, y), x - x.mean(axis=0)
    for output, penalty in enumerate(solution.penalties * x.var(axis=0).sum()):
        slopes = np.linalg.solve(
            centred.T @ centred + penalty * np.eye(40), centred.T @ y[:, output]
        )
        assert solution.weights[1:, output] == pytest.approx(slopes, abs=1e-6)
        assert solution.weights[0, output] == pytest.approx(
            y[:, output].mean() - x.mean(0) @ slopes
        )


def test_a_folds_ratings_reach_neither_its_own_weights_nor_their_penalty():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 10))
    y = x[:, :1] + 0.1 * rng.normal(size=(80, 1))
    spoiled = y + 50 * rng.normal(size=y.shape) * (np.arange(80) % FOLDS == 0)[:, None]
    before, after = solved(x, y), solved(x, spoiled)
    assert after.penalties != before.penalties
    assert after.weights_without_fold[:, 0] == pytest.approx(before.weights_without_fold[:, 0])
