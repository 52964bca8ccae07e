"""Random square crops: drawn on the CPU as four numbers each, and cut where the pixels are."""

import numpy as np
import torch
from torch import Tensor


def draw_crop(seed: int, size: int, smallest: float) -> tuple[float, float, float, float]:
    """Its left, top and side in pixels, and 1 if it is mirrored."""
    rng = np.random.default_rng([seed, 1])
    side = size * rng.uniform(smallest, 1) ** 0.5
    left, top = rng.uniform(0, size - side, 2).tolist()
    return left, top, side, float(rng.random() < 0.5)


def cropped(pixels: Tensor, crops: Tensor) -> Tensor:
    """Pixels [B, S, S, 3] cut to their crops [B, 4] and enlarged to S again, as Pillow does it."""
    left, top, side, mirrored = crops[:, :, None].unbind(1)
    size = pixels.shape[1]
    centres = torch.arange(size, device=pixels.device) + 0.5
    columns = left + torch.where(mirrored > 0, size - centres, centres) * side / size
    lines = top + centres * side / size
    with torch.autocast(pixels.device.type, enabled=False):
        pixels = pixels.float()
        for places in columns, lines:
            weights = _bicubic((places[:, :, None] - centres).abs())
            turned = pixels.transpose(1, 2)
            pixels = (weights @ turned.flatten(2)).view(turned.shape).round().clamp(0, 255)
    return pixels


def _bicubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5. At an edge, the pixels that exist share all the weight."""
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = -0.5 * (distance - 1) * (2 - distance).relu().square()
    weights = torch.where(distance < 1, near, far)
    return weights / weights.sum(dim=2, keepdim=True)
