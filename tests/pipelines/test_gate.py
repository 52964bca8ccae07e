"""The champion gate and `kallos compare`, through the commands."""

import numpy as np
import pytest

from cluster import registry, tracking
from cluster.executor import Executor
from pipelines.jobs import gate


def shuffled(table):
    return np.random.default_rng(0).permutation(table["score"])


def champion():
    return registry.champion_of("photos").number


def test_more_ratings_promote_and_shuffled_ones_or_another_column_do_not(album, train):
    train(album(50))
    more = train(album(150))
    assert (more["champion"], "out of fold" in more["gate"]) == (True, True), more["gate"]
    assert "95% interval" in more["gate"]
    logged = tracking.client().get_run(more["run_id"]).data
    assert logged.metrics["gate/difference_low"] < logged.metrics["gate/difference_high"]
    assert logged.tags["gate"] == more["gate"]

    for table, options, why in [
        (album(150), (), "had no more or newer ratings"),
        (album(120, "fewer.csv"), (), "had no more or newer ratings"),
        (album(170, "shuffled.csv", score=shuffled), (), "better than chance"),
        (album(170, "b.csv", calm=lambda t: 10 - t["score"]), ("--target", "calm"), "is for calm"),
        (album(170, "c.csv", score=lambda t: 10 * t["score"]), (), "is for a single score from"),
    ]:
        verdict = train(table, *options)["gate"]
        assert (champion(), why in verdict, "kallos promote" in verdict) == ("2", True, True), (
            verdict
        )

    corrected = album(150, score=lambda table: table["score"] + 0.5 * (table.index == 3))
    assert "more or newer ratings" in train(corrected)["gate"]
    assert champion() == "8"


def test_a_clearly_better_version_wins_even_on_fewer_ratings(album, train, cli):
    noisy = album(
        110,
        "noisy.csv",
        score=lambda table: np.where(table.index % 3, shuffled(table), table["score"]),
    )
    train(noisy)
    table = album(100)
    assert "is clearly better" in train(table)["gate"]
    compared = cli("compare", "photos/1", "photos/2", "--data", table, "--json").json
    assert (compared["better"], compared["models"]) == ("second", ["photos/1", "photos/2"])
    assert 0 < compared["interval"][0] < compared["difference"] < compared["interval"][1]
    assert compared["difference"] == pytest.approx(compared["second"] - compared["first"])
    assert "photos/2 is clearly better" in cli("compare", "photos", "photos/1", "--data", table).out


def test_a_new_highest_vote_does_not_block_the_gate(album, train):
    def votes(count, highest):
        whole = lambda table: table["score"].round().clip(3, highest)  # noqa: E731
        return album(count, rater="ann", score=whole)

    train(votes(60, 7))
    assert train(votes(120, 8))["champion"]


def test_promote_overrides_and_rolls_back_and_a_rerun_does_not_undo_it(album, train, cli):
    train(album(30))
    verdict, winner = train(album(60))["gate"], registry.resolve("photos/2")
    assert cli("promote", "photos", 1).out == "photos/1 is the champion, in place of photos/2.\n"
    assert (gate.judge(winner, None, Executor()), champion()) == (verdict, "1")
    refused = cli("promote", "photos", 7)
    assert (refused.code, "has no version 7" in refused.err, champion()) == (2, True, "1")
