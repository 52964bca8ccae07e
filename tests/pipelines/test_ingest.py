import json
import shutil
from collections import Counter

import pytest

from cluster.data.dataset import DataSet, is_data_set
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import job, writing
from pipelines.ingest.splits import generated_split
from tests.support.local import ingest, prepared, read_csv, rows_of, set_aside
from tests.support.models import RANDOM_ENCODER
from tests.support.pictures import write_distinct

TABLE = "image,score\n" + "".join(f"images/{n}.png,{n}\n" for n in range(20))


def test_each_bad_image_is_set_aside_with_its_own_reason(ingest_text, folder, capfd):
    (folder / "images/0.png").unlink()
    (folder / "images/1.png").write_bytes(b"")
    (folder / "images/2.png").write_text("<html>")
    (folder / "images/3.png").write_bytes((folder / "images/3.png").read_bytes()[:45])
    dataset = ingest_text(TABLE)
    causes = ["is missing", "is empty", "not a readable image", "truncated or corrupt"]
    for (line, reason), expected in zip(
        set_aside(dataset).items(), enumerate(causes, 2), strict=True
    ):
        assert (line, expected[1] in reason) == (expected[0], True)
    assert len(rows_of(dataset)) == 16
    assert "Set aside 4 rows" in capfd.readouterr().err


def test_more_than_a_fifth_failing_is_refused_with_the_commonest_cause(ingest_text, folder):
    for number in range(4):
        (folder / f"images/{number}.png").unlink()
    with pytest.raises(
        Refusal, match=r"5 of 20 rows.*\(4 rows\) is that the image file is missing"
    ):
        ingest_text(TABLE.replace(",19\n", ",x\n"))
    assert not is_data_set(Location.of(folder / "set"))


def test_an_interrupted_ingest_is_no_data_set_and_harms_none(ingest_text, folder, monkeypatch):
    def interrupted_ingest(text):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(
                writing, "rejected_csv", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
            )
            ingest_text(text)

    interrupted_ingest(TABLE)
    assert not is_data_set(Location.of(folder / "set"))
    before = rows_of(ingest_text(TABLE))
    interrupted_ingest(TABLE.replace(",7\n", ",70\n"))
    assert rows_of(DataSet.open(Location.of(folder / "set"))) == before


def test_ingesting_again_replaces_its_own_files_and_leaves_other_files(ingest_text, folder):
    ingest_text(TABLE)
    (folder / "set" / "notes.txt").write_text("mine")
    (folder / "set" / "contents" / "notes.txt").write_text("mine too")
    dataset = ingest_text(TABLE.replace("images/7.png,7\n", ""))
    left = {path.name for path in (folder / "set").rglob("*") if path.is_file()}
    others = {name for name in left - dataset.file_names() if not name.startswith("index-")}
    assert others == {"manifest.json", "notes.txt", "rejected.csv"}
    # It may be passed on, and so must not hold the image that the table no longer has.
    packs = b"".join(path.read_bytes() for path in (folder / "set").rglob("*.tar"))
    assert [(folder / f"images/{n}.png").read_bytes() in packs for n in (6, 7)] == [True, False]


def test_a_folder_as_people_keep_one(tmp_path):
    names = ["a b/[1] (copy).JPG", "日本/絵.png", "label=7/x.png", "100%#?.png", "no-ending"]
    for number, name in enumerate(names):
        write_distinct(tmp_path / "in" / name, number)
    for junk in (".DS_Store", "a b/._[1] (copy).JPG", "Thumbs.db", "a b/x.xmp", "manifest.json"):
        (tmp_path / "in" / junk).write_bytes(b"\0\5\x16\7 not an image")
    dataset = ingest(tmp_path / "in", tmp_path / "split=x" / "set")
    assert (sorted(rows_of(dataset)), dataset.manifest.rejected) == (sorted(names), 0)


def test_generated_splits_keep_groups_and_copies_together_in_every_data_set(ingest_text, folder):
    lines = [
        f"{write_distinct(folder / f'{n}.png', n % 100)},{n % 100},g{n // 5}\n" for n in range(101)
    ]
    rows = list(rows_of(ingest_text("image,score,group\n" + "".join(lines))).values())
    for unit in ("group", "hash"):
        assert len({(row[unit], row["split"]) for row in rows}) == len({row[unit] for row in rows})
    fewer = rows_of(ingest_text("image,score,group\n" + "".join(lines[50:100])))
    assert all(fewer[row["id"]]["split"] == row["split"] for row in rows if row["id"] in fewer)
    shares = Counter(generated_split(str(number)) for number in range(10_000))
    assert shares == pytest.approx({"train": 8000, "val": 1000, "test": 1000}, abs=100)


def test_text_in_the_list_of_rejected_rows_is_no_formula(ingest_text):
    dataset = ingest_text(TABLE + "=HYPERLINK(1),\n")
    assert read_csv(job.rejected_file(dataset).path)[0]["item"] == "'=HYPERLINK(1)"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([(n, "train") for n in range(5)], "Too few rows to train on: the train split has 5"),
        ([(n, "train") for n in range(12)], "val split, which has 0 rows"),
        ([(3, "train")] * 12 + [(n, "val") for n in range(4)], r"constant \(all 3\)"),
        ([(n, "train") for n in range(12)] + [(3, "val")] * 4, "val split's ratings are constant"),
    ],
)
def test_what_cannot_be_learned_ingests_and_is_refused_before_training(ingest_text, lines, message):
    text = "".join(f"images/{n}.png,{score},{split}\n" for n, (score, split) in enumerate(lines))
    dataset = ingest_text("image,score,split\n" + text)
    with pytest.raises(Refusal, match=message):
        prepared("nima-tiny", dataset, RANDOM_ENCODER)


def test_a_newer_data_set_is_refused_and_never_overwritten(ingest_text, folder):
    ingest_text(TABLE)
    file = folder / "set" / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 3}))
    for attempt in (lambda: DataSet.open(Location.of(file.parent)), lambda: ingest_text(TABLE)):
        with pytest.raises(Refusal, match=r"format version 3.*Upgrade Kallos"):
            attempt()


def test_a_data_set_can_be_moved_and_outlives_its_images(ingest_text, folder):
    before = rows_of(ingest_text(TABLE))
    shutil.rmtree(folder / "images")
    assert rows_of(DataSet.open(Location.of((folder / "set").rename(folder / "moved")))) == before
