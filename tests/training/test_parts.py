"""The models that a recipe builds on stay the same from the start of a job to its end."""

import json
import shutil

import pytest
import torch
import yaml

from cluster import registry
from kallos import bundle
from kallos.encoders.image import image_encoder
from kallos.errors import Refusal
from kallos.tasks.context import BuildContext
from tests.support.local import Local, ingest, prepared, register
from tests.support.models import RANDOM_ENCODER
from training import checkpoint
from training.parts import pin_parts
from training.preparation import prepare
from training.recipe import load_recipe


@pytest.fixture
def encoders(toys, home, tmp_path):
    """Two different versions of `encoder`, of which the first is the champion."""
    names = ("convmae-tiny", "convmae-adapt-tiny")
    versions = [register(toys.bundle(name), "encoder", tmp_path) for name in names]
    registry.crown(versions[0])
    return versions


def weights_of(version):
    return bundle.load_task(version.bundle()).encoder.state_dict()


def test_a_pinned_name_keeps_its_version_when_the_champion_changes(toys, encoders):
    recipe = load_recipe("aacp-tiny", {"model.encoder": "encoder"})
    pinned = pin_parts([recipe])
    registry.crown(encoders[1])
    built = prepare(recipe, toys.paintings, pinned)
    torch.testing.assert_close(built.task.encoder.network.state_dict(), weights_of(encoders[0]))
    assert built.submodels == ["encoder/1"]


def test_a_checkpoint_fits_only_the_frozen_weights_that_it_was_trained_on(toys, encoders, tmp_path):
    values = {"model.encoder": "encoder", "train.epochs": 1}
    Local.of("aacp-tiny", toys.paintings, values).run(tmp_path / "checkpoint")
    registry.crown(encoders[1])
    other = prepared("aacp-tiny", toys.paintings, values).task
    with pytest.raises(Refusal, match="other frozen weights"):
        checkpoint.adopt_best(tmp_path / "checkpoint", other)


def test_a_folder_that_changes_during_a_job_is_refused(toys, tmp_path):
    folder = shutil.copytree(toys.folder / "bert", tmp_path / "bert")
    recipe = load_recipe("bert-tiny", {"model.text_encoder": str(folder)})
    pinned = pin_parts([recipe])
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    with pytest.raises(Refusal, match="has changed since this job began"):
        prepare(recipe, toys.photos, pinned)


def test_a_hub_name_keeps_its_commit_when_the_hub_moves_on(toys, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--made-up--bert"

    def publish(commit, dropout):
        folder = shutil.copytree(toys.folder / "bert", repository / "snapshots" / commit)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"hidden_dropout_prob": dropout}))
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    recipe = load_recipe("bert-tiny", {"model.text_encoder": "made-up/bert"})
    publish("a" * 40, 0.25)
    pinned = pin_parts([recipe])
    publish("b" * 40, 0.5)
    for parts, dropout in (pinned, 0.25), (pin_parts([recipe]), 0.5):
        network = prepare(recipe, toys.photos, parts).task.text.network
        assert network.config.hidden_dropout_prob == dropout


def test_a_pipeline_trains_again_once_the_encoder_behind_a_name_changes(
    toys, encoders, cli, tmp_path
):
    step = {"recipe": "quick-tiny", "data": toys.paintings.location.uri, "name": "scorer"}
    step["set"] = {"model.encoder": "encoder"}
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump({"steps": {"model": {"train": step}}}))

    def run():
        result = cli("pipeline", file, "--json").json["steps"]["model"]
        return result["value"], result["skipped"]

    assert [run(), run()] == [("scorer/1", False), ("scorer/1", True)]
    registry.crown(encoders[1])
    assert run() == ("scorer/2", False)
    encoder = bundle.load_task(registry.bundle_of("scorer/2")).encoder.network
    torch.testing.assert_close(encoder.state_dict(), weights_of(encoders[1]))


def test_val_leaves_out_the_rows_that_the_carried_captioner_trained_on(toys, tmp_path):
    rows = (toys.folder / "photos" / "ratings.jsonl").read_text().splitlines()

    def val_rows(val_rows_learned, **values):
        moved = [row.replace('"val"', '"train"') for row in rows[: 16 + val_rows_learned]]
        (table := tmp_path / "t.jsonl").write_text(
            "\n".join(moved + [row.replace('"test"', '"val"') for row in rows[23:]])
        )
        comments = ingest(table, tmp_path / "set", images=str(toys.folder / "photos"))
        shutil.rmtree(folder := tmp_path / "captioner", ignore_errors=True)
        toys.untrained("captioner-tiny", dataset=comments).save(folder, "captioner")
        values = toys.values_for("mmmb-tiny") | {"model": {"captioner": str(folder)} | values}
        return len(prepared("mmmb-tiny", toys.photos, values).splits["val"])

    assert val_rows(3) == 7 - 3
    assert val_rows(3, missing_text="empty") == 7
    with pytest.raises(Refusal, match=r"has 0 rows.*data\.exclude"):
        val_rows(7)


def test_a_task_can_hold_two_encoders_each_in_its_own_scope():
    def build(context):
        return [
            image_encoder(context, RANDOM_ENCODER["model.encoder"], 64, pretrained=False),
            image_encoder(context.scoped("second"), "timm/test_vit", 32, pretrained=False),
        ]

    first = build(context := BuildContext(is_new=True))
    again = build(BuildContext(json.loads(json.dumps(context.documents))))
    assert sorted(context.documents) == ["image_encoder", "second.image_encoder"]
    for made, rebuilt in zip(first, again, strict=True):
        assert rebuilt.state_dict().keys() == made.state_dict().keys()
