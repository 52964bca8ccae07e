import json
import shutil

import pandas as pd
import pytest

import kallos
from kallos.predictor import Predictor
from tests.support.local import read_csv


@pytest.fixture
def pictures(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for index in range(20):
        shutil.copy(toys.image_for("quick-tiny", index), f"in/{index:02}.png")
    (tmp_path / "in" / "broken.jpg").write_text("no image")
    return tmp_path / "in"


def test_each_input_gets_a_line_and_a_bad_one_fails_alone(toys, cli, pictures):
    done = cli(
        "score", toys.bundle("quick-tiny"), "in/00.png", "gone.png", "in/broken.jpg", "--json"
    )
    good, gone, broken = done.lines
    assert good == {"image": "in/00.png"} | kallos.load(toys.bundle("quick-tiny")).score(
        "in/00.png"
    )
    assert set(good) == {
        "image",
        "model",
        "score",
        "scale",
        "percentile",
        "distribution",
    }
    assert good["score"] == pytest.approx(
        sum(p * s for s, p in enumerate(good["distribution"], 1)), abs=1e-3
    )
    assert (done.code, gone["error"]) == (3, "the image file is missing")
    assert set(broken) == {"image", "error"}


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("recipe", ["quick-tiny", "aacp-tiny"])
def test_a_file_holds_the_same_scores_and_an_error_row(toys, cli, pictures, recipe, ending):
    *expected, _ = cli("score", toys.bundle(recipe), "in", "--json").lines
    out = f"scores.{ending}"
    assert cli("score", toys.bundle(recipe), "in", "--out", out).code == 3
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(ending)
    table = read(out) if read else pd.read_json(out, lines=True)
    assert table["score"][:20].tolist() == pytest.approx([line["score"] for line in expected])
    assert table["error"].notna().tolist() == [False] * 20 + [True]


def test_a_second_run_does_only_what_is_missing(toys, cli, pictures, monkeypatch):
    def run(recipe="quick-tiny"):
        return cli("score", toys.bundle(recipe), "in", "--out", "scores.csv")

    score_rows = Predictor.score_rows

    def interrupted(predictor, rows):
        if len(rows) < 16:
            raise KeyboardInterrupt
        return score_rows(predictor, rows)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "score_rows", interrupted)
        patch.setattr(Predictor, "batch_size", 16)
        assert run().code == 130
    assert not (pictures.parent / "scores.csv").exists()
    assert "Scoring 5 of 21" in run().err
    before = {row["image"]: row["score"] for row in read_csv("scores.csv")}

    shutil.copy("in/19.png", "in/broken.jpg")
    shutil.copy("in/18.png", "in/00.png")
    (pictures / "05.png").unlink()
    again = run()
    assert (again.code, "Scoring 2 of 20" in again.err) == (0, True)
    after = {row["image"]: float(row["score"]) for row in read_csv("scores.csv")}
    before |= {"in/broken.jpg": before["in/19.png"], "in/00.png": before["in/18.png"]}
    assert after == pytest.approx({k: float(v) for k, v in before.items()}, abs=1e-3)
    assert "Scoring 20 of 20" in run("nima-tiny").err


def test_a_file_name_is_no_formula_in_the_csv(toys, cli, pictures):
    shutil.copy("in/00.png", "=1+1.png")
    assert cli("score", toys.bundle("quick-tiny"), "=1+1.png", "--out", "s.csv").code == 0
    assert read_csv("s.csv")[0]["image"] == "'=1+1.png"


def test_a_model_of_comments_needs_no_image(toys, cli):
    (line,) = cli("score", toys.bundle("bert-tiny"), "--comment", "a dull idea", "--json").lines
    assert line == {"image": None} | kallos.load(toys.bundle("bert-tiny")).score(
        comments="a dull idea"
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"x"), "damaged"),
        (lambda folder: (folder / "documents" / "target.json").unlink(), "incomplete"),
        (
            lambda folder: (folder / "bundle.json").write_text(json.dumps({"format_version": 3})),
            "format version 3, and this Kallos reads up to version 2",
        ),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(toys, cli, pictures, damage, message):
    damage(shutil.copytree(toys.bundle("quick-tiny"), pictures.parent / "bundle"))
    refused = cli("score", "./bundle", "in/00.png")
    assert (refused.code, message in refused.err, refused.out) == (2, True, "")
