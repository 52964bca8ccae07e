"""Each encoder against its own library, on tiny random networks."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from kallos.compute.onnx_export import export_encoders
from kallos.encoders.image import as_map, image_encoder
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext, Part

VIT = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"num_hidden_layers": 2, "image_size": 48}
SQUARE = {"size": {"height": 48, "width": 48}}
CROPPED = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2}
# The model's class and settings, then its processor's.
CHECKPOINTS = {
    "vit": ("ViTModel", VIT, "ViT", SQUARE),
    "classifier": ("ViTForImageClassification", VIT, "ViT", SQUARE),
    "mae": ("ViTMAEModel", VIT, "ViT", SQUARE),
    "dinov2": ("Dinov2Model", VIT | {"image_size": 96}, "Bit", CROPPED),
    "unscaled": ("ViTModel", VIT, "ViT", SQUARE | {"do_rescale": False, "do_normalize": False}),
    "efficientnet": ("EfficientNetModel", EFFICIENT, "EfficientNet", SQUARE),
    "mobilevit": ("MobileViTModel", MOBILE, "MobileViT", CROPPED),
    "naflex": ("Siglip2VisionModel", VIT, "Siglip2", {"patch_size": 8}),
    "yolos": ("YolosModel", VIT | {"image_size": [48, 48]}, "ViT", SQUARE),
}


def checkpoint(folder, kind):
    model, sizes, processor, steps = CHECKPOINTS[kind]
    model = getattr(transformers, model)
    torch.manual_seed(0)
    network = with_lively_norms(model(model.config_class(**sizes)))
    processor = getattr(transformers, f"{processor}ImageProcessor")(**steps)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor


def with_lively_norms(network):
    """A new norm is nearly the identity, or silences its branch, and either would hide a fault."""
    for module in network.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return network.eval()


def build(name, size=None, **options):
    """The encoder, and its documents as a bundle would store them."""
    name, is_timm = str(name), str(name).startswith("timm/")
    context = BuildContext(is_new=True, parts={} if is_timm else {name: Part("folder", name)})
    encoder = image_encoder(context, name, size, pretrained=not is_timm, **options)
    return encoder, json.loads(json.dumps(context.documents))


def reopened(encoder, name, documents, size=None):
    again = image_encoder(BuildContext(documents), str(name), size)
    again.load_state_dict(encoder.state_dict())
    return again


def noise(size):
    return torch.tensor(np.random.default_rng(0).integers(256, size=(2, size, size, 3)).astype("B"))


def processed(processor, pixels):
    return processor([Image.fromarray(one.numpy()) for one in pixels], return_tensors="pt")


@pytest.mark.parametrize(
    ("kind", "size"),
    [("vit", 48), ("dinov2", 64), ("unscaled", 48), ("efficientnet", 48), ("mobilevit", 64)],
)
def test_a_transformers_model_gives_what_its_processor_and_network_do(tmp_path, kind, size):
    network, processor = checkpoint(tmp_path, kind)
    encoder, documents = build(tmp_path)
    assert encoder.size == size
    inputs = processed(processor, pixels := noise(size))["pixel_values"].float()
    torch.testing.assert_close(encoder.normalise(pixels), inputs, atol=1e-4, rtol=1e-5)
    expected = network(inputs).pooler_output.flatten(1)
    for one in encoder, reopened(encoder, tmp_path, documents):
        torch.testing.assert_close(one(pixels).pooled, expected, atol=1e-4, rtol=1e-3)


def test_a_stated_normalisation_is_kept_to_the_last_digit(tmp_path):
    checkpoint(tmp_path, "vit")
    stated = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    transformers.ViTImageProcessor(**stated).save_pretrained(tmp_path)
    description = build(tmp_path, 32)[0].description
    assert [description["mean"], description["std"]] == list(stated.values())


def test_a_classifiers_pooled_vector_is_the_one_that_it_classifies(tmp_path):
    network, processor = checkpoint(tmp_path, "classifier")
    encoder, documents = build(tmp_path)
    logits = network(**processed(processor, pixels := noise(48))).logits
    torch.testing.assert_close(network.classifier(encoder(pixels).pooled), logits)

    del documents["image_encoder"]["reads_class_token"], documents["image_encoder"]["size"]
    older = reopened(encoder, tmp_path, documents, 48)(pixels)
    assert torch.equal(older.pooled, older.grid.mean(dim=(2, 3)))


def test_vit_mae_hides_and_shuffles_no_patch(tmp_path):
    network, processor = checkpoint(tmp_path, "mae")
    encoder, documents = build(tmp_path)
    network.config.mask_ratio = 0.0
    output = network(**processed(processor, pixels := noise(48)))
    patches = output.last_hidden_state[:, 1:].take_along_dim(output.ids_restore[:, :, None], dim=1)
    for one in encoder, reopened(encoder, tmp_path, documents), encoder.train():
        torch.testing.assert_close(one(pixels).grid, as_map(patches), atol=1e-4, rtol=0)
    assert build(tmp_path, 32)[0].grid_side == 4


@pytest.mark.parametrize(
    ("kind", "reason"), [("naflex", "as NaFlex does"), ("yolos", "patches cannot be told")]
)
def test_an_encoder_that_would_be_misread_is_refused(tmp_path, kind, reason):
    checkpoint(tmp_path, kind)
    with pytest.raises(Refusal, match=reason):
        build(tmp_path)


def test_any_encoder_that_draws_random_numbers_is_refused():
    encoder, _ = build("timm/test_vit", 32)
    encoder.network.norm.register_forward_hook(lambda _, __, out: out + torch.rand_like(out))
    with pytest.raises(ValueError, match="another output each time"):
        encoder.check()


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("test_vit", None),  # A class token
        ("test_vit2", 64),  # A register, and a norm after the mean
        ("test_vit3", 64),  # An attention pool
        ("test_efficientnet", 64),  # A convolution after the last stage
        ("test_convnext", 64),  # A norm after the mean
        ("test_mambaout", 64),  # Channels last
        ("dla46_c", 64),  # No forward_intermediates
    ],
)
def test_a_timm_network_gives_timms_own_features(name, size):
    encoder, documents = build(f"timm/{name}", size)
    sized = {"img_size": size} if size and "vit" in name else {}
    network = with_lively_norms(timm.create_model(name, num_classes=0, **sized))
    encoder.network.load_state_dict(network.state_dict())
    config = network.pretrained_cfg
    assert encoder.size == (size or config["input_size"][-1])
    pixels = noise(encoder.size)
    inputs = (pixels / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    expected = network(inputs.permute(0, 3, 1, 2))
    for one in encoder, reopened(encoder, f"timm/{name}", documents):
        torch.testing.assert_close(one(pixels).pooled, expected, atol=1e-4, rtol=1e-3)

    # Heat maps need the gradient of either output at the picture's own positions.
    encoding = encoder(pixels.float().requires_grad_())
    for output in encoding.pooled, encoding.grid:
        (gradient,) = torch.autograd.grad(output[:, 0].sum(), encoding.inner, retain_graph=True)
        assert as_map(gradient).abs().sum() > 0


def test_a_timm_transformer_has_every_block_and_its_final_norm():
    encoder, _ = build("timm/test_vit", 64, stride=8)
    with_lively_norms(encoder.network)
    encoding = encoder.encode(pixels := noise(64))
    assert (len(encoding.layers), len(encoding.stages)) == (len(encoder.network.blocks), 4)
    tokens = encoder.network.forward_features(encoder.normalise(pixels))
    torch.testing.assert_close(encoding.grid, as_map(tokens))
    assert encoder.keep_layers(3) == [64] * 3
    torch.testing.assert_close(encoder(pixels).layers, encoding.layers[1::2])


def test_an_older_bundles_timm_transformer_stays_as_it_was():
    options = {"out_indices": [3, 4, 5], "img_size": 64}
    stored = {"architecture": "test_vit", "options": options, "mean": [0] * 3, "std": [1] * 3}
    encoder = image_encoder(BuildContext({"image_encoder": stored}), "timm/test_vit", 64)
    network = timm.create_model("test_vit", features_only=True, **options).eval()
    encoder.network.load_state_dict(network.state_dict())
    last = network((pixels := noise(64)).permute(0, 3, 1, 2) / 255)[-1]
    torch.testing.assert_close(encoder(pixels).pooled, last.mean(dim=(2, 3)))


def test_a_recipe_runs_at_its_encoders_size_unless_one_is_set(toys):
    for size, expected in (None, 160), (48, 48):
        task = toys.untrained("nima", {"model.image_size": size}).task
        assert task.preprocessing.image_sizes == {"pixels": expected}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mae", "mobilevit", "classifier"])
def test_the_graph_gives_the_same(tmp_path, kind):
    checkpoint(tmp_path, kind)
    encoder, _ = build(tmp_path)
    expected = encoder(pixels := noise(encoder.size)).pooled
    export_encoders(encoder)
    with torch.no_grad():
        torch.testing.assert_close(encoder(pixels).pooled, expected, atol=1e-3, rtol=1e-3)
