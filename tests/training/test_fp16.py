"""fp16 behind its check. The CPU is let do a GPU's part, in real fp16 arithmetic."""

import numpy as np
import pytest
import torch

import kallos
from cluster.executor import Executor
from kallos import bundle
from kallos.compute import precision
from kallos.compute.inference import Inference
from tests.support.local import Local, prepared
from training import fp16_check


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(precision, "FP16_DEVICES", ("cpu",))


def scores(folder, toys):
    model = kallos.load(folder, "cpu")
    rows = [model.prepare(toys.image_for("quick-tiny", number)) for number in range(8)]
    return np.array([reply["score"] for reply in model.score_rows(rows)])


def test_a_version_scores_in_fp16_only_if_it_passed(toys, as_on_a_gpu, tmp_path):
    assert bundle.read_card(toys.bundle("nima-tiny")).fp16_error is None
    local = toys.untrained("nima-tiny")
    with torch.no_grad():
        local.task.head[-1].weight.mul_(30)
    as_on_a_gpu()
    card = bundle.read_card(folder := local.save(tmp_path / "bundle", "model"))
    assert 0 < card.fp16_error <= precision.MOST_FP16_ERROR
    rounded, exact = scores(folder, toys), []
    for error in None, 0.011:
        card.model_copy(update={"fp16_error": error}).write(folder)
        exact.append(scores(folder, toys))
    assert exact[0].tolist() == exact[1].tolist()
    assert 0 < np.abs(rounded - exact[0]).max() < 0.01 * local.task.ratings.spreads[0]


def test_a_head_that_magnifies_the_rounding_fails(toys, as_on_a_gpu, capfd):
    local = toys.untrained("nima-tiny")
    task, layer = local.task, local.task.head[-1]
    with torch.no_grad():
        centre = task.encoder(task.tensor(local.train_rows["pixels"])).pooled.mean(dim=0)
        layer.weight.mul_(5000)
        layer.bias.copy_(-layer.weight @ centre)
    as_on_a_gpu()
    assert not precision.fp16_holds(
        fp16_check.score_error(task, toys.photos.select("train"), Executor())
    )
    assert "in fp32, because fp16 moves its scores" in capfd.readouterr().err


def test_features_are_kept_apart_by_precision_and_stored_in_fp32(toys, home, as_on_a_gpu):
    exact = toys.untrained("quick-tiny")
    column = exact.task.precomputed[0]
    expected = exact.train_rows[column.name]
    as_on_a_gpu()
    rounded = toys.untrained("quick-tiny").train_rows[column.name]
    assert rounded.dtype == np.float32
    assert 0 < np.abs(rounded - expected).max() < 0.01
    stored = {folder.name for folder in (home / "storage" / "features").iterdir()}
    assert stored == set(map(column.cache_key, precision.PRECISIONS))


def test_an_encoder_that_overflows_computes_in_fp32(toys, home, as_on_a_gpu, capfd):
    ready = prepared("quick-tiny", toys.photos, toys.values_for("quick-tiny"))
    task, column = ready.task, ready.task.precomputed[0]
    with torch.no_grad():
        next(task.encoder.parameters()).mul_(1e7)
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    expected = column(pixels[None])
    as_on_a_gpu()
    model = Inference(task, allows_fp16=True).to("cpu")
    assert np.array_equal(model.precompute(column.name, [{"pixels": pixels}]), expected)
    Local.fit(ready, Executor())
    assert "Computing in fp32" in capfd.readouterr().err
    assert [f.name for f in (home / "storage" / "features").iterdir()] == [column.cache_key()]
    assert fp16_check.score_error(task, ready.splits["train"], Executor()) is None


def test_a_batch_that_does_not_fit_is_halved_from_then_on(toys):
    model, sizes = kallos.load(toys.bundle("nima-tiny"), "cpu"), []

    def compute(rows):
        sizes.append(len(rows["number"]))
        if sizes[-1] > 16:
            raise torch.OutOfMemoryError
        return rows["number"].tolist()

    assert model.run(compute, [{"number": n} for n in range(96)]) == list(range(96))
    assert (sizes[0], sizes[-2:], model.batch_size) == (64, [16, 16], 16)
