"""The meta device stands in for a GPU: it refuses stray CPU tensors, and any wait for a value."""

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from kallos.compute.devices import place
from kallos.compute.inference import Inference
from kallos.data.rows import take
from tests.support.models import GRADIENT_RECIPES


@pytest.mark.parametrize("recipe", GRADIENT_RECIPES)
def test_a_training_pass_stays_on_its_device_and_never_waits_for_it(toys, recipe):
    local = toys.untrained(recipe)
    place(local.task.train(), "meta")
    losses = local.task(take(local.train_rows, slice(3)))
    losses.sum().backward()
    assert (losses.device.type, losses.shape) == ("meta", (3,))


def test_beside_a_gpu_the_cpus_part_of_a_batch_leaves_the_cores_to_the_readers(toys):
    def threads():
        pools = (pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return max(torch.get_num_threads(), *pools)

    model = Inference(toys.untrained("quick-tiny").task).to("meta")
    with threadpool_limits(2, "blas"):
        before = threads()
        found = model.run(lambda rows: [threads()] * len(rows["key"]), [{"key": 0}] * 64)
        assert (set(found), threads()) == ({1}, before)
