"""Harsh and lenient raters, and each person's taste. The ratings are synthetic."""

import numpy as np
import pytest

import kallos
from cluster import registry
from kallos.errors import Refusal
from kallos.evaluation.metrics import auc, srcc
from kallos.evaluation.rater_bias import rater_offsets
from tests.support.label_forms import as_csv
from tests.support.local import rows_of
from tests.support.pictures import tinted


def means(dataset):
    rows, target = rows_of(dataset), dataset.manifest.target
    values = np.array([rows[f"images/{n}.png"]["target"] for n in range(len(rows))])
    return target.columns(values)["scores"][:, 0]


@pytest.mark.parametrize("step", [1, 0.5], ids=["votes", "means"])
def test_a_harsh_and_a_lenient_rater_do_not_bias_the_images_that_they_saw(ingest_text, step):
    quality = 4 + step * (np.arange(20) % 3)
    seen = {("harsh", -2): range(12), ("lenient", 2): range(8, 20)}
    text = as_csv(
        {"image": f"images/{n}.png", "rater": rater, "score": quality[n] + offset}
        for (rater, offset), numbers in seen.items()
        for n in numbers
    )
    dataset = ingest_text(text)
    assert means(dataset) == pytest.approx(quality, abs=0.1)
    assert [r.offset for r in dataset.list_raters()] == pytest.approx([-2, 2], abs=0.1)
    assert means(ingest_text(text, raw_ratings=True))[[0, 18]].tolist() == [2, 6]


def test_where_everyone_rated_everything_the_votes_are_those_given(ingest_text):
    said = [(n, who, n % 3 + up) for n in range(9) for who, up in (("ann", 1), ("bo", 3))]
    by_rater = as_csv({"image": f"images/{n}.png", "rater": who, "score": s} for n, who, s in said)
    votes = as_csv(
        {"image": f"images/{n}.png"} | {f"votes_{v}": int(v - n % 3 in (1, 3)) for v in range(1, 6)}
        for n in range(9)
    )
    assert ingest_text(by_rater).manifest.fingerprint == ingest_text(votes).manifest.fingerprint


@pytest.mark.parametrize(("panel", "left"), [(1, 0), (12, 2)])
def test_a_lone_raters_level_is_their_own_and_a_large_panels_is_its_images(panel, left):
    image, member = (grid.ravel() for grid in np.mgrid[:80, :panel])
    rater = member + panel * (is_second := image >= 40)
    value = np.random.default_rng(0).normal(2 * is_second, 0.5)
    fair = value - rater_offsets(image, rater, value)[rater]
    assert fair[is_second].mean() - fair[~is_second].mean() == pytest.approx(left, abs=0.15)


@pytest.mark.slow
def test_quick_scores_for_the_crowd_and_for_each_person(album, train, cli, tmp_path):
    table, rng = album(50), np.random.default_rng(0)
    tastes = {"ann": (2, 6), "bo": (1, 5), "cy": (3, 6), "Dee <3": (7, -6)}
    table.write_text(
        as_csv(
            {"image": f"{n}.jpg", "rater": who}
            | {"score": round(base + slope * tinted(n)[1] + rng.normal(0, 0.3))}
            for n in range(50)
            for who, (base, slope) in tastes.items()
        )
    )
    train(table)
    model = kallos.load(registry.bundle_of("photos"))
    assert model.card.holds_rater_names
    pictures, redness = zip(*map(tinted, range(100, 112)), strict=True)
    for who, (base, slope) in tastes.items():
        scores = [model.score(picture, rater=who)["score"] for picture in pictures]
        assert np.abs(scores - (base + slope * np.array(redness))).mean() < 0.7
    crowd = [model.score(picture) for picture in pictures]
    assert srcc(np.array([said["score"] for said in crowd]), np.array(redness)) > 0.8
    row = model.prepare(pictures[0])
    plain, personal = model.score_rows([row, row | {"rater": "bo"}])
    assert plain["score"] == pytest.approx(crowd[0]["score"], abs=1e-3)
    assert (personal["rater"], "interval" in personal, "rater" in plain) == ("bo", False, False)
    with pytest.raises(Refusal, match=r"no rater 'eve'\. Its raters are Dee <3, ann, bo, cy"):
        model.score(pictures[0], rater="eve")

    (line,) = cli("score", "photos", tmp_path / "0.jpg", "--rater", "bo", "--json").lines
    assert line == {"image": line["image"]} | model.score(tmp_path / "0.jpg", rater="bo")
    assert "Its raters are" in cli("score", "photos", tmp_path, "--rater", "eve").err

    report = tmp_path / "report.html"
    summary = cli(
        "evaluate", "photos", "--data", table, "--split=all", "--report", report, "--json"
    )
    agreement = {rater["rater"]: rater["agreement"] for rater in summary.json["raters"]}
    assert agreement["Dee <3"] < -0.8 and agreement["ann"] > 0.7
    assert "<td>Dee &lt;3</td>" in report.read_text()


def test_a_two_valued_target_reports_auc_and_a_bundle_can_leave_out_names(album, train):
    table = album(40, score=[int(tinted(n)[1] > 0.3) for n in range(40)], rater="ann")
    measured = train(table, "--set", "model.personal=false")["cross_validated"]["metrics"]
    assert measured["auc"] > 0.9 and measured["accuracy"] > 0.8
    folder = registry.bundle_of("photos")
    assert not any('"ann"' in file.read_text() for file in folder.rglob("*.json"))
    with pytest.raises(Refusal, match="knows no raters"):
        kallos.load(folder).score(tinted(0)[0], rater="ann")


def test_auc_counts_a_tie_as_half():
    assert auc(np.array([1, 2, 2, 3, 9]), np.array([0, 0, 1, 1, np.nan]), 0.5) == 3.5 / 4
