import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kallos
from kallos.data.rows import stack
from kallos.data.views import View
from kallos.errors import Refusal
from kallos.reward import resized
from tests.support.models import SCORERS
from tests.support.pictures import tinted

TEXT_ONLY = ("bert-tiny", "textcnn-tiny")


def as_tensor(pictures):
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(4, 300), st.sampled_from([32, 64]), st.booleans())
def test_it_resizes_as_pillow_does_and_so_does_its_gradient(height, width, size, crop):
    rng, view = np.random.default_rng(0), View(size, crop)
    noise = rng.integers(1, 255, size=(height, width, 3), dtype=np.uint8)
    levels, wanted = 255 * as_tensor([noise]), view.pixels_of(Image.fromarray(noise))
    np.testing.assert_allclose(resized(levels, view)[0], wanted, atol=1e-3)

    step = rng.uniform(-0.4, 0.4, (height, width)).astype(np.float32)
    moved = resized(levels + torch.tensor(step), view)[0, :, :, 0].numpy() - wanted[:, :, 0]
    np.testing.assert_allclose(moved, view.pixels_of(Image.fromarray(step)), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [name for name in SCORERS if name not in TEXT_ONLY])
def test_it_gives_the_scores_of_the_files_and_its_gradient_raises_them(toys, recipe):
    predictor, pictures = kallos.load(toys.bundle(recipe)), [tinted(n)[0] for n in range(3)]
    module, images = predictor.as_module().train(), as_tensor(pictures)
    with torch.no_grad():
        rows = predictor.scorer.collate(stack(list(map(predictor.prepare, pictures))))
        wanted = predictor.scorer.predict(rows)["predicted_scores"]
    # A toy's scores lie so close together that 0.01 would let anything pass.
    tolerance = min(0.01, 2e-6 + np.ptp(wanted, axis=0).max() / 20)
    assert module.attribute_scores(images).numpy() == pytest.approx(wanted, abs=tolerance)

    before = module(images)
    for _ in range(3):
        (gradient,) = torch.autograd.grad(module(images.requires_grad_()).sum(), images)
        images = (images.detach() + gradient.sign() / 255).clamp(0, 1)
    assert (module(images) > before).all()
    assert not any(weights.requires_grad for weights in module.parameters())


def test_it_reads_comments_for_a_model_that_does(toys):
    predictor, (picture, _) = kallos.load(toys.bundle("mmmb-tiny")), tinted(0)
    said = next(filter(None, toys.photos.select("train").values("comments")))
    with_them, without = (predictor.score(picture, given)["score"] for given in (said, None))
    assert abs(with_them - without) > 5e-4
    score = predictor.as_module()(as_tensor([picture]), [said])
    assert score.item() == pytest.approx(with_them, abs=1e-4)


def test_casting_it_leaves_the_predictor_alone(toys):
    predictor, (picture, _) = kallos.load(toys.bundle("quick-tiny")), tinted(0)
    before = predictor.score(picture)
    predictor.as_module().half()
    assert predictor.score(picture) == before


def test_what_it_cannot_score_is_refused(toys):
    module, images = kallos.load(toys.bundle("quick-tiny")).as_module(), torch.rand(1, 3, 8, 8)
    for wrong in (255 * images, 2 * images - 1, images[0], images.byte(), images.numpy()):
        with pytest.raises(Refusal, match=r"floats \[N, 3, H, W\] on 0 to 1"):
            module(wrong)
    with pytest.raises(Refusal, match="only comments"):
        kallos.load(toys.bundle("textcnn-tiny")).as_module()
