"""Recipes and sweeps."""

import pytest
import yaml

from kallos.config import descriptions, parse_assignments
from kallos.errors import Refusal
from training.recipe import RECIPES, load_recipe
from training.sweeps import search_space
from training.sweeps.search_space import load_sweep
from training.sweeps.trials import Trial, ranked


def test_a_file_extends_a_recipe_and_set_goes_on_top(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("extends: nima\ntrain: {epochs: 3, warmup: 1e-2}")
    recipe = load_recipe(str(file), parse_assignments(["train.epochs=5", "train.patience=null"]))
    assert (recipe.train.epochs, recipe.train.patience, recipe.train.warmup) == (5, None, 0.01)
    assert recipe.model.encoder == "timm/resnet50.a1_in1k"


@pytest.mark.parametrize("name", descriptions(RECIPES))
def test_a_resolved_recipe_loads_as_itself(name, tmp_path):
    (file := tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(load_recipe(name).resolved()))
    assert load_recipe(str(file)) == load_recipe(name)


@pytest.mark.parametrize("name", descriptions(search_space.BUILT_IN))
def test_every_built_in_sweep_is_sound_and_has_a_tiny_twin(name):
    twin = f"{name.removesuffix('-tiny')}-tiny"
    assert load_sweep(name).space.keys() == load_sweep(twin).space.keys()
    assert load_sweep(twin).recipe.name == twin


def sweep_of(folder, space, **options):
    (file := folder / "s.yaml").write_text(yaml.safe_dump({"recipe": "nima", "space": space}))
    return load_sweep(str(file), **options)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.lerning_rate": {"grid": [1]}}, "Did you mean train.learning_rate"),
        ({"model.dropout": {"choice": [0.1, 2]}}, "model.dropout.*got 2"),
        ({"train.epochs": {"uniform": [1, 5]}}, "train.epochs.*integer"),
        ({"train.learning_rate": {"loguniform": [0, 1]}}, "above zero"),
        ({"train.learning_rate": {"uniform": [1, 0]}}, r"\[low, high\]"),
        ({"train.learning_rate": {"log": [1, 2]}}, "no setting log"),
        ({"data.missing_rate": {"grid": [0, 0.5]}}, "could not be compared"),
    ],
)
def test_a_bad_space_is_refused_before_anything_starts(tmp_path, space, message):
    with pytest.raises(Refusal, match=message):
        sweep_of(tmp_path, space)


def test_a_closed_form_recipe_has_no_loop_settings_to_search(tmp_path):
    space = {"train.learning_rate": {"grid": [0.1, 0.2]}}
    (file := tmp_path / "s.yaml").write_text(yaml.safe_dump({"recipe": "quick", "space": space}))
    with pytest.raises(Refusal, match="closed form"):
        load_sweep(str(file))


def test_trials_that_would_each_fill_a_gpu_cannot_share_it(tmp_path):
    space = {"train.micro_batch_size": {"grid": [8, None]}}
    fields = {"recipe": "nima", "space": space | {"model.flip": {"grid": [True]}}}
    (file := tmp_path / "s.yaml").write_text(yaml.safe_dump(fields | {"trials_per_gpu": 2}))
    with pytest.raises(Refusal, match="fill the card"):
        load_sweep(str(file)).check_sharing(workers=1)
    fixed = load_sweep(str(file), {"train.micro_batch_size": 8})
    fixed.check_sharing(workers=1)
    with pytest.raises(Refusal, match="on one worker"):
        fixed.check_sharing(workers=2)


def test_a_grid_runs_each_cell_once_and_set_holds_a_key(tmp_path):
    space = {"train.epochs": {"grid": [1, 2, 3]}, "model.flip": {"grid": [True, False]}}
    sweep = sweep_of(tmp_path, space, trials=50)
    assert sweep.trials == len({str(sweep.grid_cell(n)) for n in range(sweep.trials)}) == 6
    held = sweep_of(tmp_path, space, values={"train.epochs": 7})
    assert (held.trials, held.recipe.train.epochs) == (2, 7)


def test_trials_rank_by_the_metrics_own_direction():
    outcomes = [("failed", None), ("stopped", 0.9), ("finished", 0.5), ("finished", 0.7)]
    trials = [
        Trial(number=n, params={}, point={}, status=status, metrics={"srcc": value, "loss": value})
        for n, (status, value) in enumerate(outcomes)
    ]
    assert [trial.number for trial in ranked(trials, "srcc")] == [3, 2, 1, 0]
    assert [trial.number for trial in ranked(trials, "loss")] == [2, 3, 1, 0]
