import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw

import kallos
from kallos import bundle
from kallos.data.rows import stack, take
from kallos.data.targets import PAINTING_ATTRIBUTES
from kallos.models.aacp import parts
from tests.support.local import Local, ingest, measure


def test_convmae_then_aacp_learn_the_eight_attributes(zoo):
    measured = measure(bundle.load_task(zoo.bundle("aacp-tiny")), zoo.paintings, "test")
    assert tuple(measured["attributes"]) == PAINTING_ATTRIBUTES
    assert measured["srcc"] >= 0.6


def test_the_encoder_is_the_convmaes_own_and_stays_frozen(zoo):
    aacp, convmae = (bundle.load_task(zoo.bundle(name)) for name in ("aacp-tiny", "convmae-tiny"))
    torch.testing.assert_close(aacp.encoder.network.state_dict(), convmae.encoder.state_dict())
    random = zoo.untrained("aacp-tiny", {"model.pretrained": False}).task.encoder.network
    assert not torch.equal(random.to_tokens.weight, convmae.encoder.to_tokens.weight)


@pytest.mark.parametrize("whiten", [True, False])
def test_whitening_brings_out_a_faint_direction_of_a_convmaes_tokens(toys, whiten):
    task = toys.untrained(
        "aacp-tiny", {"model.whiten_convmae": whiten, "model.pretrained": True}
    ).task
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(task.encoder.width, 2)))[0]
    amounts = rng.normal(size=(50, 2, 4, 4)) * np.array([10, 0.5])[:, None, None]
    tokens = (3 + np.einsum("cd,bdhw->bchw", directions, amounts)).astype(np.float32)
    task.fit({}, lambda: [{"tokens": tokens[:20]}, {"tokens": tokens[20:]}])
    scaled = task.scaled(torch.tensor(tokens)).permute(0, 2, 3, 1).flatten(0, 2)
    loud, faint = torch.linalg.svdvals(scaled)[:2]
    assert scaled.mean(dim=0).abs().max() < 1e-3
    assert (faint > 0.9 * loud) == whiten


def blank_pages():
    line = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(line).line((0, 100, 200, 100), fill="black")
    return [Image.new("RGB", (200, 200), "white"), Image.new("RGB", (200, 200), "black"), line]


@pytest.mark.parametrize("recipe", ["aacp-tiny", "convmae-tiny"])
def test_blank_pages_give_finite_losses_and_gradients(toys, recipe):
    predictor = kallos.load(toys.bundle(recipe))
    task = predictor.task.train()
    rows = stack([predictor.prepare(page) for page in blank_pages()])
    rows |= {column.name: column.for_callers(rows) for column in task.precomputed}
    losses = task(rows | {"scores": np.full((3, 8), 5.0), "seed": np.arange(3)})
    losses.sum().backward()
    gradients = [parameter.grad for parameter in task.parameters() if parameter.requires_grad]
    assert losses.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_blank_pages_score_the_same_alone_and_in_a_batch(toys):
    predictor = kallos.load(toys.bundle("aacp-tiny"))
    rows = [predictor.prepare(page) for page in [*blank_pages(), toys.image_for("aacp-tiny")]]
    for row, together in zip(rows, predictor.score_rows(rows), strict=True):
        alone = predictor.score_rows([row])[0]["attributes"]
        assert together["attributes"] == pytest.approx(alone, abs=1e-3)
        assert all(0 <= score <= 10 for score in alone.values())


def test_top_components_are_the_truncated_svd_of_each_image():
    matrices = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    pooled, values = parts.top_components(matrices, 8)
    left, singular, right = (part.float() for part in torch.linalg.svd(matrices.double(), False))
    rebuilt = left[:, :, :8] * singular[:, None, :8] @ right[:, :8]
    torch.testing.assert_close(pooled, rebuilt.mean(dim=1), atol=1e-4, rtol=0)
    torch.testing.assert_close(values * 640**0.5, singular[:, :8], atol=1e-2, rtol=0)


@pytest.mark.parametrize("matrix", [torch.zeros(16, 40), torch.eye(16, 40), torch.ones(4, 40)])
def test_repeated_singular_values_have_finite_gradients(matrix):
    matrices = matrix[None].clone().requires_grad_()
    pooled, values = parts.top_components(matrices, 8)
    (pooled.sum() + values.sum()).backward()
    assert values.shape == (1, 8)
    assert matrices.grad.isfinite().all()


def hard_matrices():
    """[256, 300], as at 256 pixels. A painting's singular values fall about as 1 / √rank."""
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(side, 256)).Q for side in (256, 300))
    ranks, blank = torch.arange(1, 257), torch.randn(300).expand(256, -1)
    line = blank.clone()
    line[128:144] = torch.randn(300)
    falling = [100 * left * ranks**-power @ right.T for power in (0.5, 1.0, 4.0)]
    nearly_blank = [blank + noise * falling[0] for noise in (1e-1, 1e-4)]
    return torch.stack([*falling, *nearly_blank, blank, 1e4 * blank, line, 0 * blank])


def test_training_iterates_to_the_components_that_scoring_solves_for():
    found = []
    for iterated in False, True:
        matrices = hard_matrices().requires_grad_()
        summary = torch.cat(parts.top_components(matrices, 8, iterated), dim=1)
        summary.square().sum().backward()
        scale = matrices.detach().square().mean(dim=(1, 2)).sqrt().clamp(min=1)[:, None]
        found.append([summary / scale, matrices.grad.flatten(1) / scale])
    torch.testing.assert_close(found[1][0], found[0][0], atol=1e-4, rtol=0)
    assert found[1][1].isfinite().all()
    # In the others, some of the eight components are too faint to have a direction.
    torch.testing.assert_close(found[1][1][:2], found[0][1][:2], atol=1e-6, rtol=0)


def test_a_training_step_decomposes_only_small_matrices_and_draws_no_random_numbers():
    network, matrices = parts.DisentangledEvaluation(300, 8, 4, [1]), hard_matrices()
    state = torch.get_rng_state()
    with torch.profiler.profile(record_shapes=True) as profile:
        together = network(matrices)
    shapes = {e.input_shapes[0][-1] for e in profile.events() if e.name == "aten::linalg_eigh"}
    assert shapes == {32}
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(network(matrices[:1]), together[:1])


def test_spatial_perception_starts_at_scale_one_and_shift_zero():
    network, images = parts.SpatialPerception([4], token_width=6), torch.randn(2, 3, 16, 16)
    maps = network.convolutions[0](images)
    normalised = (maps - maps.mean((2, 3), keepdim=True)) / maps.std((2, 3), False, keepdim=True)
    made = network(images, torch.randn(2, 6, 2, 2))
    torch.testing.assert_close(made, normalised.relu(), atol=0.02, rtol=0)


def test_channel_perception_is_equation_3():
    network, grid = parts.ChannelPerception(), torch.randn(1, 5, 2, 2)
    flat = grid.flatten(2).mT.flatten().numpy()
    kernel, bias = network.gate.weight.detach().flatten().numpy(), network.gate.bias.item()
    expected = flat / (1 + np.exp(-np.correlate(flat, kernel, "same") - bias))
    assert network(grid).flatten(2).mT.flatten().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("switch", "part"),
    [
        ("spatial", parts.SpatialPerception),
        ("channel", parts.ChannelPerception),
        ("disentangled", parts.DisentangledEvaluation),
    ],
)
def test_each_part_can_be_switched_off(toys, switch, part):
    local = toys.untrained("aacp-tiny", {f"model.{switch}": False})
    assert not any(isinstance(module, part) for module in local.task.modules())
    local.task(take(local.train_rows, slice(2))).sum().backward()
    assert all(p.grad is not None for p in local.task.parameters() if p.requires_grad)


@pytest.mark.parametrize("recipe", ["aacp-tiny", "quick-tiny"])
def test_a_blank_cell_is_unrated_and_never_zero(zoo, recipe, tmp_path):
    table = pd.read_csv(zoo.folder / "paintings" / "ratings.csv")[:150]
    table["brightness"] += 100
    table.loc[::2, "brightness"] = None
    table.to_csv(tmp_path / "t.csv", index=False)
    dataset = ingest(tmp_path / "t.csv", tmp_path / "set", images=str(zoo.folder / "paintings"))
    local = Local.of(recipe, dataset, {"train.epochs": 1})
    local.run(tmp_path / "checkpoint")
    evaluated = local.task.evaluate(local.val_rows)
    assert evaluated["predicted_scores"][:, 0].min() > 95
    assert local.task.metrics(evaluated)["attributes"]["brightness"]["mae"] < 5
