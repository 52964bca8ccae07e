"""Storage that looks after itself."""

import io
import sys

import numpy as np
import pytest
import yaml

from cluster import leases, registry, tracking
from cluster.data.feature_cache import FeatureCache, write_part
from cluster.executor import Executor
from cluster.storage import Location
from kallos.data import images
from pipelines.ingest import job
from pipelines.ingest.job import Source, open_data
from pipelines.ingest.listing import Comparison, IngestOptions
from tests.support.commands import Background, eventually
from tests.support.local import ingest, rows_of
from tests.support.models import RANDOM_ENCODER


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("into", ["storage", "out"])
def test_editing_a_table_stores_and_decodes_no_image_again(
    album, home, tmp_path, monkeypatch, into
):
    def ingested(table):
        if into == "out":
            return ingest(table, home / "set")
        return open_data(Source(str(table)), Executor())

    ingested(album(200))
    before, packs = size_of(home), {file: file.stat().st_mtime_ns for file in home.rglob("*.tar")}
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda data: decoded.append(data) or decode(data))
    edited = ingested(album(200, score=lambda table: table["score"].where(table.index != 7, 9.5)))
    assert (rows_of(edited)["7.jpg"]["target"], decoded) == ([9.5], [])
    assert size_of(home) - before < 0.05 * sum(f.stat().st_size for f in tmp_path.glob("*.jpg"))

    grown = rows_of(ingested(album(230)))
    assert len(decoded) == 30
    assert all(file.stat().st_mtime_ns == written for file, written in packs.items())
    assert all(row["image"] == (tmp_path / name).read_bytes() for name, row in grown.items())
    # The order of the rows, and so any model, is that of a data set with no history.
    assert list(grown) == list(rows_of(ingest(tmp_path / "ratings.csv", tmp_path / "fresh")))


def test_a_data_set_keeps_each_raters_rating_and_each_choice(album, tmp_path):
    album(2).write_text("image,rater,score\n0.jpg,ann,1\n0.jpg,bo,4\n1.jpg,ann,2\n")
    listing = job.list_source(
        Location.of(tmp_path / "ratings.csv"), IngestOptions(raw_ratings=True)
    )
    listing.comparisons = [Comparison("1.jpg", "0.jpg", "bo", 0.5)]
    dataset = job.store(listing, Location.of(tmp_path / "set"), Executor())
    ids = dataset.table("rows")["id"].to_pylist()
    said = {(ids[r["row"]], r["rater"], r["value"]) for r in dataset.table("ratings").to_pylist()}
    assert said == {("0.jpg", "ann", 1), ("0.jpg", "bo", 4), ("1.jpg", "ann", 2)}
    assert rows_of(dataset)["0.jpg"]["target"] == [1, 0, 0, 1]
    ((first, second, *rest),) = (row.values() for row in dataset.table("comparisons").to_pylist())
    assert (ids[first], ids[second], rest) == ("1.jpg", "0.jpg", ["bo", 0.5])


def test_reading_a_few_rows_opens_only_the_parts_that_hold_them(tmp_path, monkeypatch):
    rng, folder = np.random.default_rng(0), Location.of(tmp_path)
    pictures = [rng.bytes(32).hex() for _ in range(2000)]
    for start in range(0, 2000, 10):
        write_part(
            folder,
            {key: np.array([at]) for at, key in enumerate(pictures[start : start + 10], start)},
        )
        if start == 1000:
            FeatureCache.open(folder)
    FeatureCache.open(folder)
    opened, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda file: opened.append(file) or read(file))
    monkeypatch.setattr(Location, "read_table", None)
    values = FeatureCache.open(folder).read([*pictures[::400], "f" * 64])
    assert values == {pictures[at]: [at] for at in range(0, 2000, 400)}
    assert len(opened) == 1 + 5


def test_models_lists_past_any_page(cli, home):
    client = tracking.client()
    for number in range(105):
        client.create_registered_model(name := f"model-{number}")
        client.create_model_version(name, str(home))
    assert len(cli("models", "--json").json) == 105


def test_delete_asks_first_and_spares_a_champion(album, train, cli, home, monkeypatch):
    train(album(30))
    train(album(30))
    listed = cli("models", "--json").json
    assert listed[1]["train_rows"] == listed[1]["headline"]["rows"] > 20
    before, weights = size_of(home / "storage"), registry.bundle_of("photos/2")
    for reference in ("photos", "photos/1"):
        refused = cli("delete", reference, "--yes")
        assert (refused.code, "has the alias champion" in refused.err) == (2, True)
    for answer, code in ("", 2), ("n\n", 0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        asked = cli("delete", "photos/2")
        assert (asked.code, "photos/2" in asked.out, "MB" in asked.out) == (code, True, True)
        assert weights.exists()

    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert "Freed" in cli("delete", "photos/2").out
    assert (weights.exists(), size_of(home / "storage") < before) == (False, True)
    assert [row["version"] for row in cli("models", "--json").json] == ["1"]
    assert cli("delete", "photos", "--force", "--yes").code == 0
    assert cli("models", "--json").json == []
    assert train(album(30))["champion"]


def test_a_pipeline_trains_again_what_was_deleted(album, cli, tmp_path):
    step = {"recipe": "quick-tiny", "data": str(album(20)), "name": "m", "set": RANDOM_ENCODER}
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump({"steps": {"m": {"train": step}}}))
    cli("pipeline", file)
    cli("delete", "m", "--force", "--yes")
    assert not cli("pipeline", file, "--json").json["steps"]["m"]["skipped"]
    assert registry.bundle_of("m").is_dir()


def test_clean_frees_what_no_champion_or_unfinished_run_needs(album, train, cli, home, tmp_path):
    storage = home / "storage"
    train(table := album(40), "--run", "done")
    stopped = train(album(30, "other.csv"), "--run", "stopped")
    train(album(60, "bigger.csv"), "--set", "model.image_size=32", name="dropped")
    cli("delete", "dropped", "--force", "--yes")
    tracking.Run(stopped["run_id"]).end("KILLED")
    for run in ("done", "stopped"):
        (folder := storage / "runs" / "photos" / run / "checkpoints").mkdir()
        (folder / "weights").write_bytes(b"0" * 1000)

    def count(pattern):
        return len(list(storage.glob(pattern)))

    assert "Stored features" in cli("clean", "--yes").out
    assert [path.parts[-2] for path in storage.glob("runs/*/*/checkpoints")] == ["stopped"]
    assert (count("features/*"), count("datasets/*/manifest.json")) == (1, 2)
    packs = b"".join(path.read_bytes() for path in storage.rglob("*.tar"))
    assert [(tmp_path / f"{n}.jpg").read_bytes() in packs for n in (39, 40)] == [True, False]
    assert "Computing" not in cli("evaluate", "photos", "--data", table, "--split", "val").err
    assert "nothing to remove" in cli("clean", "--yes").out

    cli("clean", "--all", "--yes")
    assert count("runs/*/*/checkpoints") + count("features/*") + count("datasets/*/*") == 0
    assert cli("evaluate", "photos", "--data", table).code == 0


def test_clean_removes_the_images_that_a_killed_ingest_unpacked(cli, home):
    (left := home / "storage" / "unpacking" / "killed").mkdir(parents=True)
    (left / "images").write_bytes(b"0" * 1000)
    assert "killed ingests" in cli("clean", "--yes").out
    assert not left.exists()


def test_what_another_process_is_using_stays_until_it_ends(album, train, cli, home):
    train(album(30))
    train(album(20, "fewer.csv"))
    program = (
        "import sys, time\n"
        "from cluster import registry\n"
        "from pipelines.ingest.job import Executor, Source, open_data\n"
        "registry.bundle_of('photos/2'), open_data(Source(sys.argv[1]), Executor())\n"
        "time.sleep(120)"
    )
    with Background(sys.executable, "-c", program, album(25, "busy.csv")) as job:
        job.wait_for("Ingested")
        eventually(lambda: len(leases.held_by_others()) == 2)
        refused = cli("delete", "photos/2", "--yes")
        assert (refused.code, "is in use" in refused.err) == (2, True)
        cli("clean", "--all", "--yes")
        assert len(list(home.glob("storage/datasets/*/manifest.json"))) == 3
    assert cli("delete", "photos/2", "--yes").code == 0
