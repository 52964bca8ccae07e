"""Picking: the order, bursts, copies and the contact sheet."""

import re
import shutil
import tarfile
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kallos
from benchmarks.bursts import frame
from cluster.storage import Location
from kallos.data import bursts, copies
from kallos.predictor import Predictor
from pipelines.output.score_table import ScoreTable
from tests.support.guides import FIRST_TRAINING
from tests.support.local import read_csv
from tests.support.pictures import saved, tinted


@pytest.fixture
def shoot(tmp_path, monkeypatch):
    """Eight scenes, of which the first has two more frames."""
    monkeypatch.chdir(tmp_path)
    Path("shoot").mkdir()
    rng, scenes = np.random.default_rng(0), [tinted(n)[0].resize((320, 240)) for n in range(8)]
    for name, scene in [*enumerate(scenes), ("0b", scenes[0]), ("0c", scenes[0])]:
        Path(f"shoot/{name}.jpg").write_bytes(frame(scene, rng))
    return Path("shoot")


@pytest.fixture
def pick(toys, cli, shoot):
    return lambda *more, recipe="quick-tiny": cli("score", toys.bundle(recipe), *more, "--json")


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def test_the_best_come_in_order_and_one_stands_for_its_burst(pick, shoot):
    Path("shoot/broken.jpg").write_text("no image")
    *every, _ = pick("shoot").lines
    ranked = [line["image"] for line in sorted(every, key=lambda line: -line["score"])]
    first, *others = [name for name in ranked if name.startswith("shoot/0")]
    frames = [copies.identify(Path(name).read_bytes()).perceptual_hash for name in others]
    assert not copies.near_pairs(frames[:1], frames[1:]), "these are more than copies apart"

    done = pick("shoot", "--top", 20, "--out", "all.csv")
    *picks, failed = done.lines
    assert [line["image"] for line in picks] == [name for name in ranked if name not in others]
    assert [line["rank"] for line in picks] == list(range(1, 9))
    assert {p["image"]: p["stands_for"] for p in picks if "stands_for" in p} == {first: others}
    assert (done.code, failed["image"], len(read_csv("all.csv"))) == (3, "shoot/broken.jpg", 11)
    *lowest, _ = pick("shoot", "--top", 9, "--lowest", "--keep-bursts").lines
    rising = sorted(every, key=lambda line: line["score"])
    assert [line["image"] for line in lowest] == [line["image"] for line in rising[:9]]


def test_a_pan_is_not_chained_and_blank_pictures_match_only_their_equals():
    wide = np.hstack([tinted(number)[0] for number in range(3)])
    pan = [Image.fromarray(wide[:, left : left + 96]) for left in range(0, 64, 8)]
    blanks = [Image.new("L", (40, 30), level) for level in (0, 255, 0)]
    outlines = np.array([bursts.outline(saved(picture, "PNG")) for picture in pan + blanks])
    assert list(bursts.bursts(outlines)) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 10], [9]]
    assert list(bursts.bursts(outlines[[0] * 600])) == [list(range(600))]


def test_copies_replace_nothing_and_never_displace_the_originals(pick, shoot):
    (best,) = pick("shoot", "--top", 1).lines
    name, originals = Path(best["image"]).name, contents(shoot)
    (shoot / "best").mkdir()
    (shoot / "best" / name).write_text("the user's own")
    picks = pick("shoot", "--top", 3, "--copy-to", "shoot/best").lines
    assert picks[0]["copy"].endswith(name.replace(".jpg", "-2.jpg"))
    for line in picks:
        copy, original = Path(line["copy"]), Path(line["image"])
        assert copy.read_bytes() == original.read_bytes()
        assert copy.stat().st_mtime_ns == original.stat().st_mtime_ns
    copied = contents(shoot / "best")
    assert (len(copied), copied[name]) == (4, b"the user's own")
    assert pick("shoot", "--top", 3, "--copy-to", "shoot/best").lines == picks
    assert "another folder" in pick("shoot", "--copy-to", "shoot").err
    assert (contents(shoot / "best"), contents(shoot)) == (copied, originals)


def test_a_containers_names_stay_inside_the_folder(pick, tmp_path):
    with tarfile.open("shoot.tar", "w") as tar:
        tar.add("shoot/1.jpg", "a/../../escaped.jpg")
        tar.add("shoot/2.jpg", "b/escaped.jpg")
    assert pick("shoot.tar", "--copy-to", "deep/best").code == 0
    copied = contents("deep/best")
    assert (set(copied), len(list(tmp_path.rglob("escaped*")))) == (
        {"escaped.jpg", "escaped-2.jpg"},
        2,
    )
    assert set(copied.values()) == {Path(f"shoot/{n}.jpg").read_bytes() for n in (1, 2)}


def test_several_attributes_need_a_choice(pick, toys):
    name = kallos.load(toys.bundle("aacp-tiny")).describe()["attributes"][1]
    refused = pick("shoot", "--top", 3, recipe="aacp-tiny")
    assert (refused.code, name in refused.err, "--attribute" in refused.err) == (2, True, True)
    assert "no attribute 'x'" in pick("shoot", "--attribute", "x", recipe="aacp-tiny").err
    assert "has no attributes" in pick("shoot", "--attribute", name).err
    picks = pick("shoot", "--attribute", name, "--lowest", recipe="aacp-tiny").lines
    values = [line["attributes"][name] for line in picks]
    assert (values, len(set(values)) > 1) == (sorted(values), True)


def test_the_sheet_keeps_names_as_text_and_replaces_only_a_sheet(pick, shoot):
    name = '"><script>alert(1)<script>{{ 7 }}&amp;.jpg'
    for new, old in (name, "1.jpg"), (f"b{name}", "0b.jpg"), (f"c{name}", "0c.jpg"):
        (shoot / old).rename(shoot / new)
    (shoot / f"broken{name}").write_text("no image")
    assert pick("shoot", "--report", "best.html").code == 3
    page = Path("best.html").read_text()
    assert "<script" not in page
    shown = set(map(unescape, re.findall(r"<bdi[^>]*>(.*?)</bdi>", page)))
    assert {name, f"b{name}", f"c{name}", f"shoot/broken{name}"} <= shown
    assert (page.count("<figure>"), page.count("<img "), "Stands for 2" in page) == (8, 10, True)
    assert pick("shoot/2.jpg", "--report", "best.html").code == 0
    assert pick(f"shoot/broken{name}", "--report", "best.html").code == 3
    Path("own.html").write_text("<!doctype html><title>Mine</title>")
    assert "not a contact sheet" in pick("shoot", "--report", "own.html").err


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_unfamiliar_shows_in_the_table_and_the_sheet(pick, shoot, monkeypatch, ending):
    score_rows = Predictor.score_rows

    def flagging_the_second(predictor, rows):
        replies = score_rows(predictor, rows)
        for reply in replies:
            reply.pop("unfamiliar", None)
        return [
            reply | {"unfamiliar": True} if n == 1 else reply for n, reply in enumerate(replies)
        ]

    monkeypatch.setattr(Predictor, "score_rows", flagging_the_second)
    out = f"scores.{ending}"
    pick("shoot/1.jpg", "shoot/2.jpg", "--out", out, "--report", "best.html")
    assert Path("best.html").read_text().count('alt=""><span class="unfamiliar">') == 1
    shutil.copy("shoot/3.jpg", "later.jpg")
    assert pick("later.jpg", "--out", out).code == 0
    flags = [line.get("unfamiliar") for line in ScoreTable.open(Location.of(out)).lines()]
    assert flags == [None, True, None]


@pytest.mark.slow
def test_the_guide(reader):
    reader.run(FIRST_TRAINING).follow("picking")
    best, worst = (out.splitlines() for line, out in list(reader.printed.items())[1:3])
    names = [re.match(r"\d+\. shoot/(\d+)\.jpg", line)[1] for line in best + worst]
    redness = [tinted(int(name))[1] for name in names]
    assert (len(contents("best")), np.mean(redness[:10]) > 0.7 > 0.3 > np.mean(redness[10:])) == (
        10,
        True,
    )
    assert Path("best.html").read_text().count("<figure>") == 10
