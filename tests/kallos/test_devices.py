"""The meta device stands in for a GPU: it refuses stray CPU tensors, and any wait for a value."""

import pytest

from kallos.compute.devices import place
from kallos.data.rows import take
from tests.support.models import GRADIENT_RECIPES


@pytest.mark.parametrize("recipe", GRADIENT_RECIPES)
def test_a_training_pass_stays_on_its_device_and_never_waits_for_it(toys, recipe):
    local = toys.untrained(recipe)
    place(local.task.train(), "meta")
    losses = local.task(take(local.train_rows, slice(3)))
    losses.sum().backward()
    assert (losses.device.type, losses.shape) == ("meta", (3,))
