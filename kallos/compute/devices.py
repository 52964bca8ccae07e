"""Putting models and batches on a CPU's threads or a GPU, without making either wait."""

import contextlib
import functools
import os
import platform
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from kallos.settings import TrainSettings

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


def default_device() -> str:
    return "cpu" if why_no_gpu() else "cuda"


def has_gpu() -> bool:
    """Whether the machine has one, even if torch cannot use it."""
    return _is_apple_silicon() or torch.cuda.device_count() > 0


def why_no_gpu() -> str | None:
    """What keeps torch from computing on a GPU here, or None if nothing does."""
    if _is_apple_silicon():
        return "it is Apple's, and Kallos needs CUDA."
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # The first is from a build without CUDA.
        return str(error).strip().partition("\n")[0]
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):
        return (
            f"its compute capability is {major}.{minor}, and this build of torch needs "
            f"{min(built_for) / 10}."
        )
    return None


def check_device(device: str) -> None:
    """Raises if it no longer computes. After a CUDA fault, every call in the process fails."""
    torch.ones(1, device=device).add(1).item()


def _is_apple_silicon() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def use_threads(threads: int) -> None:
    """Set torch's threads for the calling thread. A Ray node may declare more CPUs than it has."""
    torch.set_num_threads(min(threads, os.cpu_count() or threads))


@contextlib.contextmanager
def limited_threads(few: int) -> Iterator[None]:
    """For torch and NumPy, whose idle threads spin, and so take the cores from other work."""
    every = torch.get_num_threads()
    torch.set_num_threads(few)
    try:
        with _thread_pools().limit(limits=few, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(every)


@functools.cache
def _thread_pools() -> "ThreadpoolController":
    # Imported here, so that what only trains or serves does not need it.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def place(model: nn.Module, device: torch.device | str) -> nn.Module:
    """Convolutions run fastest on channels-last weights, as the pixels already are."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if torch.device(device).type == "cuda":
        # TF32 convolutions keep only ten bits, which moves a score by up to 0.01 from the CPU's.
        torch.backends.cudnn.allow_tf32 = False
    return model


def precision(settings: TrainSettings, device: torch.device) -> torch.autocast:
    """The context of a training pass."""
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    wanted = has_bf16 if settings.precision == "auto" else settings.precision == "bf16"
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Pixels travel as uint8, and floats as fp32.

    For a GPU, the copy leaves pinned memory on a stream of its own. The CPU runs ahead of the GPU,
    so one micro-batch arrives while the one before it computes.
    """
    values = np.asarray(values)
    if values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
    if device.type != "cuda":
        return torch.tensor(values).to(device)
    pinned = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
    pinned.numpy()[...] = values
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        arrived = pinned.to(device, non_blocking=True)
    computing.wait_stream(copying)
    arrived.record_stream(computing)
    return arrived


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
