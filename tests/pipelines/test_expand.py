"""With a tiny generator of random weights: the code is real, and the pictures are noise."""

import numpy as np
import pytest
from scipy import linalg

from cluster.data.dataset import DataSet
from cluster.storage import Location
from kallos.errors import Refusal
from kallos.synthetic import expansion
from kallos.synthetic.generator import random_pipeline
from pipelines.jobs.expand import ExpandOptions, expand
from tests.support.local import ingest, rows_of

EXTRACTOR = "timm/resnet18.a1_in1k"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    random_pipeline().save_pretrained(generator := tmp_path_factory.mktemp("generator"))

    def run(out, real=None, **values):
        fixed = {"generator": str(generator), "size": 32, "steps": 2, "extractor": EXTRACTOR}
        summary = expand(ExpandOptions(**fixed | values), Location.of(out), real)
        return summary.model_dump(), DataSet.open(Location.of(out))

    return run


@pytest.mark.slow
def test_the_data_set_is_unrated_marked_and_all_train(run, tmp_path, folder):
    summary, dataset = run(tmp_path / "out", ingest(folder / "images", folder / "real"), count=30)
    assert summary["splits"] == {"train": 30, "val": 0, "test": 0}
    assert (dataset.manifest.generated, dataset.manifest.target) == (True, None)
    assert len({row["hash"] for row in rows_of(dataset).values()}) == 30
    assert summary["feature_extractor"] == EXTRACTOR
    assert summary["frechet_distance"] > 1
    assert run(tmp_path / "out", dataset, count=30)[0]["frechet_distance"] < 1e-3


def test_it_is_seeded_and_resumes(run, tmp_path, capfd):
    first, again, other = (run(tmp_path / n, count=4, seed=s)[0] for n, s in ("a0", "b0", "c1"))
    assert first["fingerprint"] == again["fingerprint"] != other["fingerprint"]
    capfd.readouterr()
    _, longer = run(tmp_path / "a", count=6)
    assert "Generating 2 of 6" in capfd.readouterr().err
    assert rows_of(DataSet.open(Location.of(tmp_path / "b"))).items() <= rows_of(longer).items()
    with pytest.raises(Refusal, match="was begun with seed 0"):
        run(tmp_path / "a", count=6, seed=1)


def test_an_image_that_the_safety_filter_blanks_is_set_aside(run, tmp_path, monkeypatch):
    def flag_the_first(pipeline, images, *_):
        return images, [index == 0 for index in range(len(images))]

    monkeypatch.setattr("diffusers.StableDiffusionPipeline.run_safety_checker", flag_the_first)
    summary, _ = run(tmp_path / "out", count=3)
    assert (summary["rows"], summary["rejected"]) == (2, 1)


def test_it_never_replaces_a_real_data_set(run, folder):
    ingest(folder / "images", folder / "real")
    with pytest.raises(Refusal, match="real images"):
        run(folder / "real", count=2)


def test_prompts_cover_every_combination_before_any_repeats():
    total = np.prod([len(words) for words in expansion.KEYWORDS.values()])
    assert len(set(expansion.prompts(total, seed=0))) == total


def test_the_frechet_distance_matches_the_textbook_formula():
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)) + n for n in (0, 1))
    one, two = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum()
    expected += np.trace(one + two - 2 * linalg.sqrtm(one @ two).real)
    gaussians = (expansion.gaussian_of(np.split(rows, 4)) for rows in (first, second))
    assert expansion.frechet_distance(*gaussians) == pytest.approx(expected)
