"""What `train` and `evaluate` lead with, and what the report says."""

import base64
import re

import numpy as np
import pytest
from scipy import stats

from tests.support.local import read_csv
from tests.support.models import RANDOM_QUICK


def test_on_a_small_table_both_commands_lead_with_the_cross_validated_figure(album, cli):
    table = album(100)
    said = cli("train", *RANDOM_QUICK, "--data", table, "--name", "photos").out
    summary = cli("evaluate", "photos", "--data", table, "--json").json
    cross, headline = summary["cross_validated"], summary["headline"]
    assert summary["rows"] < 20 < 70 < cross["rows"] == headline["rows"]
    low, high = cross["intervals"]["srcc"]
    assert low < headline["value"] == cross["metrics"]["srcc"] < high
    figure = f"SRCC {headline['value']:.3f} (95% interval {low:.3f} to {high:.3f}), cross-validated"
    assert said.startswith(figure)
    assert cli("evaluate", "photos", "--data", table).out.startswith(figure)
    assert figure in cli("models").out
    sizes = [point["rows"] for point in cross["learning_curve"]]
    assert sizes == pytest.approx(np.arange(1, 5) * cross["rows"] / 5, abs=1)

    other = cli("evaluate", "photos", "--data", album(130), "--split", "all", "--json").json
    assert (other["headline"]["source"], other["headline"]["rows"]) == ("all", other["rows"])


def test_a_model_of_noise_is_said_to_be_no_better_than_chance(album, train, cli):
    train(table := album(80, score=np.random.default_rng(0).random(80)))
    assert "do not show that the model is better" in cli("evaluate", "photos", "--data", table).out


def test_data_on_another_scale_gets_only_its_ranking_measured(album, train, cli):
    train(album(40))
    percent = album(80, score=lambda table: 10 * table["score"])
    summary = cli("evaluate", "photos", "--data", percent, "--split", "all", "--json").json
    assert set(summary["metrics"]) == {"srcc", "plcc", "top_tenth"}
    assert "The scales differ" in summary["notes"][0]


def test_the_accuracy_baseline_is_the_majority_answer(album, train, cli):
    # The mean of these lies above their median, so the average rating would call every row good.
    skewed = lambda table: np.where(table["score"] > 6.5, 8 + table.index % 2, 2)  # noqa: E731
    train(table := album(150, score=skewed, split=["train"] * 100 + ["test"] * 50))
    summary = cli("evaluate", "photos", "--data", table, "--json").json
    low = np.mean([row["score"] == "2" for row in read_csv(table)[100:]])
    assert (summary["thresholds"], summary["baseline"]["accuracy"]) == ({"score": 2}, low)
    assert low > 0.5
    assert "a rating above 2 counts as good" in cli("evaluate", "photos", "--data", table).out


def test_the_report_has_a_verdict_the_ceiling_and_each_rows_prediction(album, train, cli, tmp_path):
    lines = read_csv(table := album(80))
    rng = np.random.default_rng(0)
    said = [
        f"{line['image']},{rater},{float(line['score']) + rng.normal(0, 2):.1f}"
        for line in lines
        for rater in "abc"
    ]
    table.write_text("\n".join(["image,rater,beauty", *said]))
    train(table, "--target", "beauty")
    report, out = tmp_path / "report.html", tmp_path / "rows.csv"
    arguments = ("--data", table, "--target", "beauty", "--split", "all", "--report", report)
    for _ in range(2):
        summary = cli("evaluate", "photos", *arguments, "--out", out, "--json").json
    # The scores' variance is about 3.2, and that of the mean of three raters' noise 4 / 3.
    assert summary["ceiling"] == pytest.approx((3.2 / (3.2 + 4 / 3)) ** 0.5, abs=0.07)
    page = report.read_text()
    for words in ("ranking follows", "a perfect model would get", "top tenth", "more ratings"):
        assert words in page
    assert base64.b64decode(re.search('data:text/csv;base64,([^"]*)', page)[1]) == out.read_bytes()
    predicted, rated = (
        [float(row[f"{kind}_beauty"]) for row in read_csv(out)] for kind in ("predicted", "rated")
    )
    assert stats.spearmanr(predicted, rated).statistic == pytest.approx(summary["metrics"]["srcc"])
    assert cli("evaluate", "photos", *arguments, "--out", table).code == 2
