import numpy as np
import pytest

from kallos.data.judgements import Pairs
from kallos.models.quick import choices, flaws, ridge
from kallos.models.quick.design import Design
from kallos.models.quick.kernel import Blocks, Kernel

FOLDS = 4


def design_of(x, widths=None, held=None, prompts=None):
    """With `held`, the kernel has only that many of the rows, as it has of a large data set."""
    x, widths = x.astype(np.float32), widths or [x.shape[1]]
    kernel = Kernel(x[:held], Blocks(widths, [1] * len(widths), prompts))
    return Design(kernel, lambda: np.array_split(x, 7), np.arange(len(x)) % FOLDS, FOLDS)


def predicted(head, x):
    return head[0] + x @ head[1:]


def error(head, x, y):
    return np.mean((predicted(head, x) - y) ** 2) / y.var()


@pytest.mark.parametrize(("rows", "held"), [(24, None), (200, None), (200, 50)])
def test_it_is_the_textbook_solution_with_few_rows_or_many(rows, held):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 40)) + 3
    y = x[:, :1] + rng.normal(size=(rows, 1))
    solution, centred = ridge.solve(design_of(x, held=held), y, 1), x - x.mean(axis=0)
    penalty = solution.penalty * x[:held].var(axis=0).sum()
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(40), centred.T @ y)
    assert solution.weights[1:] == pytest.approx(slopes, abs=1e-4)
    assert solution.weights[0] == pytest.approx(y.mean() - x.mean(0) @ slopes, abs=1e-3)


def test_a_folds_ratings_reach_neither_its_own_head_nor_its_blocks_weights():
    rng = np.random.default_rng(0)
    design = design_of(x := rng.normal(size=(80, 10)), [5, 5])
    y = x[:, :1] + 0.1 * rng.normal(size=(80, 1))
    spoiled = y + 50 * rng.normal(size=y.shape) * (design.fold == 0)[:, None]
    before, after = ridge.solve(design, y, 1), ridge.solve(design, spoiled, 1)
    assert after.penalty > 10 * before.penalty
    assert after.weights_without_fold[:, 0] == pytest.approx(before.weights_without_fold[:, 0])
    own = design.fold == 0
    expected = predicted(before.weights_without_fold[-1, 0], x[own])
    assert ridge.out_of_fold(after, design)[-1, own] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("held", [None, 60])
def test_the_ratings_find_the_block_that_matters(held):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 310))
    y = x[:, -10:].sum(axis=1, keepdims=True) + 0.3 * rng.normal(size=(400, 1))
    weighted, alike = (
        ridge.solve(design_of(x[:80], widths, held), y[:80], 1).weights
        for widths in ([100, 100, 100, 10], [310])
    )
    assert error(weighted, x[80:], y[80:]) < 0.1 < 0.5 < error(alike, x[80:], y[80:])


@pytest.mark.parametrize("held", [None, 50])
def test_each_attribute_learns_from_the_rows_that_have_it(held):
    x = np.random.default_rng(0).normal(size=(120, 6))
    y = x[:, :3] * [1, 10, 100]
    blanks = y.copy()
    blanks[::2, 1] = np.nan
    head = ridge.solve(design_of(x, held=held), blanks, 3).weights
    assert (np.abs(predicted(head, x) - y).max(axis=0) < 0.02 * y.std(axis=0)).all()


@pytest.mark.parametrize(("rows", "sign", "least"), [(6, 1, 0.6), (60, -1, 0.8)])
def test_the_prompts_help_few_ratings_and_more_overrule_them(rows, sign, least):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 200))
    y = sign * x[:, :1] + 0.3 * rng.normal(size=(500, 1))
    design = design_of(x[:rows], prompts=np.eye(200, dtype=np.float32)[0])
    head = ridge.solve(design, y[:rows], 1).weights
    assert np.corrcoef(predicted(head, x[rows:])[:, 0], y[rows:, 0])[0, 1] > least


def test_a_block_that_never_varies_has_no_say():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.normal(size=(40, 4)), 1000 + 1e-4 * rng.normal(size=(40, 4))])
    head = ridge.solve(design_of(x, [4, 4]), x[:, :1], 1).weights
    assert (head[5:] == 0).all()
    assert error(head, x, x[:, :1]) < 0.01


def test_a_flaw_is_taught_along_the_directions_that_the_ratings_leave_free():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 8)) * [1, 1, 1, 1, 1, 1, 1, 0.01]
    design, y = design_of(x), x[:, :1] + 0.1 * rng.normal(size=(100, 1))
    # The flaw raises the one feature that is rated, and one that clean rows hardly have.
    differences = np.float32([0.5, 0, 0, 0, 0, 0, 0, 3] + 0.1 * rng.normal(size=(50, 8)))
    solution = ridge.solve(design, y, 1)
    before = error(solution.weights, x, y)
    assert (differences @ solution.weights[1:] > 0).all()
    flaws.teach(solution, design, differences, [1.0])
    assert (differences @ solution.weights[1:] < 0).all()
    assert (differences @ solution.weights_without_fold[:, :, 1:] < 0).all()
    assert error(solution.weights, x, y) < before + 0.005


@pytest.mark.parametrize(("count", "sign"), [(5, 1), (400, -1)])
def test_the_prompts_help_few_choices_and_more_overrule_them(count, sign):
    rng = np.random.default_rng(0)
    x, (a, b) = rng.normal(size=(560, 100)), rng.integers(60, size=(2, count))
    pairs = Pairs(a, b, (sign * x[a, 0] > sign * x[b, 0]).astype(float), np.zeros(count, int))
    design = design_of(x[:60], prompts=np.eye(100, dtype=np.float32)[0])
    slopes = choices.solve(design, pairs).slopes
    assert np.corrcoef(x[60:] @ slopes, sign * x[60:, 0])[0, 1] > 0.7
