"""Which regions raise a score: as a linear head says, or by SmoothGrad-CAM++."""

import numpy as np
import torch
from torch import Tensor

from kallos.data.rows import Rows, take
from kallos.encoders.image import as_map
from kallos.errors import Refusal
from kallos.tasks.scorer import ScoringTask

_SAMPLES = 8
# The noise's standard deviation, in levels of 255.
_NOISE = 12


def heat_map(task: ScoringTask, row: Rows, attribute: str | None) -> np.ndarray:
    """The map [H, W], on 0 to 1, of a batch of one row. With no attribute, for their mean."""
    columns = _columns(task, attribute)
    if not task.preprocessing.image_sizes:
        raise Refusal("this model reads no image, so there is nothing to explain")
    if (heat := task.contributions(row, columns)) is None:
        heat = _smooth_grad_cam(task, task.collate(row), columns)
    heat = heat - heat.min()
    return (heat / heat.max().clamp(min=1e-30)).cpu().numpy()


def _smooth_grad_cam(task: ScoringTask, row: Rows, columns: list[int]) -> Tensor:
    """Omeiza et al. 2019."""
    pixels = task.tensor(row[next(iter(task.preprocessing.image_sizes))]).float()
    noise = torch.randn(_SAMPLES, *pixels.shape[1:], generator=torch.Generator().manual_seed(0))
    noisy = (pixels + _NOISE * noise.to(pixels.device)).clamp(0, 255)
    with torch.enable_grad():
        # The clean picture gives the activations, and the noisy ones give the gradients.
        layer, scores = task.forward_with_activations(
            torch.cat([pixels, noisy]).requires_grad_(), take(row, np.zeros(1 + _SAMPLES, int))
        )
        (gradients,) = torch.autograd.grad(scores[:, columns].mean(dim=1).sum(), layer)
    return _grad_cam_plus_plus(as_map(layer.detach())[0].double(), as_map(gradients)[1:].double())


def _grad_cam_plus_plus(activations: Tensor, gradients: Tensor) -> Tensor:
    """Activations [C, H, W] and their gradients [samples, C, H, W] to a map [H, W]."""
    first, second, third = (gradients.pow(power).mean(dim=0) for power in (1, 2, 3))
    spread = 2 * second + activations.sum(dim=(1, 2), keepdim=True) * third
    alpha = torch.where(spread > 0, second / spread, 0)
    weights = (alpha * first.relu()).sum(dim=(1, 2), keepdim=True)
    return (weights * activations).sum(dim=0).relu()


def _columns(task: ScoringTask, attribute: str | None) -> list[int]:
    names = task.target.names
    if attribute is None:
        return list(range(len(names)))
    if (name := attribute.strip().lower()) not in names:
        raise Refusal(f"there is no attribute {attribute[:40]!r}; the model has {', '.join(names)}")
    return [names.index(name)]
