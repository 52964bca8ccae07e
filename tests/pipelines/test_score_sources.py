"""`score` on tables, containers and data sets."""

import pytest

import kallos
from tests.support.label_forms import as_csv, containers, write_files
from tests.support.local import ingest, read_csv


@pytest.fixture
def commented(toys):
    images = {f"{n}.png": toys.image_for("concat-tiny", n).read_bytes() for n in range(7)}
    words = list(toys.photos.select("train").values("comments"))
    records = [
        {"image": name, "id": f"00{n}", "comments": " ".join(words[n]), "score": n}
        for n, name in enumerate(images)
    ]
    return images, records


def test_every_source_keeps_its_ids_and_uses_each_rows_comments(toys, cli, commented, tmp_path):
    images, records = commented
    model = kallos.load(bundle := toys.bundle("concat-tiny"))
    expected = {r["id"]: model.score(images[r["image"]], r["comments"]) for r in records}
    assert {said["text"] for said in expected.values()} == {"given"}
    assert model.score(images["0.png"], records[1]["comments"]) != expected["000"]
    forms = containers(images, records)
    sources = [
        write_files(tmp_path / name, forms[name]) for name in ("parquet", "tars", "metadata.csv")
    ]
    sources.append(write_files(tmp_path / "t", images | {"t.csv": as_csv(records)}) / "t.csv")
    sources.append(ingest(sources[-1], tmp_path / "set").location)
    lines = cli("score", bundle, *sources, "--json").lines
    assert sorted(line["id"] for line in lines) == sorted([*expected] * len(sources))
    for line in lines:
        own = expected[line["id"]]
        assert (line["score"], line["text"]) == (pytest.approx(own["score"], abs=2e-4), own["text"])


def test_a_bad_row_fails_alone_and_a_second_run_does_only_what_changed(
    toys, cli, commented, tmp_path
):
    images, records = commented
    records += [records[0] | {"id": "again"}, {"image": "gone.png", "id": "lost"}, {"id": "blank"}]
    table, out = (
        write_files(tmp_path, images | {"t.csv": as_csv(records)}) / "t.csv",
        tmp_path / "s.csv",
    )
    arguments = ("score", toys.bundle("concat-tiny"), table, "--out")
    assert cli(*arguments, out).code == 3
    records[1]["comments"] = "other words"
    table.write_text(as_csv(records))
    assert "Scoring 3 of 10" in cli(*arguments, out).err
    errors = {row["id"]: row["error"] for row in read_csv(out)}
    assert (len(read_csv(out)), errors["again"], errors["000"]) == (10, "", "")
    assert "file is missing" in errors["lost"] and errors["blank"] == "the image is blank"
    assert "would replace one of the inputs" in cli(*arguments, table).err
