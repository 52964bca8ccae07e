"""What users stored must open in every later release. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest

import kallos
from cluster.data.dataset import DataSet
from cluster.storage import Location
from pipelines.jobs.evaluate import evaluate
from tests.support.local import rows_of

VERSION_1 = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())


def test_a_data_set_of_version_1_opens_whole():
    dataset = DataSet.open(Location.of(VERSION_1 / "data-set"))
    stored = {
        name: [r["split"], r["target"], r["comments"]] for name, r in rows_of(dataset).items()
    }
    assert stored == EXPECTED["rows"]
    assert dataset.manifest.target.describe() == "votes in 10 bins on 1 to 10"


@pytest.mark.parametrize("with_graphs", [False, True])
@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_bundle_of_version_1_gives_the_predictions_that_it_gave(name, with_graphs, tmp_path):
    folder = shutil.copytree(VERSION_1 / name, tmp_path / name)
    if with_graphs:
        shutil.copytree(VERSION_1 / "graphs" / name, folder / "graphs")
    predictor = kallos.load(folder)
    rows = rows_of(DataSet.open(Location.of(VERSION_1 / "data-set")))
    for row, expected in EXPECTED["predictions"][name].items():
        reply = predictor.score(rows[row]["image"])
        for field, value in expected.items():
            assert reply[field] == pytest.approx(value, abs=0.002)


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_bundle_of_version_1_remembers_its_training_rows(name):
    dataset = DataSet.open(Location.of(VERSION_1 / "data-set"))
    summary = evaluate(str(VERSION_1 / name), dataset, "all").summary
    assert summary.seen_in_training == dataset.manifest.splits["train"]
