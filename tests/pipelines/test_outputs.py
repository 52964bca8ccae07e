"""No output replaces an input, or a table that Kallos did not write."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.support.local import read_csv
from tests.support.pictures import write_distinct

MODEL = Path(__file__).parents[1] / "fixtures" / "format-1" / "quick"
ENDINGS = ["csv", "parquet", "jsonl"]


@pytest.fixture(autouse=True)
def shoots(tmp_path, monkeypatch, home):
    """Two folders whose files share their names."""
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_distinct(Path("ab"[number // 2], f"{number % 2}.png"), 60**number)


def read(name):
    if name.endswith("jsonl"):
        return pd.read_json(name, lines=True)
    return pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)


def write(table, name):
    if name.endswith("jsonl"):
        table.to_json(name, orient="records", lines=True)
    else:
        (table.to_csv if name.endswith("csv") else table.to_parquet)(name, index=False)


def assert_refused_and_unharmed(cli, file, *arguments):
    before = Path(file).read_bytes()
    refused = cli(*arguments)
    assert (refused.code, "would replace" in refused.err) == (2, True), refused.err
    assert Path(file).read_bytes() == before


@pytest.mark.parametrize("ending", ENDINGS)
def test_scores_never_replace_ratings(cli, ending):
    write(pd.DataFrame({"image": ["a/0.png"], "score": [4]}), out := f"ratings.{ending}")
    assert_refused_and_unharmed(cli, out, "score", MODEL, "a", "--out", out)


@pytest.mark.parametrize("ending", ENDINGS)
def test_scores_that_gained_a_column_are_the_users_table(cli, ending):
    cli("score", MODEL, "a", "--out", out := f"scores.{ending}")
    write(read(out).assign(mine=[1, 2]), out)
    assert_refused_and_unharmed(cli, out, "score", MODEL, "a", "--out", out)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_file_that_cannot_be_read_is_left_alone(cli, ending):
    Path(out := f"scores.{ending}").write_bytes(b"\xff\xfei\0m\0")
    assert_refused_and_unharmed(cli, out, "score", MODEL, "a", "--out", out)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("caches_deleted", [False, True])
def test_a_second_folder_is_added_to_the_first(cli, home, ending, caches_deleted):
    Path("a/broken.png").write_text("no image")
    cli("score", MODEL, "a", "--out", out := f"scores.{ending}")
    first = read(out)
    if caches_deleted:
        shutil.rmtree(home / "storage" / "scores")
    assert cli("score", MODEL, "b", "--out", out).code == 0
    pd.testing.assert_frame_equal(read(out)[:3], first)
    assert read(out)["image"][3:].tolist() == ["b/0.png", "b/1.png"]
    cli("score", MODEL, "a", "b", "--out", out)
    assert len(read(out)) == read(out)["image"].nunique() == 5


def test_files_of_one_name_in_two_working_folders_keep_a_row_each(cli, tmp_path, monkeypatch):
    for folder in "aba":
        monkeypatch.chdir(tmp_path / folder)
        assert cli("score", MODEL, ".", "--out", "../scores.csv").code == 0
    table = read("../scores.csv")
    assert (len(table), table["score"].nunique()) == (4, 4)


def test_an_earlier_row_that_looks_like_a_formula_is_escaped_once(cli, home):
    shutil.copy("a/0.png", "=1.png")
    for source in ("=1.png", "b", "=1.png", "b"):
        assert cli("score", MODEL, source, "--out", "s.csv").code == 0
        shutil.rmtree(home / "storage" / "scores")
    assert [row["image"] for row in read_csv("s.csv")] == ["'=1.png", "b/0.png", "b/1.png"]


def test_a_heat_map_never_replaces_its_image_under_another_name(cli):
    Path("link").symlink_to("a")
    arguments = ("explain", MODEL, "a/0.png", "--out", "link/0.png")
    assert_refused_and_unharmed(cli, "a/0.png", *arguments)


def test_an_attention_picture_never_replaces_an_input(cli):
    shutil.copy("b/0.png", taken := "a/1-0.attention.png")
    arguments = ("caption", MODEL.with_name("mmmb"), "a", "--attention", "a")
    assert_refused_and_unharmed(cli, taken, *arguments)


ROW = {"label": "Quick", "model": "m", "published": [1]}


@pytest.mark.parametrize(
    "step",
    [
        {"score": {"model": "m", "paths": ["a"], "out": "ratings.csv"}},
        {"evaluate": {"model": "m", "data": "ratings.csv", "report": "ratings.csv"}},
        {"table": {"title": "T", "data": "x", "metrics": ["srcc"], "rows": [ROW]}},
    ],
    ids=["score", "evaluate", "table"],
)
def test_no_step_of_a_pipeline_replaces_ratings(cli, step):
    Path("ratings.csv").write_text("image,score\na/0.png,4\n")
    if "table" in step:
        step = {"table": step["table"] | {"out": "ratings.csv"}}
    Path("p.yaml").write_text(yaml.safe_dump({"steps": {"only": step}}))
    assert_refused_and_unharmed(cli, "ratings.csv", "pipeline", "p.yaml")


def test_a_report_never_replaces_another_page(cli):
    Path("index.html").write_text("<!doctype html><table>")
    arguments = ("--data", MODEL.with_name("data-set"), "--report", "index.html")
    assert_refused_and_unharmed(cli, "index.html", "evaluate", MODEL, *arguments)
