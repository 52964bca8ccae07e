import sys

import pytest
import torch

from cluster import console
from kallos.compute.devices import default_device
from tests.support import unusable_gpus
from tests.support.commands import Background

# A process of its own, so that no later test's Ray inherits the mocked machine.
_DEMOS_FIRST_MODEL = """
import pathlib, sys
from cluster import environment
environment.keep_libraries_private()
import pytest
from cluster import capacity, ray_internals
from pipelines.jobs import demo
from tests.support import unusable_gpus

machine, folder = sys.argv[1:]
print(getattr(unusable_gpus, machine)(pytest.MonkeyPatch(), pathlib.Path(folder)))
assert ray_internals.machine_gpus() == 1
with demo.ray_session():
    demo._learn("quick-tiny", demo._data_set("photos")[1], "demo-photos")
    assert capacity.plan_workers(1, "The second model").gpus == 0
"""


@pytest.mark.parametrize("machine", ["apple_silicon", "old_driver", "old_card"])
def test_a_job_in_this_process_runs_on_the_cpu_and_says_why(
    toys, cli, monkeypatch, tmp_path, machine
):
    arguments = ("score", toys.bundle("quick-tiny"), toys.image_for("quick-tiny"))
    reason = getattr(unusable_gpus, machine)(monkeypatch, tmp_path)
    console.say_why_on_the_cpu.cache_clear()
    assert default_device() == "cpu"
    assert cli(*arguments, "--gpus", 0).err == ""
    scored = cli(*arguments)
    assert (scored.code, scored.err.count(reason)) == (0, 1)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_gpus_that_are_not_there_are_refused_and_the_option_overrides_the_variable(
    toys, cli, monkeypatch
):
    arguments = ("score", toys.bundle("quick-tiny"), toys.image_for("quick-tiny"))
    monkeypatch.setenv("KALLOS_GPUS", "2")
    assert cli(*arguments, "--gpus", 0).code == 0
    assert "asks for 2 GPUs, and this machine has none" in cli(*arguments).err
    monkeypatch.setenv("KALLOS_GPUS", "all")
    assert "KALLOS_GPUS is a number of GPUs" in cli(*arguments).err


@pytest.mark.ray
@pytest.mark.parametrize("machine", ["apple_silicon", "old_driver"])
def test_the_demos_first_model_trains(home, tmp_path, machine):
    command = (sys.executable, "-c", _DEMOS_FIRST_MODEL, machine, tmp_path)
    with Background(*command) as demo:
        outcome = demo.finish()
    assert outcome.code == 0, outcome.err
    reason, *_, result = outcome.out.splitlines()
    assert (outcome.err.count(reason), result.split()[0]) == (1, "demo-photos/1")
