import html.parser
import json

import numpy as np
import pytest
from scipy import stats

import kallos
from kallos.errors import Refusal
from pipelines.jobs.evaluate import evaluate
from pipelines.output import tables
from pipelines.output.report import render_report
from tests.support.local import ingest, rows_of

MARKUP = "<script>alert(1)</script>"


def evaluation(zoo, recipe, dataset=None, **options):
    return evaluate(str(zoo.bundle(recipe)), dataset or zoo.data_for(recipe), **options)


def test_the_figures_are_those_of_each_test_row_scored_alone(zoo):
    summary = evaluation(zoo, "quick-tiny").summary
    predictor = kallos.load(zoo.bundle("quick-tiny"))
    rows = [row for row in rows_of(zoo.photos).values() if row["split"] == "test"]
    predicted = np.array([predictor.score(row["image"])["score"] for row in rows])
    true = np.array([np.average(range(1, 11), weights=row["target"]) for row in rows])
    metrics = summary.metrics
    assert summary.rows == len(rows)
    assert metrics["srcc"] == pytest.approx(stats.spearmanr(predicted, true).statistic, abs=1e-3)
    assert metrics["mae"] == pytest.approx(np.abs(predicted - true).mean(), abs=1e-3)
    for name in ("accuracy", "srcc", "plcc", "mae", "rmse", "emd"):
        assert summary.intervals[name][0] < metrics[name] < summary.intervals[name][1]
    assert summary.baseline["mae"] > metrics["mae"]


def test_rows_seen_in_training_are_left_out_and_counted(zoo):
    splits, summary = zoo.photos.manifest.splits, evaluation(zoo, "quick-tiny", split="all").summary
    assert (summary.seen_in_training, summary.rows) == (
        splits["train"],
        500 - splits["train"],
    )
    with pytest.raises(Refusal, match="were seen in training"):
        evaluation(zoo, "quick-tiny", split="train")


def test_overlap_with_unrated_pretraining_is_reported_and_not_left_out(zoo):
    summary = evaluation(zoo, "convmae-tiny", split="all").summary
    assert summary.rows == 500
    assert summary.seen_in_pretraining == zoo.paintings.manifest.splits["train"]


def test_hiding_every_comment_gives_the_figure_that_is_always_reported(zoo):
    usual, hidden = (evaluation(zoo, "mmmb-tiny", missing_rate=r).summary.metrics for r in (0, 1))
    assert hidden["srcc"] == pytest.approx(usual["without_comments"]["srcc"])
    assert hidden["srcc"] < usual["srcc"]


def test_attributes_get_their_mean_and_a_table(zoo):
    summary = evaluation(zoo, "aacp-tiny").summary
    each = summary.metrics["attributes"]
    assert summary.metrics["srcc"] == pytest.approx(np.mean([m["srcc"] for m in each.values()]))
    assert each["chaos"]["mse_unit"] == pytest.approx(each["chaos"]["mse"] / 100)
    assert [row[0] for row in tables.of_evaluation(summary)[-1].rows] == list(each)


def test_a_captioner_is_measured_by_bleu_and_distinct_captions(zoo):
    summary = evaluation(zoo, "captioner-tiny").summary
    assert summary.metrics["bleu4"] > summary.baseline["bleu4"]
    assert summary.metrics["distinct"] == pytest.approx(4 / summary.rows)


def test_data_with_another_target_is_refused(zoo):
    with pytest.raises(Refusal, match="The model predicts votes in 10 bins"):
        evaluation(zoo, "quick-tiny", zoo.paintings)


def test_the_report_is_one_file_in_which_users_text_stays_text(zoo, tmp_path):
    lines = [
        {"id": MARKUP + str(n), "image": str(zoo.image_for("aacp-tiny", n)), "comments": MARKUP}
        | {"score": n, "split": "test"}
        for n in range(9)
    ]
    (table := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    page = render_report(evaluation(zoo, "quick-tiny", ingest(table, tmp_path / "set"))).decode()

    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page)
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    best, worst, misses = sources[3:7], sources[7:11], sources[11:]
    assert (len({*best, *worst}), len(misses)) == (8, 8)
    assert all(source.startswith("data:image/") for source in sources)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert MARKUP in texts
