"""Many images from Python, in whichever form the caller holds them."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import kallos
from cluster.ray_session import ray_session
from kallos.batches import BatchScorer
from kallos.errors import Refusal
from tests.support.guides import FIRST_TRAINING
from tests.support.pictures import saved, tinted


@pytest.fixture(scope="module")
def model(toys):
    return kallos.load(toys.bundle("quick-tiny"))


def scores(replies):
    return pytest.approx([reply["score"] for reply in replies], abs=2e-4)


def test_every_form_of_an_image_scores_alike_and_a_bad_one_fails_alone(model, tmp_path):
    picture = tinted(0)[0]
    picture.save(file := tmp_path / "a.png")
    array = np.array(picture)
    tensor = torch.tensor(array).permute(2, 0, 1)
    forms = [file, str(file), file.read_bytes(), picture, picture.convert("RGBA"), array]
    forms += [array / 255, tensor, (tensor / 255).requires_grad_(), tensor.numpy()]
    bad = {
        "cannot be read": tmp_path / "gone.png",
        "not a readable image": b"text",
        "lies on 0 to 1": array.astype(float),
        "not nan": np.full((8, 8, 3), np.nan),
        "uint8 or floats": array.astype(int),
        "1, 3 or 4 channels": np.zeros((8, 8, 2), np.uint8),
        "not dict": {},
        "needs an image": None,
        "no pixels": Image.new("RGB", (0, 0)),
    }
    replies = list(model.score_many([*bad.values(), *forms]))
    for cause, reply in zip(bad, replies, strict=False):
        assert (list(reply), cause in reply["error"]) == (["error"], True)
    assert [model.score(file)["score"]] * len(forms) == scores(replies[len(bad) :])
    assert [model.score(file)["score"]] * 2 == scores(model.score_many(torch.stack([tensor] * 2)))
    for one in file, str(file), picture, array:
        with pytest.raises(Refusal, match="an entry for each image"):
            model.score_many(one)


def test_an_endless_stream_may_reuse_its_buffer(model):
    pictures, taken = [np.array(tinted(number)[0]) for number in range(5)], itertools.count()

    def frames():
        buffer = np.empty_like(pictures[0])
        for picture in itertools.cycle(pictures):
            buffer[:] = picture
            next(taken)
            yield buffer

    expected = [model.score(picture)["score"] for picture in pictures]
    assert expected * 4 == scores(itertools.islice(model.score_many(frames()), 20))
    assert len(set(expected)) == 5
    assert next(taken) < 300


def test_each_image_has_its_own_comments(toys):
    model, image = kallos.load(toys.bundle("concat-tiny")), toys.image_for("concat-tiny")
    comments = [*itertools.islice(toys.photos.select("train").values("comments"), 2), None]
    expected = [model.score(image, said)["score"] for said in comments]
    assert expected == scores(model.score_many([image] * 3, comments))
    with pytest.raises(ValueError, match="shorter"):
        list(model.score_many([image] * 4, comments))


@pytest.mark.parametrize("recipe", ["quick-tiny", "nima-tiny", "aacp-tiny", "concat-tiny"])
def test_embed_gives_each_image_its_own_vector(toys, recipe):
    model, pictures = kallos.load(toys.bundle(recipe)), [tinted(n)[0] for n in range(3)]
    features = model.embed(iter(pictures))
    assert (features.ndim, features.dtype, len(np.unique(features, axis=0))) == (2, np.float32, 3)
    assert model.embed(pictures[2:])[0] == pytest.approx(features[2], abs=1e-4)
    with pytest.raises(Refusal, match="index 1: the file is empty"):
        model.embed([pictures[0], b""])


def test_a_batch_gains_the_same_columns_whichever_rows_fail(toys, model):
    scorer, good = BatchScorer(toys.bundle("quick-tiny")), saved(tinted(0)[0], "PNG")
    mixed, failed = (scorer({"image": np.array(rows, object)}) for rows in ([good, b"x"], [b"x"]))
    assert {k: v.dtype for k, v in mixed.items()} == {k: v.dtype for k, v in failed.items()}
    assert mixed["score"] == pytest.approx([model.score(good)["score"], np.nan], nan_ok=True)
    assert [bool(error) for error in mixed["error"]] == [False, True]
    with pytest.raises(Refusal, match="replace the column 'score'"):
        scorer({"image": [good], "score": [5]})


@pytest.mark.ray
def test_the_guide(reader):
    reader.run(FIRST_TRAINING)
    with ray_session(cpus=3):
        names = reader.follow("many-images-in-python").names
    assert 0 < len(names["good"]) < len(names["files"]) == len(names["features"])
    assert sorted(Path(row["path"]).name for row in names["best"]) == [
        f.name for f in names["good"]
    ]
