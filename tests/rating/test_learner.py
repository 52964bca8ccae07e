"""The live model, in this process, on a random encoder. The rater likes red."""

from pathlib import Path

import numpy as np
import pytest

import kallos
from cluster import registry
from cluster.storage import Location
from kallos.data import copies
from kallos.errors import Refusal
from kallos.evaluation.metrics import srcc
from kallos.models.quick.kernel import Blocks
from pipelines.jobs.rate import assignment_for
from pipelines.rating import chooser, features
from pipelines.rating.folder import Folder
from pipelines.rating.head import ChoicesHead, RatingsHead, images_of
from pipelines.rating.learner import Learner
from pipelines.rating.messages import Judgement
from pipelines.rating.session import Session
from tests.support.models import RANDOM_ENCODER
from tests.support.pictures import tinted


def redness(file):
    return tinted(int(Path(file).stem))[1]


@pytest.fixture
def sit(tmp_path, home, open_table):
    def start(**options):
        folder = Folder(Location.of(tmp_path / "photos"))
        session = Session(folder.files, open_table(**options), seed=0)
        learner = Learner(assignment_for(session, folder, "quick-tiny", RANDOM_ENCODER))
        session.take(learner.advise(session.situation()))
        while session.advice.has_more_to_do:
            session.take(learner.advise(session.situation()))
        return session, learner

    return start


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [False, True])
def test_the_live_model_learns_and_is_the_one_that_is_registered(pairs, photos, sit, capfd):
    (photos(70) / "broken.jpg").write_bytes(b"not an image")
    session, learner = sit(pairs=pairs)
    assert [Path(file).name for file in session.unusable] == ["broken.jpg"]
    for ask in (lambda: learner.ranked(session.situation(), 1), lambda: learner.register("red")):
        with pytest.raises(Refusal, match="answers"):
            ask()
    for _ in range(44):
        first, *second = map(redness, (question := session.waiting[0]).images)
        session.answer(question.id, float(first > second[0]) if pairs else round(1 + 4 * first))
        session.advice.plan[:] = learner.adviser.plan(session.situation())
    assert sum(judgement.is_random for judgement in session.table.judgements) < 20
    figures = learner.advise(session.situation()).figures
    assert figures.interval[0] < figures.value <= 1 and figures.value > 0.7

    ranked = learner.ranked(session.situation(), 70)
    assert srcc(-np.arange(70), np.array(list(map(redness, ranked)))) > 0.85
    capfd.readouterr()
    assert learner.register("red").champion
    assert "Reusing the stored features" in capfd.readouterr().err
    model = kallos.load(registry.bundle_of("red"))
    scores = np.array([model.score(file)["score"] for file in ranked])
    assert srcc(-np.arange(70), scores) > (0.97 if pairs else 0.995)


@pytest.mark.slow
def test_a_later_start_decodes_only_what_changed(photos, sit, monkeypatch):
    folder, decoded = photos(5), []
    sit()
    tinted(99)[0].save(folder / "3.jpg")
    monkeypatch.setattr(
        features, "identify", lambda data: decoded.append(data) or copies.identify(data)
    )
    session, _ = sit()
    assert decoded == [(folder / "3.jpg").read_bytes()] and session.advice.images_read == 5


def clusters(sizes):
    cluster = np.repeat(range(len(sizes)), sizes)
    return cluster, 1 + (cluster[:, None] == cluster) + 0.05 * np.eye(len(cluster))


def test_typical_images_of_kinds_not_yet_rated_are_chosen_first():
    kind, covariance = clusters([10, 10, 8, 6, 1])
    chosen = chooser.choose_images(covariance, 0.1, np.array([0]), np.arange(1, len(kind)), 3)
    assert kind[chosen].tolist() == [1, 2, 3]


def test_pairs_are_chosen_between_kinds_not_yet_compared():
    kind, covariance = clusters([10, 10, 10, 10])
    asked = np.array([[number, 10 + number] for number in range(10)])
    chosen = chooser.choose_pairs(covariance, asked, np.ones(10), np.arange(40), 3)
    assert set(kind[list(chosen[0])]) & {2, 3}
    assert all(kind[a] != kind[b] for a, b in chosen) and len(np.unique(chosen)) == 6


def figures_for(judgements, x, kind=RatingsHead):
    inputs = x[list(map(int, images_of(judgements)))].astype(np.float32)
    return kind(judgements, inputs, Blocks([x.shape[1]], [1]), "ann").figures()


def test_only_the_raters_own_random_answers_test_the_model():
    """Everyone follows the first feature, but for Ann, who opposes it in her random share."""
    x = np.random.default_rng(0).normal(size=(120, 4))
    judgements = [
        Judgement(
            (str(n),), x[n, 0] * (-1 if n < 12 else 1), "ann" if n < 60 else "bo", not 12 <= n < 60
        )
        for n in range(120)
    ]
    figures = figures_for(judgements, x)
    assert figures.tested == 12 and figures.value < -0.8
    assert figures_for(judgements[3:], x).value is None


def test_answers_that_are_noise_show_no_agreement_though_they_could_be_memorised():
    rng = np.random.default_rng(0)
    x, coin = rng.normal(size=(80, 400)), rng.integers(2, size=80)
    ratings = [Judgement((str(n),), coin[n], "ann", True) for n in range(80)]
    pairs = [Judgement((str(n), str(n + 40)), coin[n], "ann", True) for n in range(40)]
    # Three standard errors above chance.
    assert figures_for(ratings, x).value < 0.34 and figures_for(pairs, x, ChoicesHead).value < 0.74


@pytest.mark.parametrize(("features", "trend"), [(2, "level"), (80, "rising")])
def test_it_tells_whether_more_answers_help(features, trend):
    x = np.random.default_rng(0).normal(size=(120, features))
    judgements = [Judgement((str(n),), x[n].sum(), "ann", n % 4 == 0) for n in range(120)]
    assert figures_for(judgements, x).trend == trend
