"""Putting models and batches on a CPU's threads or a GPU, without making either wait."""

import functools
import os

import numpy as np
import torch
from torch import Tensor, nn


def use_threads(threads: int) -> None:
    """For the calling thread. A Ray node may declare more CPUs than it has."""
    torch.set_num_threads(min(threads, os.cpu_count() or threads))


def place(model: nn.Module, device: torch.device | str) -> None:
    """Convolutions run fastest on channels-last weights, as the pixels already are."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Pixels travel as uint8, and floats as fp32.

    For a GPU, the copy leaves pinned memory on a stream of its own. The CPU runs ahead of the GPU,
    so one micro-batch arrives while the one before it computes.
    """
    if isinstance(values, np.ndarray):
        values = torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)
    if device.type != "cuda":
        return values.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        arrived = values.contiguous().pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    arrived.record_stream(computing)
    return arrived


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
