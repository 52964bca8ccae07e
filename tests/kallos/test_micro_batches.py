import copy

import numpy as np
import pytest
import torch

from kallos.compute.micro_batches import fitted_to_gpu, micro_batches, rows_that_fit
from kallos.data.rows import column, take
from kallos.settings import TrainSettings
from tests.support.models import GRADIENT_RECIPES

UNSET = TrainSettings(micro_batch_size=None)
GIGABYTE = 10**9


def test_a_cpu_takes_eight_rows_at_most_in_even_parts(toys):
    local = toys.untrained("bert-tiny")
    parts = micro_batches(
        {"key": np.arange(20)}, fitted_to_gpu(local.task, UNSET, local.train_rows)
    )
    assert [len(part["key"]) for part in parts] == [7, 7, 6]
    assert np.concatenate([part["key"] for part in parts]).tolist() == list(range(20))


@pytest.mark.parametrize("recipe", GRADIENT_RECIPES)
def test_measuring_what_fits_teaches_the_task_nothing(toys, recipe):
    local = toys.untrained(recipe)
    task, before = local.task.train(), copy.deepcopy(local.task.state_dict())
    small, large = (rows_that_fit(task, UNSET, local.train_rows, n * GIGABYTE) for n in (1, 4))
    assert large > 3 * small > 3
    torch.testing.assert_close(task.state_dict(), before, rtol=0, atol=0)
    assert all(weights.grad is None for weights in task.parameters())


def test_room_is_kept_for_the_longest_comments_whatever_the_first_rows_hold(toys):
    def fitting(comment, max_tokens):
        local = toys.untrained("bert-tiny", {"model.max_tokens": max_tokens})
        rows = take(local.train_rows, slice(1)) | {"comments": column([comment])}
        return rows_that_fit(local.task.train(), UNSET, rows, GIGABYTE)

    assert fitting("nice", 512) == fitting("nice light " * 300, 512) < fitting("nice", 64) / 4
