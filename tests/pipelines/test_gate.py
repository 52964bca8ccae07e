import json

import pytest

from cluster import registry, tracking
from cluster.executor import Executor
from pipelines.jobs import gate
from tests.support.local import Local, ingest, register

pytestmark = pytest.mark.slow


@pytest.fixture
def contest(small_table, tmp_path, home):
    """Trains a version of `photos` on an altered copy of the table, and puts it to the gate."""
    rows = [json.loads(line) for line in small_table.read_text().splitlines()]

    def enter(alter=list, values=None, **options):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        (table := folder / "t.jsonl").write_text("\n".join(map(json.dumps, alter(rows))))
        dataset = ingest(table, folder / "set", images=str(small_table.parent), **options)
        version = register(
            Local.of("quick-tiny", dataset, values).save(folder / "made", "m"), "photos", folder
        )
        return gate.judge(version, dataset, Executor()), version

    return enter


def shuffled(rows):
    images = [row["image"] for row in rows[:64]]
    moved = zip(rows, images[5:] + images[:5], strict=False)
    return [row | {"image": image} for row, image in moved] + rows[64:]


def champion():
    return registry.champion_of("photos").number


def test_shuffled_ratings_do_not_win_and_a_better_model_does(contest):
    contest(lambda rows: rows[:10] + rows[64:])
    assert champion() == "1"
    verdict, _ = contest(shuffled)
    assert (champion(), "photos/1 stays champion. On 25 val rows" in verdict) == ("1", True)
    verdict, version = contest()
    assert (champion(), "photos/3 is the new champion" in verdict) == ("3", True)
    logged = tracking.client().get_run(version.run_id).data
    assert logged.metrics["gate/new_srcc"] > logged.metrics["gate/champion_srcc"]
    assert logged.tags["gate"] == verdict


def as_split(rows, split):
    return [row | {"split": split} for row in rows]


def test_the_champion_stays_where_no_fair_win_is_possible(contest):
    contest()
    for arguments, why in [
        ({}, "on a tie"),
        ({"alter": lambda rows: rows[:83]}, "Only 19 val rows are new to both"),
        # The champion trained on these.
        (
            {"alter": lambda rows: as_split(rows[:30], "val") + as_split(rows[30:], "train")},
            "Only 0",
        ),
        ({"target": ("votes_5",)}, "is for a single score"),
        ({"scale": (0, 9)}, "on 0 to 9"),
    ]:
        verdict, _ = contest(**arguments)
        assert (champion(), why in verdict) == ("1", True), verdict


def test_promote_overrides_and_rolls_back_and_a_rerun_does_not_undo_it(contest, cli):
    contest(shuffled)
    verdict, winner = contest()
    assert cli("promote", "photos", 1).out == "photos/1 is the champion, in place of photos/2.\n"
    assert (gate.judge(winner, None, None), champion()) == (verdict, "1")
    refused = cli("promote", "photos", 7)
    assert (refused.code, "has no version 7" in refused.err, champion()) == (2, True, "1")
