"""What users stored must open in every later release. Never regenerate these files."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import kallos
from cluster import registry
from cluster.data.dataset import DataSet
from cluster.data.manifest import SPLITS
from cluster.storage import Location
from pipelines.jobs.evaluate import evaluate
from tests.support.local import ingest, rows_of
from tests.support.models import RANDOM_QUICK
from tests.support.pictures import tagged

FOLDERS = {version: Path(__file__).parent / "fixtures" / f"format-{version}" for version in (1, 2)}
EXPECTED = {v: json.loads((folder / "expected.json").read_text()) for v, folder in FOLDERS.items()}
BUNDLES = [(version, name) for version in FOLDERS for name in EXPECTED[version]["predictions"]]


def data_set(version):
    return DataSet.open(Location.of(FOLDERS[version] / "data-set"))


@pytest.mark.parametrize(
    ("version", "target"),
    [(1, "votes in 10 bins on 1 to 10"), (2, "beauty, as votes in 4 bins on 1 to 4")],
)
def test_a_data_set_opens_whole(version, target):
    rows = rows_of(dataset := data_set(version))
    stored = {name: [row["split"], row["target"], row["comments"]] for name, row in rows.items()}
    assert stored == EXPECTED[version]["rows"]
    assert dataset.manifest.target.describe() == target


def test_a_data_set_of_version_2_has_its_raters_and_comparisons():
    dataset = data_set(2)
    assert set(dataset.table("ratings")["rater"].to_pylist()) == {"ann", "bo"}
    assert dataset.table("comparisons")["outcome"].to_pylist() == [1, 0.5]


@pytest.mark.parametrize("with_graphs", [False, True])
@pytest.mark.parametrize(("version", "name"), BUNDLES)
def test_a_bundle_gives_the_predictions_that_it_gave(version, name, with_graphs, tmp_path):
    folder = shutil.copytree(FOLDERS[version] / name, tmp_path / name)
    if version == 1:
        shutil.copytree(FOLDERS[1] / "graphs" / name, folder / "graphs")
    if not with_graphs:
        shutil.rmtree(folder / "graphs")
    predictor, rows = kallos.load(folder), rows_of(data_set(version))
    for row, expected in EXPECTED[version]["predictions"][name].items():
        reply = predictor.score(rows[row]["image"])
        for field, value in expected.items():
            assert reply[field] == pytest.approx(value, abs=0.002)


@pytest.mark.parametrize(("version", "name"), BUNDLES)
def test_a_bundle_remembers_its_training_rows(version, name):
    summary = evaluate(str(FOLDERS[version] / name), dataset := data_set(version), "all").summary
    assert summary.seen_in_training == dataset.manifest.splits["train"]


@pytest.mark.parametrize("version", FOLDERS)
def test_a_home_opens_whole_wherever_it_is_moved_and_takes_new_versions(
    version, home, cli, tmp_path
):
    with tarfile.open(FOLDERS[version] / "home.tar.xz") as packed:
        packed.extractall(home.parent, filter="data")
    (listed,) = cli("models", "--json").json
    assert (listed["name"], listed["aliases"]) == ("photos", ["champion"])
    assert "photos/1" in cli("models").out
    (stored,) = (file.parent for file in home.glob("storage/datasets/*/manifest.json"))
    rows, predictor = (
        rows_of(DataSet.open(Location.of(stored))),
        kallos.load(registry.bundle_of("photos")),
    )
    for name, score in json.loads((FOLDERS[version] / "home.json").read_text()).items():
        assert predictor.score(rows[name]["image"])["score"] == pytest.approx(score, abs=0.002)

    trained = cli("train", *RANDOM_QUICK, "--data", stored, "--name", "photos", "--json").json
    assert (trained["version"], "SRCC is" in trained["gate"]) == ("2", True)
    assert registry.bundle_of("photos/2").is_relative_to(home)


def test_a_model_trained_on_version_1_knows_tagged_copies_of_its_rows(home, cli, tmp_path):
    with tarfile.open(FOLDERS[1] / "home.tar.xz") as packed:
        packed.extractall(tmp_path / "old", filter="data")
    (stored,) = (file.parent for file in tmp_path.glob("old/home/storage/datasets/*/manifest.json"))
    cli("train", *RANDOM_QUICK, "--data", stored, "--name", "photos")
    images = list(DataSet.open(Location.of(stored)).select(*SPLITS).values("image"))
    for number, image in enumerate(images):
        (tmp_path / f"{number}.jpg").write_bytes(tagged(image))
    lines = (f"{number}.jpg,{1 + number % 4}\n" for number in range(len(images)))
    (table := tmp_path / "t.csv").write_text("image,score\n" + "".join(lines))
    assert evaluate("photos", ingest(table, tmp_path / "set"), "all").summary.seen_in_training == 22

    # Ingesting over it leaves nothing of version 1 behind.
    assert len(rows_of(ingest(table, stored))) == 30
    assert not list(stored.glob("shards-*"))
