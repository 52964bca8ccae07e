"""What `quick` and its relatives do beyond ranking, on synthetic images and random encoders."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import kallos
from cluster import registry
from cluster.data.manifest import SPLITS
from kallos import bundle
from kallos.compute.optimisation import make_optimiser, optimise
from kallos.data.rows import take
from kallos.errors import Refusal
from kallos.models.quick import linear
from kallos.synthetic.photos import write_photos
from pipelines.jobs.spoiled_copies import spoiled_wins
from pipelines.workflow.pipeline_file import BUILT_IN
from tests.support.local import Local, ingest, measure, read_rows
from tests.support.models import RANDOM_ENCODER, random_siglip
from tests.support.pictures import tinted


def trained(table, folder, values=None, recipe="quick-tiny", **options):
    dataset = ingest(table, folder / "set", **options)
    local = Local.of(recipe, dataset, RANDOM_ENCODER | (values or {}))
    bundle.save(local.task, folder / "model", "model", local.prepared.seen, {})
    return kallos.load(folder / "model"), dataset


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return random_siglip(tmp_path_factory.mktemp("towers") / "siglip")


def test_scores_stay_within_the_scale_and_keep_their_order(album, tmp_path):
    stars = [min(5, 1 + round(8 * tinted(number)[1])) for number in range(60)]
    model, _ = trained(album(60, score=stars), tmp_path, scale=(1, 5))
    replies = list(model.score_many(tinted(number)[0] for number in range(100, 140)))
    scores, percentiles = ([reply[name] for reply in replies] for name in ("score", "percentile"))
    assert min(scores) > 1 and 4.9 < max(scores) < 5
    assert len(set(scores)) == len(scores)
    assert len(set(percentiles)) > 25
    assert (np.diff(np.array(percentiles)[np.argsort(scores)]) >= 0).all()


def test_noise_is_unfamiliar_and_more_of_the_same_is_not(album, tmp_path):
    model, _ = trained(album(80), tmp_path)
    noise = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    assert [reply.get("unfamiliar") for reply in model.score_many(noise)] == [True] * 3
    alike = model.score_many(tinted(number)[0] for number in range(100, 160))
    assert sum("unfamiliar" in reply for reply in alike) <= 3


def test_flaws_are_taught_only_when_asked_for(album, tmp_path):
    # Darker images are rated higher here, so a darkened copy wins unless the order is taught.
    table = album(60, score=[10 - np.mean(tinted(number)[0]) / 30 for number in range(60)])
    wins = {}
    for taught in (False, True):
        (folder := tmp_path / str(taught)).mkdir()
        model, dataset = trained(table, folder, {"model.flaws": taught})
        shares = spoiled_wins(model, dataset.select("val", "test")).shares
        wins[taught] = {flaw: own["score"] for flaw, own in shares.items()}
    assert wins[False]["dark"] > 0.5
    assert wins[True]["dark"] == wins[True]["blown"] == wins[True]["noisy"] == 0


def test_more_rows_than_are_held_give_as_good_a_head(album, tmp_path, monkeypatch):
    dataset, found = ingest(album(120), tmp_path / "set"), []
    for held in (1000, 40):
        monkeypatch.setattr(linear, "MOST_ROWS", held)
        local = Local.of("thorough-tiny", dataset, RANDOM_ENCODER)
        found += [local.measured["cv"]["srcc"], measure(local.task, dataset, "test")["plcc"]]
    assert min(found) > 0.85


def test_a_heat_map_takes_one_pass_and_marks_what_the_score_depends_on(home, tmp_path):
    def spotted(number):
        rng, pixels = np.random.default_rng(number), np.full((64, 64, 3), 128, np.uint8)
        (row, column), size = rng.integers(2, size=2), rng.integers(8, 24)
        pixels[32 * row + 4 :][:size, 32 * column + 4 :][:, :size] = (255, 0, 0)
        return (
            pixels + rng.integers(2, size=pixels.shape, dtype=np.uint8) * (pixels < 255),
            (row, column),
            size,
        )

    for number in range(60):
        Image.fromarray(spotted(number)[0]).save(tmp_path / f"{number}.png")
    lines = (f"{number}.png,{spotted(number)[2]},train\n" for number in range(60))
    (table := tmp_path / "t.csv").write_text("image,score,split\n" + "".join(lines))
    model, _ = trained(table, tmp_path)
    passes, hits = [], 0
    model.task.encoder.register_forward_hook(lambda _, given, __: passes.append(len(given[0])))
    for pixels, place, _ in map(spotted, range(100, 120)):
        heat = model.heat_map(model.prepare(pixels))
        hits += tuple(2 * at // len(heat) for at in divmod(heat.argmax(), len(heat))) == place
    # By chance, five.
    assert (passes, hits >= 16) == ([1] * 20, True)


def test_zero_shot_needs_no_ratings_and_gives_way_to_a_model_that_has_them(
    album, cli, train, siglip, tmp_path
):
    table, prompts = album(40), [["a beautiful picture", "a dull picture"]]

    def from_prompts(pairs):
        settings = [f"--set=model.encoder={siglip}", f"--set=model.prompts={json.dumps(pairs)}"]
        made = cli(
            "train",
            "zero-shot",
            "--data",
            tmp_path,
            "--format=folder",
            "--name=photos",
            *settings,
            "--json",
        )
        assert made.json["champion"], made.err
        replies = kallos.load(registry.bundle_of("photos")).score_many(
            sorted(tmp_path.glob("*.jpg"))
        )
        return np.array([reply["score"] for reply in replies])

    scores, reversed_ = from_prompts(prompts), from_prompts([prompts[0][::-1]])
    assert scores == pytest.approx(-reversed_, abs=1e-3)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.3)
    assert not any(
        "text" in name for name in kallos.load(registry.bundle_of("photos")).task.state_dict()
    )
    measured = cli("evaluate", "photos", "--data", table, "--split=all", "--json").json
    assert (measured["rows"], "srcc" in measured["metrics"], "mae" in measured["metrics"]) == (
        40,
        True,
        False,
    )
    assert "SRCC is" in train(table)["gate"]


@pytest.mark.slow
def test_prompts_that_name_the_defects_rank_drawn_photos_with_the_real_encoder(home, tmp_path):
    dataset = ingest(write_photos(tmp_path / "photos", 64, seed=5), tmp_path / "set")
    words = [("sharp", "blurry"), ("bright", "dark"), ("clean", "noisy"), ("colourful", "pale")]
    prompts = [[f"a {word} picture" for word in pair] for pair in words]
    task = Local.of("zero-shot", dataset, {"model.prompts": prompts, "model.image_size": 160}).task
    evaluated = task.evaluate(read_rows(task, dataset.select(*SPLITS)))
    # Three standard errors above chance.
    assert task.metrics(evaluated)["srcc"] > 0.38


@pytest.mark.parametrize(
    ("recipe", "values", "message"),
    [
        ("zero-shot-tiny", RANDOM_ENCODER, "needs a pretrained encoder with a text tower"),
        ("zero-shot", {"model.prompts": [["a good picture"] * 2]}, "are the same to the encoder"),
        ("zero-shot", {"model.prompts": [["good " * 99, "bad"]]}, "longer than 64 tokens"),
        ("zero-shot", {"model.prompts": ["good", "bad"]}, "model.prompts.0"),
        ("finetune", {"model.blocks": 4}, "the encoder has 4. To tune all of it"),
        ("finetune", RANDOM_ENCODER | {"model.blocks": 1}, "is for a plain vision transformer"),
        ("finetune", {"model.flaws": True}, "model.flaws"),
    ],
)
def test_what_an_encoder_cannot_do_is_refused(toys, siglip, recipe, values, message):
    with pytest.raises(Refusal, match=message):
        Local.of(recipe, toys.photos, {"model.encoder": siglip} | values)


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_finetune_starts_as_quick_and_runs_only_its_last_blocks(toys, siglip, library, tmp_path):
    values = {"model.encoder": siglip}
    if library == "timm":
        values = RANDOM_ENCODER | {"model.encoder": "timm/test_vit"}
    quick = Local.of("quick", toys.photos, values)
    local = Local.of("finetune", toys.photos, values | {"model.blocks": 2})
    task, rows = local.task, local.val_rows
    start = task.evaluate(rows)["predicted_scores"]
    assert start == pytest.approx(quick.task.evaluate(quick.val_rows)["predicted_scores"], abs=0.02)

    before, first_block = copy.deepcopy(task.encoder.state_dict()), task.frozen.frozen[0]
    for layer in first_block.children():
        layer.register_forward_pre_hook(lambda *_: pytest.fail("a frozen block ran"))
    optimiser = make_optimiser(task, local.recipe.train)
    for _ in range(5):
        optimise(task, task, optimiser, take(local.train_rows, slice(8)), local.recipe.train, 1e-3)
    moved = [
        name
        for name, value in task.encoder.state_dict().items()
        if not torch.equal(value, before[name])
    ]
    assert len(before) / 4 < len(moved) < len(before) * 3 / 4

    # The bundle has no stored tokens, and gives the same scores from the pixels.
    bundle.save(task, tmp_path / "model", "model", local.prepared.seen, {})
    replies = kallos.load(tmp_path / "model").score_many(
        local.prepared.splits["val"].values("image")
    )
    tuned = task.evaluate(rows)["predicted_scores"][:, 0]
    assert [reply["score"] for reply in replies] == pytest.approx(tuned, abs=0.02)
    assert np.abs(tuned - start[:, 0]).max() > 0.1


@pytest.mark.slow
def test_the_pipeline_best_tries_what_the_data_allows(album, cli, tmp_path):
    best = yaml.safe_load((BUILT_IN / "best.yaml").read_text())
    (file := tmp_path / "best.yaml").write_text(
        yaml.safe_dump(best | {"set": RANDOM_ENCODER}, sort_keys=False)
    )
    done = cli(
        "pipeline",
        file,
        "--tiny",
        f"--set=data={album(60)}",
        "--set=finetune_min_rows=0",
        "--set=finetune_cpu_rows=9",
        "--json",
    )
    steps = done.json["steps"]
    assert [steps[name]["value"] for name in ("quick", "thorough")] == [
        "best-tiny/1",
        "best-tiny/2",
    ]
    assert "the data has ratings" in steps["zero-shot"]["text"]
    assert "without a GPU" in steps["finetune"]["text"]
    assert steps["test"]["version"] == ("2" if steps["thorough"]["champion"] else "1")
    assert "Blurred" in Path(steps["test"]["value"]).read_text()
