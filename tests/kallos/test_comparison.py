import numpy as np
import pytest

from kallos.data.targets import Question, Target
from kallos.evaluation.comparison import Standing, challenger_wins, compare
from kallos.evaluation.metrics import srcc

SAME = Standing(lead=3, train_rows=80, ratings=(100, "digest"))


def simulated_gate(rows, champion, challenger, rng):
    """Two models with those SRCCs in the long run, and independent errors."""
    true = rng.normal(size=rows)

    def model(wanted):
        pearson = 2 * np.sin(np.pi * wanted / 6)
        predicted = pearson * true + np.sqrt(1 - pearson**2) * rng.normal(size=rows)
        return lambda drawn: srcc(predicted[drawn], true[drawn])

    compared = compare("srcc", np.arange(rows), model(champion), model(challenger))
    return challenger_wins(compared.better, SAME, SAME)[0]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [20, 50, 200])
def test_a_worse_model_takes_the_alias_in_at_most_one_draw_in_twenty(rows):
    rng = np.random.default_rng(rows)
    assert np.mean([simulated_gate(rows, 0.8, 0.7, rng) for _ in range(100)]) <= 0.05


def test_a_better_model_usually_wins_once_there_are_enough_rows():
    rng = np.random.default_rng(0)
    assert sum(simulated_gate(400, 0.7, 0.8, rng) for _ in range(5)) >= 4


def test_the_direction_is_the_metrics_own_and_rounding_is_no_difference():
    losses = np.random.default_rng(0).random(30)

    def better(extra, rows=30):
        first, second = (lambda at, more=more: losses[at].mean() + more for more in (0, extra))
        return compare("loss", np.arange(rows), first, second).better

    assert [better(extra) for extra in (0.1, -0.1, -1e-8)] == ["first", "second", None]
    assert better(-0.1, rows=5) is None


@pytest.mark.parametrize(
    ("better", "challenger", "wins"),
    [
        ("first", Standing(3, 800, (1000, "more")), False),
        ("second", Standing(3, 40, (50, "fewer")), True),
        ("second", Standing(0.9, 800, (1000, "more")), False),
        (None, Standing(3, 160, (200, "more")), True),
        (None, Standing(3, 80, (100, "edited")), True),
        (None, Standing(3, 40, (50, "fewer")), False),
        # The same ratings, of which more happen to have fallen into `train`.
        (None, Standing(3, 85, (100, "digest")), False),
    ],
)
def test_the_rule(better, challenger, wins):
    assert challenger_wins(better, SAME, challenger)[0] == wins


def test_a_champion_on_few_ratings_has_the_benefit_of_the_doubt():
    doubtful = Standing(0.8, 40, (50, "few"))
    noise, likewise = (Standing(lead, 48, (60, "more")) for lead in (0.2, 0.9))
    assert [challenger_wins(None, doubtful, one)[0] for one in (noise, likewise)] == [False, True]


def question(seen, scale=None):
    return Question(Target(kind="score", scale=scale), seen)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (question((1.5, 9)), question((4, 97)), False),
        (question((1, 5)), question((1, 10)), False),
        (question((1.5, 9), (1, 10)), question((0.1, 0.9)), False),
        (question((1, 5), (1, 5)), question((1, 7)), False),
        (question((2, 5), (1, 5)), question((2, 5), (0, 5)), False),
        (question((1.5, 9), (1, 10)), question((4.5, 6.5)), True),
        (question((3.2, 5.1)), question((2, 6.5)), True),
        (question((-2, 2)), question((-3, 2.5)), True),
    ],
)
def test_scales_differ_where_they_are_declared_to_or_the_ratings_show_it(one, other, same):
    assert one.is_on_the_scale_of(other) == other.is_on_the_scale_of(one) == same
