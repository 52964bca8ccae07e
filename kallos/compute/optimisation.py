"""One optimiser step: accumulation, precision, clipping and the learning-rate schedule."""

import contextlib
import math

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from kallos.compute.devices import place, precision
from kallos.compute.micro_batches import micro_batches
from kallos.data.rows import Rows, count
from kallos.settings import TrainSettings
from kallos.tasks.task import Task


def ready_for_training(task: Task, settings: TrainSettings, device: torch.device) -> None:
    place(task, device)
    if settings.compile:
        for part in task.fixed_shape_parts():
            part.compile()


def make_optimiser(task: Task, settings: TrainSettings) -> torch.optim.Optimizer:
    """AdamW, which is Adam when the decay is zero. Biases and norms never decay."""
    in_encoder = set(task.encoder_parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in task.parameters():
        if parameter.requires_grad:
            factor = settings.encoder_rate_factor if parameter in in_encoder else 1.0
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((factor, decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "rate_factor": factor, "weight_decay": decay}
            for (factor, decay), parameters in groups.items()
        ],
        lr=settings.learning_rate,
        betas=settings.betas,
        fused=True,
    )


def learning_rate(settings: TrainSettings, step: int, total_steps: int, plateaus: int) -> float:
    warmup_steps = int(settings.warmup * total_steps)
    factor = min(1.0, (step + 1) / (warmup_steps + 1))
    if settings.schedule == "cosine" and step > warmup_steps:
        factor = (1 + math.cos(math.pi * (step - warmup_steps) / (total_steps - warmup_steps))) / 2
    if settings.schedule == "plateau":
        factor *= settings.plateau_factor**plateaus
    if settings.rate_batch_size:
        factor *= settings.batch_size / settings.rate_batch_size
    return settings.learning_rate * factor


def optimise(
    task: Task,
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    rows: Rows,
    settings: TrainSettings,
    lr: float,
) -> float:
    """Step on this worker's rows. `model` is the task or its DDP wrapper.

    Returns the rows' mean loss, or NaN, with the weights untouched, if a gradient is not finite.
    """
    device = task.device
    total = torch.zeros((), device=device)
    parts = micro_batches(rows, settings)
    for part in parts:
        with contextlib.ExitStack() as stack:
            if isinstance(model, DistributedDataParallel) and part is not parts[-1]:
                stack.enter_context(model.no_sync())
            with precision(settings, device):
                # Part by part, so that a GPU computes one while the CPU varies the next.
                loss = model(task.augment(part, settings)).float().sum() / count(rows)
            loss.backward()
        total += loss.detach()

    learning = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    gradients = [parameter.grad for parameter in learning if parameter.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    if not norm.isfinite():
        return math.nan
    # Read before the update, which a GPU then makes while the CPU goes on to the next batch.
    mean_loss = total.item()
    if settings.clip_norm:
        nn.utils.clip_grads_with_norm_(learning, settings.clip_norm, norm)
    for group in optimiser.param_groups:
        group["lr"] = lr * group["rate_factor"]
    optimiser.step()
    optimiser.zero_grad()
    return mean_loss
