"""How many of a step's rows go through the model at once."""

import math

import numpy as np
import torch
from torch import Tensor

from kallos.compute.devices import precision
from kallos.data.rows import Rows, column, count, take
from kallos.settings import TrainSettings
from kallos.tasks.task import Task

# The micro-batch of the MMMB paper. A CPU gains nothing from a larger one.
_CPU_ROWS = 8
# Bytes for a weight, its gradient, Adam's two moments, DDP's bucket and a bf16 copy.
_BYTES_A_WEIGHT = 22
# The share of the memory left by the weights that activations may take. The rest is for the
# backward pass and the allocator's gaps.
_ACTIVATION_SHARE = 0.65
# More words, and more comments, than any recipe reads.
_LONGEST_COMMENTS = "\n".join(["a " * 512] * 16)


def rows_at_once(settings: TrainSettings) -> int:
    return settings.micro_batch_size or _CPU_ROWS


def micro_batches(rows: Rows, settings: TrainSettings) -> list[Rows]:
    """Never sorted by length: batch norm would then see only images whose comments are alike."""
    parts = np.array_split(np.arange(count(rows)), math.ceil(count(rows) / rows_at_once(settings)))
    return [take(rows, slice(part[0], part[-1] + 1)) for part in parts]


def fitted_to_gpu(task: Task, settings: TrainSettings, rows: Rows) -> TrainSettings:
    """The settings with `micro_batch_size` filled in for this card, unless the user set one.

    On few rows at once, a GPU mostly waits for its commands.
    """
    if settings.micro_batch_size or task.device.type != "cuda":
        return settings
    # The total and not the free memory, so that the same run on the same card gives one model.
    memory = torch.cuda.get_device_properties(task.device).total_memory
    fitting = min(rows_that_fit(task, settings, rows, memory), settings.batch_size)
    return settings.model_copy(update={"micro_batch_size": fitting})


def rows_that_fit(task: Task, settings: TrainSettings, rows: Rows, memory: int) -> int:
    """How many rows `memory` bytes hold if each has the longest comments. No weight changes."""
    longest = take(rows, np.zeros(4, dtype=int))
    if "comments" in longest:
        longest["comments"] = column([_LONGEST_COMMENTS] * 4)
    two, four = (_bytes_kept(task, settings, take(longest, slice(some))) for some in (2, 4))
    spare = memory - _BYTES_A_WEIGHT * sum(weights.numel() for weights in task.parameters())
    return max(1, int(_ACTIVATION_SHARE * spare / max(1, (four - two) / 2)))


def _bytes_kept(task: Task, settings: TrainSettings, rows: Rows) -> int:
    """What a forward pass keeps for the backward one."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(saved: Tensor) -> None:
        kept[saved.untyped_storage().data_ptr()] = saved.untyped_storage()

    # Copies, so that batch norm does not learn from these rows.
    buffers = {name: values.clone() for name, values in task.named_buffers()}
    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing),
        torch.compiler.set_stance("force_eager"),
        precision(settings, task.device),
    ):
        torch.func.functional_call(task, buffers, (rows,))
    return sum(storage.nbytes() for storage in kept.values())
