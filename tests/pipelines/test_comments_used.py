import pytest

import kallos
from tests.support.local import read_csv

GIVEN = ["the photo  is too dark", "8/10", "wow", "=what a wonderful idea"]
KEPT = ["the photo is too dark", "=what a wonderful idea"]


def test_a_prediction_lists_the_comments_that_cleaning_kept(toys):
    image, predictor = toys.image_for("mmmb-tiny"), kallos.load(toys.bundle("mmmb-tiny"))
    assert predictor.score(image, GIVEN)["comments_used"] == KEPT
    assert predictor.score(image, "wow")["comments_used"] == []
    assert "comments_used" not in kallos.load(toys.bundle("quick-tiny")).score(image, GIVEN)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_table_with_them_can_be_added_to(toys, cli, home, tmp_path, ending):
    out = tmp_path / f"scores.{ending}"
    for index, comments in enumerate([[], GIVEN, GIVEN]):
        options = [f"--comment={comment}" for comment in comments]
        image = toys.image_for("mmmb-tiny", index)
        outcome = cli("score", toys.bundle("mmmb-tiny"), image, *options, "--out", out)
        assert outcome.code == 0, outcome.err
    if ending == "csv":
        assert [row["comments_used"].splitlines() for row in read_csv(out)] == [[], KEPT, KEPT]
