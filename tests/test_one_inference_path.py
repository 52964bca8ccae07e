"""Every way of asking a bundle uses its graphs, and a row that fails fails alone.

tests/serving/test_api.py holds the same for HTTP.
"""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import kallos
from cluster import registry, tracking
from cluster.executor import Executor
from kallos.errors import ModelFailure
from kallos.evaluation.metrics import srcc
from kallos.synthetic.photos import write_photos
from pipelines.jobs import gate
from tests.support.local import ingest, register
from tests.support.models import with_splits

ROWS = 24


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Unseen val rows, of which the last is black: the table, its images, and the true scores."""
    folder = tmp_path_factory.mktemp("rated")
    table = with_splits(write_photos(folder, ROWS + 1, seed=7), ["val"] * (ROWS + 1))
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    images = [folder / row["image"] for row in rows]
    Image.new("RGB", (64, 64)).save(images[-1])
    votes = np.array([[row[f"votes_{n}"] for n in range(1, 11)] for row in rows[:-1]])
    return table, images, votes @ np.arange(1, 11) / votes.sum(axis=1)


@pytest.fixture(scope="module")
def in_torch(telltale, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "bundle"
    return shutil.copytree(telltale, folder, ignore=shutil.ignore_patterns("graphs"))


@pytest.fixture(scope="module")
def expected(telltale, in_torch, rated):
    """Python's scores, which are far from those of torch."""
    by_graph, by_torch = (
        np.array([predictor.score(image)["score"] for image in rated[1][:-1]])
        for predictor in map(kallos.load, (telltale, in_torch))
    )
    assert np.abs(by_graph - by_torch).mean() > 0.05
    return by_graph


def test_python(telltale, rated, expected):
    predictor = kallos.load(telltale)
    with pytest.raises(ModelFailure, match="not finite"):
        predictor.score(rated[1][-1])
    failure, *replies = predictor.score_rows([predictor.prepare(i) for i in rated[1][::-1]])
    assert isinstance(failure, ModelFailure)
    assert [reply["score"] for reply in replies[::-1]] == pytest.approx(expected, abs=1e-3)


def test_batch_scoring(cli, telltale, rated, expected):
    done = cli("score", telltale, *rated[1], "--json")
    *good, bad = done.lines
    assert [line["score"] for line in good] == pytest.approx(expected, abs=1e-3)
    assert (done.code, "not finite" in bad["error"]) == (3, True)


def test_evaluate(cli, home, telltale, rated, expected):
    table, images, true = rated
    done = cli("evaluate", telltale, "--data", table, "--split", "val", "--json")
    (summary,) = done.lines
    assert summary["metrics"]["mae"] == pytest.approx(np.abs(expected - true).mean(), abs=1e-3)
    assert (done.code, summary["rows"]) == (3, ROWS)
    assert [row["id"] for row in summary["failed"]] == [f"images/{images[-1].name}"]


def test_the_gate(home, tmp_path, telltale, in_torch, rated, expected):
    table, _, true = rated
    registry.crown(register(in_torch, "photos", tmp_path))
    challenger = register(telltale, "photos", tmp_path)
    gate.judge(challenger, ingest(table, tmp_path / "set"), Executor())
    logged = tracking.client().get_run(challenger.run_id).data.metrics
    assert logged["gate/rows"] == ROWS
    assert logged["gate/new_srcc"] == pytest.approx(srcc(expected, true), abs=2e-3)
    assert logged["gate/new_srcc"] != pytest.approx(logged["gate/champion_srcc"], abs=2e-3)
