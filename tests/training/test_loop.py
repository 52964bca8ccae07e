"""The loop, on a task small enough to follow by hand."""

import math
import threading

import numpy as np
import pytest
import torch
from torch import nn

from kallos.compute.optimisation import learning_rate, make_optimiser, optimise
from kallos.settings import TrainSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.task import Task
from tests.support.local import Interruption, MemoryBackend
from training import checkpoint
from training.events import EpochEnded, StepEnded
from training.loop import Diverged, Loop

KEYS = np.arange(10)
ROWS = {"key": KEYS, "group": KEYS, "x": np.linspace(0, 1, 20).reshape(10, 2)}


class Line(Task):
    """Its val metric follows a script."""

    selection_metric = "srcc"

    def __init__(self, script=()):
        super().__init__(None, BuildContext())
        torch.manual_seed(0)
        self.layer, self.script, self.history = nn.Linear(2, 1), iter(script), []

    def forward(self, rows):
        return (self.layer(self.tensor(rows["x"]))[:, 0] - 3).square()

    def evaluate_batch(self, rows):
        return {}

    def metrics(self, evaluated):
        self.history.append(self.layer.weight.detach().clone())
        return {"srcc": next(self.script, 0)}


def run(task, folder, rows=ROWS, **settings):
    settings = TrainSettings(batch_size=4, learning_rate=0.1, **settings)
    backend = MemoryBackend(rows, rows, settings, folder / "checkpoint")
    Loop(task, settings, 10, backend).run()
    return backend.events


def test_accumulating_gives_the_step_of_the_whole_batch():
    def gradient(micro_batch_size):
        task, settings = Line(), TrainSettings(micro_batch_size=micro_batch_size)
        optimiser = make_optimiser(task, settings)
        optimise(task, task, optimiser, ROWS, settings, 0.1)
        return optimiser.state[task.layer.weight]["exp_avg"]

    torch.testing.assert_close(gradient(3), gradient(10))


def test_it_stops_early_and_keeps_the_best_epoch(tmp_path):
    task = Line([math.nan, 0.5, 0.7, 0.6, 0.7, 0.9])
    events = run(task, tmp_path, epochs=9, patience=2)
    assert [event.epoch for event in events if isinstance(event, EpochEnded)] == [1, 2, 3, 4, 5]
    checkpoint.adopt_best(tmp_path / "checkpoint", task)
    assert torch.equal(task.layer.weight, task.history[2])


def test_the_rate_drops_on_a_plateau(tmp_path):
    events = run(Line([1]), tmp_path, epochs=6, schedule="plateau", plateau_patience=2)
    rates = [event.lr for event in events if isinstance(event, StepEnded)][::3]
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.01, 0.01, 0.001])


def test_warm_up_then_cosine():
    settings = TrainSettings(learning_rate=1, warmup=0.1, schedule="cosine")
    rates = [learning_rate(settings, step, 100, 0) for step in (0, 10, 55, 100)]
    assert rates == pytest.approx([1 / 11, 1, 0.5, 0])


def test_max_steps_ends_a_run_within_an_epoch(tmp_path):
    events = run(Line(), tmp_path, epochs=9, max_steps=4)
    assert [event.step for event in events if isinstance(event, StepEnded)] == [1, 2, 3, 4]
    assert checkpoint.read_progress(tmp_path / "checkpoint").finished


def test_a_loss_that_is_not_finite_stops_it_with_the_weights_unharmed(tmp_path):
    task = Line()
    with pytest.raises(Diverged, match="step 1: the loss is not finite"):
        run(task, tmp_path, ROWS | {"x": ROWS["x"] + math.inf})
    torch.testing.assert_close(task.state_dict(), Line().state_dict())


def test_steps_go_on_while_a_checkpoint_is_saved_and_do_not_change_it(tmp_path):
    next_epoch_done, saved = threading.Event(), []
    folder = tmp_path / "checkpoint"

    class Slow(MemoryBackend):
        def emit(self, event):
            if isinstance(event, EpochEnded) and event.epoch == 2:
                next_epoch_done.set()

    class Watched(Loop):
        def _write(self, snapshot, metrics):
            assert next_epoch_done.wait(10)
            super()._write(snapshot, metrics)
            if not snapshot.progress.finished:
                optimiser = make_optimiser(restored := Line(), settings)
                checkpoint.restore(folder, restored, optimiser)
                saved.append((restored.layer.weight, optimiser.state[restored.layer.weight]))

    task, settings = Line([1]), TrainSettings(batch_size=4, learning_rate=0.1, epochs=3)
    Watched(task, settings, 10, Slow(ROWS, ROWS, settings, folder)).run()
    assert [state["step"] for _, state in saved] == [3, 6]
    torch.testing.assert_close([weights for weights, _ in saved], task.history[:2])


def test_a_last_checkpoint_that_cannot_be_saved_fails_the_run(tmp_path):
    settings = TrainSettings(epochs=1)
    backend = MemoryBackend(ROWS, ROWS, settings, tmp_path / "saved", stop_after_checkpoints=1)
    with pytest.raises(Interruption):
        Loop(Line(), settings, 10, backend).run()


def test_biases_do_not_decay():
    groups = make_optimiser(Line(), TrainSettings(weight_decay=0.5)).param_groups
    assert {group["params"][0].ndim: group["weight_decay"] for group in groups} == {2: 0.5, 1: 0}


@pytest.mark.parametrize(
    "recipe", ["mmmb-tiny", "mfb-tiny", "captioner-tiny", "convmae-tiny", "aacp-tiny"]
)
def test_bf16_gives_nearly_the_loss_of_fp32(toys, recipe):
    local = toys.untrained(recipe)
    task, rows = local.task.eval(), {name: column[:4] for name, column in local.train_rows.items()}
    optimiser = make_optimiser(task, local.recipe.train)
    full, half = (
        optimise(task, task, optimiser, rows, TrainSettings(precision=precision), lr=0)
        for precision in ("fp32", "bf16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.03)
