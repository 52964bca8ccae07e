"""Choices between pairs, from the table to the prediction. The choices are synthetic."""

import itertools

import numpy as np
import pandas as pd
import pytest

import kallos
from cluster import registry
from kallos.data.judgements import Pairs, pack_pairs
from kallos.errors import Refusal
from kallos.evaluation.choices import bradley_terry, pair_accuracy
from kallos.evaluation.metrics import srcc
from tests.support.label_forms import as_csv
from tests.support.local import Local, ingest, rows_of, set_aside
from tests.support.models import RANDOM_ENCODER
from tests.support.pictures import tinted, write_distinct

HEADER = "image_a,image_b,winner\n"
COUNT = 48
REDNESS = np.array([tinted(number)[1] for number in range(COUNT)])


@pytest.fixture
def choices(album, tmp_path):
    """Every pair once, chosen by redness. One rater in five prefers blue."""
    album(COUNT)
    rng, records = np.random.default_rng(0), []
    for number, (a, b) in enumerate(itertools.combinations(range(COUNT), 2)):
        rater = ["ann", "bo", "cy", "di", "contrary"][number % 5]
        lead = (REDNESS[a] - REDNESS[b]) * (-1 if rater == "contrary" else 1) + rng.normal(0, 0.05)
        winner = "tie" if abs(lead) < 0.02 else "a" if lead > 0 else "b"
        pair = {"image_a": f"{a}.jpg", "image_b": f"{b}.jpg"}
        records.append(pair | {"winner": winner, "rater": rater})
    (table := tmp_path / "pairs.csv").write_text(as_csv(records))
    return table


def outcomes(dataset):
    ids, said = dataset.table("rows")["id"].to_pylist(), dataset.table("comparisons").to_pylist()
    return sorted((ids[c["image_a"]], ids[c["image_b"]], c["outcome"]) for c in said)


def test_every_way_of_naming_the_winner_gives_the_same_choices(ingest_text):
    pairs = (
        "images/0.png,images/1.png,{}\nimages/1.png,images/2.png,{}\nimages/0.png,images/2.png,{}"
    )
    first = ingest_text(HEADER + pairs.format("a", "b", "tie"))
    assert [outcome for *_, outcome in outcomes(first)] == [1, 0.5, 0]
    turned = (
        "images/1.png,images/0.png,b\nimages/2.png,images/0.png,Tie\nimages/2.png,images/1.png,a"
    )
    for text, options in (
        (pairs.format("Left", "RIGHT", "equal"), {}),
        (pairs.format("images/0.png", "2.png", "tie"), {}),
        (pairs.format("1", "2", "0"), {"map": {"1": "a", "2": "b", "0": "tie"}}),
        (turned, {}),
    ):
        assert (
            ingest_text(HEADER + text, **options).manifest.fingerprint == first.manifest.fingerprint
        )
    other = ingest_text(HEADER + pairs.format("b", "b", "tie"))
    assert other.manifest.fingerprint != first.manifest.fingerprint
    with pytest.raises(Refusal, match=r"holds first, second.*--map"):
        ingest_text(HEADER + pairs.format("first", "second", "tie"))


def test_a_number_is_no_side_just_because_a_file_has_it_for_a_name(ingest_text):
    text = (
        HEADER
        + "images/1.png,images/0.png,0\nimages/2.png,images/3.png,1\n"
        + "images/4.png,images/5.png,1\n"
    )
    with pytest.raises(Refusal, match="--map"):
        ingest_text(text)
    assert [outcome for *_, outcome in outcomes(ingest_text(text, map={"0": "a", "1": "b"}))] == [
        1,
        0,
        0,
    ]


def test_bad_choices_are_set_aside_with_their_lines(ingest_text):
    good = "".join(f"images/{n}.png,images/{n + 1}.png,a\n" for n in range(12))
    bad = "images/0.png,images/0.png,a\nimages/0.png,gone.png,b\nimages/0.png,images/5.png,7.png\n"
    dataset = ingest_text(HEADER + bad + good)
    assert (list(set_aside(dataset)), len(outcomes(dataset))) == ([2, 3, 4], 12)


def test_a_held_out_choice_is_never_trained_on(ingest_text):
    lines = [(0, 1, "train"), (1, 2, "train"), (0, 2, "test"), (3, 4, "test")]
    text = "".join(f"images/{a}.png,images/{b}.png,a,{split}\n" for a, b, split in lines)
    dataset = ingest_text(HEADER.replace("\n", ",split\n") + text)
    assert (dataset.manifest.splits, list(set_aside(dataset))) == (
        {"train": 3, "val": 0, "test": 2},
        [4],
    )


def test_pairs_that_share_no_image_stay_whole(ingest_text, folder):
    files = [write_distinct(folder / f"{number}.png", number) for number in range(60)]
    text = "".join(f"{a},{b},a\n" for a, b in zip(files[::2], files[1::2], strict=True))
    manifest = ingest_text(HEADER + text).manifest
    assert (manifest.straddling_choices, manifest.splits["train"] < 60) == (0, True)


def test_straddling_choices_are_counted_and_tell_training_nothing(choices, tmp_path):
    dataset = ingest(choices, tmp_path / "set")
    within = sum(n * (n - 1) // 2 for n in dataset.manifest.splits.values())
    assert dataset.manifest.straddling_choices == COUNT * (COUNT - 1) // 2 - within > 0
    split = {name: row["split"] for name, row in rows_of(dataset).items()}
    header, *lines = choices.read_text().splitlines()
    in_train = [
        line for line in lines if {split[name] for name in line.split(",")[:2]} == {"train"}
    ]
    choices.write_text("\n".join([header, *in_train]))
    with_all, alone = (
        own.select("train").labels()["scores"] for own in (dataset, ingest(choices, tmp_path / "b"))
    )
    assert with_all == pytest.approx(alone, abs=1e-3)


@pytest.mark.slow
def test_quick_learns_the_crowds_order_and_each_persons(choices, train, cli, tmp_path):
    headline = train(choices)["headline"]
    # One choice in five goes against the crowd, so 0.8 is the most that it can get.
    assert (headline["metric"], 0.65 < headline["value"] < 0.88) == ("pair_accuracy", True)
    report = tmp_path / "report.html"
    summary = cli(
        "evaluate", "photos", "--data", choices, "--split=all", "--report", report, "--json"
    ).json
    assert summary["choices"] == summary["rows"] * (summary["rows"] - 1) // 2
    assert 0.6 < summary["ceiling"] < 0.8
    assert min(summary["raters"], key=lambda rater: rater["agreement"])["rater"] == "contrary"
    assert "contrary" in report.read_text() and "mae" not in summary["metrics"]

    model = kallos.load(registry.bundle_of("photos"))
    new = [tinted(number) for number in range(100, 112)]
    redness = np.array([red for _, red in new])
    crowd, contrary = ([model.score(x, rater=who) for x, _ in new] for who in (None, "contrary"))
    for field in "score", "percentile":
        assert srcc(np.array([said[field] for said in crowd]), redness) > 0.8
    assert srcc(np.array([said["score"] for said in contrary]), redness) < -0.5

    on_ratings = cli(
        "evaluate", "photos", "--data", tmp_path / "ratings.csv", "--split=all", "--json"
    )
    assert on_ratings.json["metrics"]["srcc"] > 0.7


@pytest.mark.slow
def test_a_scorer_that_learns_by_gradient_trains_on_choices(choices, tmp_path):
    table = pd.read_csv(choices)
    held_out = sum(table[side].str.match(r"\d\.").astype(int) for side in ("image_a", "image_b"))
    table.assign(split=held_out.map({0: "train", 2: "val"})).dropna().to_csv(choices, index=False)
    values = RANDOM_ENCODER | {"train.epochs": 6, "model.image_size": 32}
    local = Local.of("nima-tiny", ingest(choices, tmp_path / "set"), values)
    local.run(tmp_path / "checkpoint")
    assert local.evidence.headline.metric == "pair_accuracy"
    assert local.task.metrics(local.task.evaluate(local.train_rows))["pair_accuracy"] > 0.68


def test_bradley_terry_recovers_the_odds_and_leaves_an_unseen_image_unrated():
    outcome = np.repeat([1, 0, 0.5], [7000, 2000, 1000])
    zeros = np.zeros(len(outcome), int)
    first, second, third = bradley_terry(Pairs(zeros, zeros + 1, outcome, zeros), 3)
    assert (first - second, np.isnan(third)) == (pytest.approx(np.log(3), abs=0.01), True)


def test_pair_accuracy_leaves_out_ties_and_absent_rows_and_counts_repeated_ones():
    keys, outcome = np.array([30, 10, 20]), np.array([1, 1, 0.5])
    pairs = Pairs(np.array([0, 0, 1]), np.array([1, 2, 2]), outcome, np.zeros(3, int))
    rows = {"key": keys, "choices": pack_pairs(pairs, keys), "predicted_scores": np.c_[[2, 1, 3]]}
    for drawn, expected in ([0, 1, 2], 1 / 2), ([0, 1], 1), ([0, 1, 1, 2], 2 / 3):
        assert pair_accuracy({name: own[drawn] for name, own in rows.items()}) == expected
