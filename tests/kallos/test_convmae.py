import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from kallos import bundle
from kallos.compute.optimisation import learning_rate
from kallos.data.rows import take
from kallos.data.seen import are_new
from kallos.encoders.convmae import ConvMaeEncoder
from kallos.errors import Refusal
from kallos.models.convmae.crops import cropped, draw_crop
from kallos.models.convmae.decoder import to_patches, to_pixels
from tests.support.local import Local, ingest, read_rows
from training.recipe import load_recipe


@pytest.mark.parametrize("size", [32, 48, 112])
def test_changing_hidden_pixels_changes_no_visible_token(size):
    torch.manual_seed(0)
    encoder, side = ConvMaeEncoder((8, 16, 32), (2, 2, 2), heads=4), size // 16
    visible = torch.randperm(side**2)[None, : max(1, side**2 // 4)]
    first, other = (to_patches(torch.randn(1, size, size, 3)) for _ in range(2))
    changed = other.clone()
    changed[:, visible[0]] = first[:, visible[0]]

    def tokens(patches):
        return encoder(to_pixels(patches, side).permute(0, 3, 1, 2), visible)[0]

    assert torch.equal(tokens(changed), tokens(first))
    assert not torch.allclose(tokens(other), tokens(first))


@pytest.mark.parametrize("size", [32, 256])
def test_crops_are_pillows_even_under_autocast(size):
    pixels = np.random.default_rng(0).integers(256, size=(6, size, size, 3), dtype=np.uint8)
    crops = [*(draw_crop(seed, size, 0.2) for seed in range(5)), (0, 0, size, 0)]
    assert {crop[3] for crop in crops[:5]} == {0, 1}
    with torch.autocast("cpu", torch.bfloat16):
        made = cropped(torch.tensor(pixels), torch.tensor(crops)).numpy()
    for ours, whole, (left, top, side, mirrored) in zip(made, pixels, crops, strict=True):
        box = (left, top, left + side, top + side)
        theirs = Image.fromarray(whole).resize((size, size), Image.Resampling.BICUBIC, box)
        errors = np.abs(ours - np.asarray(ImageOps.mirror(theirs) if mirrored else theirs))
        assert errors.max() <= 2
        assert errors.mean() < 0.01


def test_training_rebuilds_the_crop(toys):
    local = toys.untrained("convmae-tiny")
    rows = take(local.train_rows, slice(2)) | {"seed": np.arange(2)}
    varied = local.task.augment(rows, local.recipe.train)
    cut = cropped(torch.tensor(rows["pixels"]), torch.tensor(varied["crop"]).float()).byte().numpy()
    assert not np.array_equal(cut, rows["pixels"])
    torch.testing.assert_close(local.task(varied), local.task(rows | {"pixels": cut}))


@pytest.fixture(scope="module")
def trained(zoo):
    task = bundle.load_task(zoo.bundle("convmae-tiny"))
    return task, read_rows(task, zoo.paintings.select("test"))


def test_a_reconstruction_takes_nothing_from_the_hidden_pixels(trained):
    task, rows = trained
    rebuilt = task.rebuild(rows := take(rows, slice(2)), 0.75)
    assert rebuilt.shown.sum(dim=1).tolist() == [4, 4]
    blanked = to_pixels(255 * rebuilt.true * rebuilt.shown[:, :, None], 4).round().byte().numpy()
    assert torch.equal(task.rebuild(rows | {"pixels": blanked}, 0.75).pixels, rebuilt.pixels)


def test_it_rebuilds_unseen_paintings_better_than_flat_patches(trained):
    task, rows = trained
    evaluated = task.evaluate(rows)
    measured, flat = task.metrics(evaluated), task.baseline(evaluated)
    assert measured["loss"] < flat["loss"]
    assert measured["pixel_mse"] < flat["pixel_mse"]


def test_the_unmasked_stage_starts_from_a_version_and_counts_every_patch(zoo, trained):
    start = {"model.start_from": str(zoo.bundle("convmae-tiny")), "model.image_size": 80}
    # The recipe's sizes are ConvMAE-Base's, and the version's replace them.
    local = Local.of("convmae-adapt", zoo.paintings, start)
    torch.testing.assert_close(local.task.state_dict(), trained[0].state_dict())
    rebuilt = local.task.rebuild(take(local.val_rows, slice(2)), local.task.settings.mask_ratio)
    assert rebuilt.shown.shape == (2, 25)
    assert rebuilt.shown.all()
    torch.testing.assert_close(rebuilt.error(rebuilt.true + 2, rebuilt.true), torch.full((2,), 4.0))


def test_it_needs_no_ratings_and_no_val_split_and_its_rows_stay_testable(zoo, tmp_path):
    images = [zoo.image_for("convmae-tiny", index) for index in range(10)]
    (table := tmp_path / "t.csv").write_text(
        "image,split\n" + "".join(f"{i},train\n" for i in images)
    )
    dataset = ingest(table, tmp_path / "set", target=("none",))
    local = Local.of("convmae-tiny", dataset, {"train.epochs": 1})
    assert np.isfinite(local.run(tmp_path / "checkpoint")[-1].metrics["train"]["loss"])
    rows, seen = dataset.table("rows").to_pylist(), local.prepared.seen
    assert are_new(seen.pixels_only, rows).tolist() == [False] * 10
    assert seen.rated == set()
    assert list(local.task.pictures(local.train_rows, None)) == ["reconstructions"]


def test_the_rate_scales_with_the_batch():
    settings = load_recipe("convmae", {"train.batch_size": 1024, "train.warmup": 0}).train
    assert learning_rate(settings, 0, 100, 0) == pytest.approx(1.5e-4 * 1024 / 256)


def test_a_size_that_is_no_multiple_of_16_is_refused():
    with pytest.raises(Refusal, match="multiple of 16"):
        load_recipe("convmae", {"model.image_size": 250})
