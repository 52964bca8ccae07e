"""Scoring keeps each file's features, for whichever head comes next."""

import shutil
from pathlib import Path

import pytest

import kallos
from cluster import executor
from cluster.data import file_cache
from kallos.tasks.precomputed import Precomputed
from tests.support.pictures import tinted


@pytest.fixture
def run(toys, cli, home, tmp_path, monkeypatch):
    """Scores a folder, checks the scores, and returns how many pictures an encoder saw."""
    (folder := tmp_path / "in").mkdir()
    for number in range(12):
        tinted(number)[0].save(folder / f"{number:02}.jpg")
    encoded, call = [], Precomputed.__call__
    monkeypatch.setattr(Precomputed, "__call__", lambda c, x: encoded.extend(x) or call(c, x))

    def score(model=None):
        model = model or toys.bundle("quick-tiny")
        encoded.clear()
        file_cache._part.cache_clear()
        done = cli("score", model, folder, "--json")
        seen = len(encoded)
        expected = [r["score"] for r in kallos.load(model).score_many(sorted(folder.iterdir()))]
        assert [line["score"] for line in done.lines] == pytest.approx(expected, abs=2e-4)
        return seen

    return score


def test_a_new_head_encodes_only_the_files_that_changed(toys, run, tmp_path):
    local = toys.untrained("quick-tiny")
    local.task.head.weight.data.neg_()
    other_head = local.save(tmp_path / "other", "other")
    assert run() == 12
    Path(tmp_path, "in/00.jpg").rename(tmp_path / "in/renamed.jpg")
    tinted(99)[0].save(tmp_path / "in/01.jpg")
    assert run(other_head) == 1
    next(local.task.encoder.parameters()).data.neg_()
    assert run(local.save(tmp_path / "encoder", "encoder")) == 12


def test_clean_empties_it_and_it_stays_within_its_limit(run, cli, home, monkeypatch):
    run()
    size = sum(file.stat().st_size for file in (home / "storage" / "scored").rglob("*.parquet"))
    cleaned = cli("clean", "--yes")
    assert "Features of scored files" in cleaned.out + cleaned.err
    monkeypatch.setattr(file_cache, "MOST_BYTES", size // 2)
    assert run() == 12
    assert 0 < (left := run()) < 12
    assert run() == left


def test_a_cache_that_is_damaged_or_cannot_be_written_stops_nothing(run, home):
    assert (run(), run()) == (12, 0)
    for pattern in "*.parquet", "*.npz":
        for file in (home / "storage" / "scored").rglob(pattern):
            file.write_bytes(b"")
        assert run() == 12
    shutil.rmtree(home / "storage" / "scored")
    (home / "storage" / "scored").write_text("a file in the folder's place")
    assert run() == 12


@pytest.mark.slow
def test_processes_score_and_use_it_as_threads_do(run, monkeypatch):
    monkeypatch.setattr(executor, "FEWEST_IMAGES_FOR_PROCESSES", 1)
    assert (run(), run()) == (12, 0)
