import math

import numpy as np
import pytest
import torch
from scipy import stats

from kallos.data.targets import Target
from kallos.evaluation import metrics
from kallos.evaluation.bootstrap import bootstrap_intervals
from kallos.evaluation.calibration import RatingSummary, conformal_margins
from kallos.tasks.losses import emd_loss, masked_mse


@pytest.mark.parametrize("seed", range(5))
def test_correlations_match_scipy_with_ties(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(1, 8, 200).astype(float)
    predicted = (true + rng.normal(0, 2, 200)).round(1)
    measured = metrics.score_metrics(predicted, true, threshold=4)
    assert measured["srcc"] == pytest.approx(stats.spearmanr(predicted, true).statistic)
    assert measured["plcc"] == pytest.approx(stats.pearsonr(predicted, true).statistic)


def test_errors_and_accuracy_worked_by_hand():
    measured = metrics.score_metrics(np.array([4.0, 6, 5.5, 9]), np.array([5.0, 7, 4.5, np.nan]), 5)
    assert (measured["mae"], measured["rmse"]) == (1, 1)
    # A mean of exactly 5 is not above 5.
    assert measured["accuracy"] == pytest.approx(2 / 3)


# The cumulative differences are (0.5, 0.5, 0, 0) and (1, 1, 1, 0).
PREDICTED = np.array([[0.5, 0.5, 0, 0], [1, 0, 0, 0]])
TRUE = np.array([[0, 0.5, 0.5, 0], [0, 0, 0, 1]])


def test_emd_worked_by_hand():
    assert metrics.emd(PREDICTED, TRUE) == pytest.approx((1 / 4 + 3 / 4) / 2)
    by_image = emd_loss(torch.tensor(PREDICTED), torch.tensor(TRUE)).tolist()
    assert by_image == pytest.approx([math.sqrt(0.5 / 4), math.sqrt(3 / 4)])


def test_emd_is_the_wasserstein_distance_over_the_number_of_bins():
    predicted, true = np.random.default_rng(0).dirichlet(np.ones(10), 2)
    distance = stats.wasserstein_distance(range(10), range(10), predicted, true)
    assert metrics.emd(predicted[None], true[None]) == pytest.approx(distance / 10)


def test_emd_has_a_gradient_at_zero_error():
    predicted = torch.tensor(TRUE, requires_grad=True)
    emd_loss(predicted, torch.tensor(TRUE)).sum().backward()
    assert predicted.grad.isfinite().all()


def test_an_unrated_attribute_costs_nothing():
    predicted = torch.tensor([[3.0, 9.0]], requires_grad=True)
    loss = masked_mse(predicted, torch.tensor([[1.0, math.nan]]), torch.ones(2))
    loss.sum().backward()
    assert (loss.tolist(), predicted.grad.tolist()) == ([4], [[4, 0]])


def test_a_constant_has_no_correlation_and_never_wins():
    assert math.isnan(metrics.srcc(np.ones(5), np.arange(5.0)))
    assert not metrics.improves("srcc", math.nan, -0.9)
    assert metrics.improves("srcc", -0.9, math.nan)
    assert metrics.improves("mae", 0.1, 0.2)


def test_a_metric_that_declares_no_direction_is_never_guessed_at():
    with pytest.raises(ValueError, match="kendall is not declared"):
        metrics.improves("kendall", 0.9, 0.1)


def test_bootstrap_interval_of_a_mean_is_wider_when_rows_come_in_groups():
    values = np.random.default_rng(0).normal(size=100).repeat(4)

    def width(groups):
        rows = {"value": values, "group": groups}
        return np.ptp(bootstrap_intervals(lambda r: {"m": r["value"].mean()}, rows)["m"])

    assert width(np.arange(400)) == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert width(np.arange(400) // 4) == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


def test_conformal_interval_covers_nine_in_ten_and_needs_twenty_rows():
    rng = np.random.default_rng(0)
    margin = conformal_margins(np.zeros((2000, 1)), rng.normal(size=(2000, 1)))[0]
    assert np.mean(np.abs(rng.normal(size=20_000)) <= margin) == pytest.approx(0.9, abs=0.015)
    assert conformal_margins(np.zeros((19, 1)), np.ones((19, 1))) == [None, None]


def test_percentile_places_a_score_among_the_training_ratings():
    ratings = RatingSummary.of({"scores": np.arange(1.0, 11)[:, None]})
    for interpolate in (False, True):
        assert [ratings.percentile(0, score, interpolate) for score in (0, 2.5, 11)] == [0, 20, 100]


def test_rater_agreement_is_shrout_and_fleiss_figure():
    # Their table of six targets and four judges, for which ICC(1,4) is 0.44.
    table = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    sums = ((np.array(table) ** power).sum(axis=1) for power in range(3))
    assert metrics.rater_agreement(*sums) == pytest.approx(0.44, abs=0.005)


def test_the_top_tenth_counts_ties_fairly():
    true = np.arange(20.0)
    assert [metrics.top_tenth(predicted, true) for predicted in (true, -true)] == [1, 0]
    assert metrics.top_tenth(np.r_[99, true[1:]], true) == 0.5
    assert metrics.top_tenth(np.zeros(20), true) == pytest.approx(0.1)
    # Five rows have people's best rating, and any two of them will do.
    assert metrics.top_tenth(-np.abs(true - 15.5), true.clip(max=15)) == 1


def test_histograms_with_equal_means_are_tied():
    counts = np.random.default_rng(0).multinomial(30, [0.1] * 10, 200)
    bins = np.arange(1, 11)
    means = Target(kind="votes", bins=tuple(bins.tolist())).columns(counts)["scores"]
    assert len(np.unique(means)) == len(np.unique(counts @ bins))
