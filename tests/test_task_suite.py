"""What every task must do, on its -tiny recipe with random encoders.

tests/serving holds the part that needs HTTP.
"""

import copy
import functools
import os
import pickle
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import kallos
from kallos import bundle
from kallos.compute.optimisation import make_optimiser, optimise
from kallos.config import descriptions
from kallos.data.rows import take
from kallos.evaluation.metrics import METRICS, flatten
from tests.support import local as here
from tests.support.models import GRADIENT_RECIPES, SCORERS, TINY_RECIPES
from training import checkpoint
from training.events import Resumed
from training.recipe import RECIPES

FROM_RATINGS = [recipe for recipe in SCORERS if recipe != "zero-shot-tiny"]
every_task = pytest.mark.parametrize("recipe", TINY_RECIPES)
every_gradient_task = pytest.mark.parametrize("recipe", GRADIENT_RECIPES)


@pytest.fixture(scope="module")
def short_run(toys):
    """A fresh copy of a recipe's training, with 16 training rows and an odd number of val rows."""
    untrained = functools.cache(toys.untrained)
    return lambda recipe: copy.deepcopy(untrained(recipe))


def losses(task, rows):
    with torch.no_grad():
        return task.eval()(rows).numpy()


def test_every_recipe_has_a_tiny_twin():
    full_size = {name for name in descriptions(RECIPES) if not name.endswith("-tiny")}
    assert {f"{name}-tiny" for name in full_size} == set(TINY_RECIPES)


@every_gradient_task
def test_overfits_one_batch(short_run, recipe):
    local = short_run(recipe)
    task, rows = here.hold_still(local.task), take(local.train_rows, slice(4))
    settings = local.recipe.train.model_copy(update={"text_dropout": 0})
    optimiser = make_optimiser(task, settings)
    lr = min(settings.learning_rate, 1e-3) if recipe != "captioner-tiny" else 5e-3
    steps = (optimise(task, task, optimiser, rows, settings, lr / 2) for _ in range(400))
    first = next(steps)
    assert any(loss < first / 3 for loss in steps)


@every_task
def test_gives_the_same_outputs_once_saved_and_loaded(short_run, recipe, tmp_path):
    local = short_run(recipe)
    local.run(tmp_path / "checkpoint")
    loaded = bundle.load_task(local.save(tmp_path / "bundle", "model"))
    before, after = (task.evaluate(local.val_rows) for task in (local.task, loaded))
    for name, values in before.items():
        is_float = values.dtype.kind == "f"
        assert (
            np.allclose(after[name], values, atol=1e-6)
            if is_float
            else (after[name] == values).all()
        )
    endings = {file.suffix for file in (tmp_path / "bundle").rglob("*") if file.is_file()}
    assert endings - {".onnx"} == {".json", ".safetensors"}


@every_task
def test_each_of_its_metrics_declares_a_direction(short_run, recipe):
    local = short_run(recipe)
    measured = flatten(local.task.metrics(local.task.evaluate(local.val_rows)))
    names = {name.rpartition("/")[2] for name in measured}
    assert local.task.selection_metric in names <= set(METRICS)


def test_a_fit_in_closed_form_follows_its_training_rows(short_run):
    local = short_run("quick-tiny")
    evaluated = local.task.evaluate(local.train_rows)
    assert local.task.metrics(evaluated)["mae"] < local.task.baseline(evaluated)["mae"]


@pytest.mark.parametrize("recipe", SCORERS)
def test_python_and_the_command_line_agree(toys, cli, recipe):
    image, comment = toys.image_for(recipe), "such a dull story"
    (line,) = cli("score", toys.bundle(recipe), image, "--comment", comment, "--json").lines
    assert line == {"image": str(image)} | kallos.load(toys.bundle(recipe)).score(image, comment)


def test_bundles_load_with_no_network_and_no_model_cache(toys, tmp_path):
    folders = [str(toys.bundle(recipe)) for recipe in TINY_RECIPES]
    program = (
        "import socket, sys, kallos\n"
        "def refuse(*_): raise AssertionError('a bundle reached for the network')\n"
        "socket.socket.connect = socket.getaddrinfo = refuse\n"
        "for folder in sys.argv[1:]: print(kallos.load(folder).card.name)\n"
        "assert not {'ray', 'mlflow'} & set(sys.modules)"
    )
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program, *folders], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()) == (0, TINY_RECIPES), done.stderr


@pytest.mark.parametrize("recipe", SCORERS)
def test_an_image_scores_the_same_alone_and_in_any_batch(toys, recipe):
    predictor = kallos.load(toys.bundle(recipe))
    comments = ["such a dull story", "the photo is too dark and " * 20, "what a brilliant idea"]
    if predictor.card.preprocessing.image_sizes:
        comments += [None] * 3
    rows = [predictor.prepare(toys.image_for(recipe, 70 * i), c) for i, c in enumerate(comments)]
    alone = [predictor.score_rows([row])[0] for row in rows]
    for batch in (predictor.score_rows(rows), predictor.score_rows(rows[::-1])[::-1]):
        for one, together in zip(alone, batch, strict=True):
            assert together["score"] == pytest.approx(one["score"], abs=1e-3)
            assert together.get("attributes") == pytest.approx(one.get("attributes"), abs=1e-3)
            assert together.get("generated_comment") == one.get("generated_comment")
    assert len({reply["score"] for reply in alone}) > 1


@pytest.mark.parametrize("recipe", sorted(set(TINY_RECIPES) - set(SCORERS)))
def test_a_row_has_the_same_loss_alone_and_in_a_batch(short_run, recipe):
    local = short_run(recipe)
    alone = [losses(local.task, take(local.val_rows, [index]))[0] for index in range(7)]
    assert losses(local.task, local.val_rows) == pytest.approx(alone, abs=1e-4)


@every_gradient_task
def test_a_resumed_run_ends_where_an_uninterrupted_one_does(short_run, recipe, tmp_path):
    whole, broken, resumed = (short_run(recipe) for _ in range(3))
    whole_events = whole.run(tmp_path / "whole")
    # With a checkpoint at every step, the fourth is in the middle of the second epoch.
    broken.with_values({"train.checkpoint_minutes": 0})
    with pytest.raises(here.Interruption):
        broken.run(tmp_path / "broken", stop_after_checkpoints=4)
    resumed_events = resumed.run(tmp_path / "broken")

    assert resumed_events[0] == Resumed(3)
    assert vars(resumed_events[1]) == pytest.approx(vars(whole_events[-2]), abs=1e-6)
    last_losses = (events[-1].metrics["train"] for events in (whole_events, resumed_events))
    assert next(last_losses) == pytest.approx(next(last_losses), abs=1e-6)
    expected = losses(whole.task, whole.val_rows)
    assert losses(resumed.task, whole.val_rows) == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def on_two_workers(short_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-workers")
    for recipe in GRADIENT_RECIPES:
        (folder / f"{recipe}.pickle").write_bytes(pickle.dumps(one_epoch(short_run(recipe))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
        torch.multiprocessing.spawn(here.run_as_one_of_two, (folder,), nprocs=2)
    return folder


def one_epoch(local):
    # A low rate, because Adam's first steps turn rounding in a near-zero gradient into a full step.
    return local.with_values({"train.epochs": 1, "train.learning_rate": 1e-4})


@every_gradient_task
def test_one_worker_and_two_agree(short_run, on_two_workers, recipe, tmp_path):
    one, two = one_epoch(short_run(recipe)), short_run(recipe)
    untrained = losses(one.task, one.val_rows)
    here.hold_still(one.task)
    one.run(tmp_path / "one")
    evaluated = checkpoint.adopt_best(on_two_workers / f"{recipe}.two", two.task)

    assert sorted(evaluated["key"]) == sorted(one.val_rows["key"])
    by_one, by_two = losses(one.task, one.val_rows), losses(two.task, one.val_rows)
    assert np.abs(by_two - by_one).max() < 0.02 * np.abs(by_one - untrained).max()


@pytest.mark.parametrize("recipe", FROM_RATINGS)
def test_each_tiny_scorer_learns(zoo, recipe):
    task = bundle.load_task(zoo.bundle(recipe))
    # Three standard errors above chance. With one modality, the most possible is about 0.7.
    assert here.measure(task, zoo.data_for(recipe), "test")["srcc"] > 0.4


@pytest.mark.parametrize("recipe", FROM_RATINGS)
@pytest.mark.parametrize("target", [("mid",), ("low", "mid")], ids=["score", "named"])
def test_each_scorer_takes_every_kind_of_target(toys, other_targets, recipe, target, tmp_path):
    dataset, image = other_targets(target)
    local = toys.untrained(recipe, {"train.max_steps": 1}, dataset)
    local.run(tmp_path / "checkpoint")
    bundle.save(local.task, tmp_path / "bundle", "model", local.prepared.seen, {})
    reply = kallos.load(tmp_path / "bundle").score(image, "such a dull story")
    assert np.isfinite(reply["score"])
    assert "distribution" not in reply
    assert list(reply.get("attributes", ())) == (["low", "mid"] if len(target) > 1 else [])


@pytest.fixture(scope="module")
def other_targets(toys, tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("targets"), {}
    table = pd.read_json(toys.folder / "photos" / "ratings.jsonl", lines=True)
    table.rename(columns={"votes_3": "low", "votes_5": "mid"}).to_parquet(folder / "t.parquet")

    def of(names):
        if names not in made:
            options = {"target": names, "images": str(toys.folder / "photos")}
            made[names] = here.ingest(folder / "t.parquet", folder / str(len(names)), **options)
        return made[names], toys.image_for("quick-tiny")

    return of
