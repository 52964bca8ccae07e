"""Labels without a table, in words, in wide tables and in containers."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.data.containers import read_images
from cluster.data.dataset import DataSet
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.ingest import job
from pipelines.ingest.listing import IngestOptions
from tests.support.label_forms import (
    as_csv,
    as_parquet,
    as_tar,
    containers,
    distinct,
    label_studio,
    write_files,
    xmp,
)
from tests.support.local import ingest, read_csv, rows_of

IMAGES = {f"p{n}.png": distinct(n) for n in range(8)}
WORDS = {"awful": "1", "poor": "2", "fair": "3", "quite good": "4", "superb": "5"}
STARS = st.lists(st.integers(1, 5), min_size=len(IMAGES), max_size=len(IMAGES))


@pytest.fixture
def ingest_files(tmp_path):
    """The source is the folder, or the file in it that is named `table`."""

    def run(files, **options):
        folder = write_files(Path(tempfile.mkdtemp(dir=tmp_path)), files)
        source = next(folder.glob("table.*"), folder)
        return ingest(source, folder.with_suffix(".set"), **options)

    return run


def ratings_of(dataset):
    return {name: row["target"][0] for name, row in rows_of(dataset).items()}


@settings(max_examples=3)
@given(STARS)
def test_one_persons_ratings_give_one_fingerprint_in_every_form(ingest_files, stars):
    rated = dict(zip(IMAGES, stars, strict=True))
    records = [{"image": name, "score": score} for name, score in rated.items()]
    in_words = [r | {"score": list(WORDS)[r["score"] - 1].title()} for r in records]
    sidecars = {f"{name}.xmp": xmp(f'xmp:Rating="{score}"') for name, score in rated.items()}
    forms = [
        *((files, {}) for files in containers(IMAGES, records).values()),
        (IMAGES | {"table.csv": as_csv(in_words)}, {"map": WORDS}),
        (IMAGES | sidecars, {"format": "xmp"}),
        ({f"{rated[n]} stars/{n}": data for n, data in IMAGES.items()}, {"format": "folders"}),
    ]
    expected = ingest_files(IMAGES | {"table.csv": as_csv(records)})
    assert ratings_of(expected) == rated
    for files, options in forms:
        assert ingest_files(files, **options).manifest.fingerprint == expected.manifest.fingerprint


@settings(max_examples=2)
@given(STARS, STARS)
def test_two_peoples_ratings_give_one_fingerprint_in_every_form(ingest_files, ann, bo):
    wide = [{"image": n, "Ann": a, "Bo": b} for n, a, b in zip(IMAGES, ann, bo, strict=True)]
    wide[0]["Bo"] = None
    long = [
        {"image": row["image"], "rater": who, "score": row[who]}
        for row in wide
        for who in ("Ann", "Bo")
        if row[who]
    ]
    survey = [
        {"Time": "noon"} | {f"Like it? [{row['image']}]": row[who] for row in wide}
        for who in ("Ann", "Bo")
    ]
    exported = [
        {"annotation_id": n, "annotator": r["rater"], "image": r["image"]}
        | {"stars": json.dumps([{"rating": r["score"]}])}
        for n, r in enumerate(long)
    ]
    forms = [
        (IMAGES | {"table.csv": as_csv(wide)}, {"raters": ("ann", "bo")}),
        (IMAGES | {"table.csv": as_csv(survey)}, {}),
        (IMAGES | {"table.csv": as_csv(exported)}, {}),
        (IMAGES | {"table.json": label_studio(long)}, {}),
        *((containers(IMAGES, long)[form], {}) for form in ("bare bytes", "tars")),
    ]
    expected = ingest_files(IMAGES | {"table.csv": as_csv(long)}).manifest.fingerprint
    for files, options in forms:
        assert ingest_files(files, **options).manifest.fingerprint == expected


def test_stars_and_rejects_come_from_sidecars_before_the_image(ingest_files, capfd):
    files = {
        "embedded.png": distinct(0, xmp('xmp:Rating="4"')),
        "lightroom.png": distinct(1, xmp('xmp:Rating="1"')),
        "lightroom.XMP": xmp(elements="<xmp:Rating>5</xmp:Rating>"),
        "darktable.png": distinct(2),
        "darktable.png.xmp": xmp('xmp:Rating="-1"'),
        "flagged.png": distinct(3, xmp('xmp:Rating="3" xmpDM:pick="-1"')),
        "twin.png": distinct(4, xmp('xmp:Rating="0"')),
        "twin.CR2.xmp": xmp('xmp:Rating="2"'),
        "cleared.png": distinct(5, xmp('xmp:Rating="4"')),
        "cleared.xmp": xmp('xmp:Rating="0"'),
        "untouched.png": distinct(6),
        "damaged.png": distinct(7),
        "damaged.xmp": xmp('xmp:Rating="2"')[:99],
    }
    stars = {"embedded": 4, "lightroom": 5, "darktable": 0, "flagged": 0, "twin": 2}
    dataset = ingest_files(files, format="xmp")
    assert ratings_of(dataset) == {f"{name}.png": score for name, score in stars.items()}
    reasons = {r["item"]: r["reason"] for r in read_csv(job.rejected_file(dataset).path)}
    assert "XMP cannot be read" in reasons.pop("damaged.png")
    assert reasons == dict.fromkeys(["cleared.png", "untouched.png"], "the rating is blank")
    mapped = ratings_of(ingest_files(files, format="xmp", map={"reject": "-2", "unrated": "0"}))
    assert (mapped["flagged.png"], mapped["untouched.png"]) == (-2, 0)
    assert ingest_files(files).manifest.target is None
    assert "--format xmp" in capfd.readouterr().err


def test_folders_in_words_ask_for_a_map_and_may_lie_under_a_split(ingest_files):
    files = {"train/Keep/a.png": distinct(0), "test/reject/trip/b.png": distinct(1)}
    with pytest.raises(Refusal, match="--map keep=1,reject=0"):
        ingest_files(files, format="folders")
    rows = rows_of(ingest_files(files, map={"keep": "1", "reject": "0"}))
    assert [(row["split"], row["target"]) for row in rows.values()] == [
        ("train", [1]),
        ("test", [0]),
    ]


def test_true_and_false_are_two_values(ingest_files):
    records = [{"image": name, "score": n > 1} for n, name in enumerate(IMAGES)]
    files = IMAGES | {"table.json": json.dumps(records)}
    with pytest.raises(Refusal, match="--map false=0,true=1"):
        ingest_files(files)
    target = (dataset := ingest_files(files, map={"TRUE": "1", "false": "0"})).manifest.target
    assert (target.is_two_valued, target.threshold, sum(ratings_of(dataset).values())) == (
        True,
        0.5,
        6,
    )


def test_a_survey_with_two_questions_has_two_attributes(ingest_files):
    text = "Light [p0.png],Light [p1.png],Colour [p0.png],Colour [p1.png]\n1,2,3,4\n"
    rows = rows_of(ingest_files(IMAGES | {"table.csv": text}, target=("light", "colour")))
    assert [rows[name]["target"] for name in ("p0.png", "p1.png")] == [[1, 3], [2, 4]]


def test_files_named_by_split_keep_it_and_a_class_is_read_by_its_name(ingest_files, home):
    classes = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["10", "2"]}}}}
    files = {
        f"data/{split}-00000-of-00001.parquet": as_parquet(
            [{"jpg": {"bytes": distinct(n), "path": f"{n}.png"}, "label": n}],
            {"huggingface": json.dumps(classes)},
        )
        for n, split in enumerate(["train", "validation"])
    }
    rows = rows_of(ingest_files(files, target=("label",))).values()
    found = [(row["id"], row["split"], row["target"], row["image"]) for row in rows]
    assert found == [("0.png", "train", [10], distinct(0)), ("1.png", "val", [2], distinct(1))]
    assert not list(home.glob("**/unpacking/*"))


def test_image_folders_under_splits_and_captions_alone(ingest_files, capfd):
    files = {"stray.png": distinct(9)}
    for n, split in enumerate(["train", "test"]):
        files[f"{split}/a.png"] = distinct(n)
        files[f"{split}/metadata.csv"] = "file_name,text\na.png,a pier\n"
    dataset = ingest_files(files)
    assert {name: row["split"] for name, row in rows_of(dataset).items()} == {
        "train/a.png": "train",
        "test/a.png": "test",
    }
    assert dataset.manifest.target is None
    assert "Left out 1 images" in capfd.readouterr().err


def test_a_tars_text_files_are_columns_and_a_cut_tar_is_refused(ingest_files):
    whole = as_tar({"./a/1.png": distinct(0), "./a/1.cls": "4\n", "./a/1.txt": "a pier"})
    dataset = ingest_files({"0.tar": whole}, target=("cls",), columns={"comments": "txt"})
    row = rows_of(dataset)["a/1"]
    assert (row["target"], row["comments"], row["image"]) == ([4], ["a pier"], distinct(0))
    for length in 600, 1024, 1100:
        with pytest.raises(Refusal, match="damaged"):
            ingest_files({"0.tar": whole[:length]}, target=("cls",))


RECORDS = [{"image": name, "rater": "ann", "score": n} for n, name in enumerate(list(IMAGES)[:3])]
FRAGILE = {
    name: content
    for files in containers(IMAGES, RECORDS).values()
    for name, content in files.items()
    if name not in IMAGES
} | {"p0.xmp": xmp('xmp:Rating="3"'), "export.json": label_studio(RECORDS)}


@settings(max_examples=200)
@given(st.sampled_from(sorted(FRAGILE)), st.floats(0, 1), st.binary(min_size=1, max_size=4))
def test_any_damaged_container_gives_a_result_or_a_refusal(tmp_path, name, place, noise):
    content = FRAGILE[name].encode() if isinstance(FRAGILE[name], str) else FRAGILE[name]
    at = int(place * len(content.rstrip(b"\0")))
    damaged = content[:at] + noise + content[at + len(noise) :]
    shutil.rmtree(folder := tmp_path / "in", ignore_errors=True)
    write_files(folder, {name: damaged, "p0.png": IMAGES["p0.png"]})
    is_xmp = name.endswith(".xmp")
    source = Location.of(folder if is_xmp or name.startswith("metadata") else folder / name)
    with contextlib.suppress(Refusal):
        entries = job.list_source(source, IngestOptions("xmp" if is_xmp else None)).entries
        read = list(read_images(entry.image for entry in entries))
        assert len(read) == len(entries) and all(isinstance(x, bytes | Refusal) for x in read)


def test_the_command_line_and_a_pipeline_take_raters_and_a_map(cli, tmp_path, home):
    text = 'image,Ann,Bo\np0.png,"Yes, keep",no\np1.png,no,no\n'
    table = write_files(tmp_path, IMAGES | {"t.csv": text}) / "t.csv"
    options = ("--raters", "ann,bo", "--map", "Yes, keep=1,no=0", "--raw-ratings")
    assert cli("ingest", table, "--out", tmp_path / "a", *options).code == 0
    (tmp_path / "steps.yaml").write_text(
        f"steps:\n  data:\n    ingest: {{source: {table}, out: {tmp_path / 'b'}, "
        "raters: [ann, bo], map: {'yes, keep': 1, 'no': 0}}\n"
    )
    assert (done := cli("pipeline", tmp_path / "steps.yaml")).code == 0, done.err
    for name in "ab":
        rows = rows_of(DataSet.open(Location.of(tmp_path / name)))
        assert [rows[image]["target"] for image in ("p0.png", "p1.png")] == [[1, 1], [2, 0]]
