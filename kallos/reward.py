"""A scorer as a differentiable torch module, for use as a loss or a reward.

N images [N, 3, H, W], and for each view a square [N, S, S, 3].
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kallos.compute.devices import place
from kallos.data.rows import Rows, stack
from kallos.data.views import View
from kallos.errors import Refusal
from kallos.tasks.scorer import ScoringTask

# A generator's output strays a little past 0 and 1. Further out, it is on another scale.
_MOST_OVERSHOOT = 0.5


class RewardModule(nn.Module):
    """Frozen, and always in evaluation mode, whatever the module around it does."""

    def __init__(self, scorer: ScoringTask) -> None:
        super().__init__()
        if not scorer.preprocessing.views:
            raise Refusal("This model reads only comments, so an image has no gradient.")
        # With weights of its own, so that moving or casting it leaves the predictor alone.
        self.scorer = copy.copy(scorer).requires_grad_(False)
        self.scorer.preprocessing = scorer.preprocessing
        place(self.eval(), scorer.device)

    @property
    def attributes(self) -> list[str]:
        """The names of the columns of `attribute_scores`."""
        return list(self.scorer.target.attributes)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor, comments: Sequence[Sequence[str]] | None = None) -> Tensor:
        """The scores [N] of sRGB floats [N, 3, H, W] on 0 to 1, of any size."""
        return self.attribute_scores(images, comments).mean(dim=1)

    def attribute_scores(
        self, images: Tensor, comments: Sequence[Sequence[str]] | None = None
    ) -> Tensor:
        """The scores [N, A]. `comments` has each image's, for a model that reads them."""
        _check(images)
        levels = 255 * images.to(self.scorer.device, torch.float32).clamp(0, 1)
        views = self.scorer.preprocessing.views
        with torch.autocast(levels.device.type, enabled=False):
            squares = {view: resized(levels, view) for view in set(views.values())}
        pixels = {name: squares[view] for name, view in views.items()}
        return self.scorer.forward_scores(pixels, self._text_columns(pixels, comments))

    def _text_columns(
        self, pixels: dict[str, Tensor], comments: Sequence[Sequence[str]] | None
    ) -> Rows:
        """The comments, and any that a captioner writes in their place, which have no gradient."""
        preprocessing, images = self.scorer.preprocessing, len(next(iter(pixels.values())))
        if preprocessing.cleaning is None:
            return {}
        if comments is not None and (isinstance(comments, str) or len(comments) != images):
            raise Refusal(f"`comments` needs a list of comments for each of the {images} images.")
        text_only = preprocessing.model_copy(update={"image_sizes": {}})
        listed = [[said] if isinstance(said, str) else said for said in comments or [()] * images]
        rows = stack([text_only.row(None, said) for said in listed])
        for name, square in pixels.items():
            rows[name] = square.detach().round().clamp(0, 255).byte().cpu().numpy()
        return self.scorer.collate(rows)


def resized(levels: Tensor, view: View) -> Tensor:
    """What `View.pixels_of` gives, with a gradient, from [N, 3, H, W] on 0 to 255.

    Pillow rounds after each of its two passes, in an order that depends on its version, and an
    encoder notices. So the values are Pillow's own, plus the resampling of all that 8 bits lose.
    """
    stored = levels.detach().round()
    pictures = map(Image.fromarray, stored.permute(0, 2, 3, 1).byte().cpu().numpy())
    squares = torch.tensor(np.stack(list(map(view.pixels_of, pictures)))).to(levels)
    height, width = levels.shape[2:]
    left, top, right, bottom = view.box(width, height)
    across = _bicubic_weights(width, left, right, view.size).to(levels).T
    down = _bicubic_weights(height, top, bottom, view.size).to(levels)
    return squares + (down @ ((levels - stored) @ across)).permute(0, 2, 3, 1)


def _bicubic_weights(length: int, start: float, end: float, size: int) -> Tensor:
    """[size, length]: Keys's kernel with a = -0.5, stretched when reducing, as in Pillow."""
    step = (end - start) / size
    centres = start + step * (torch.arange(size, dtype=torch.float64) + 0.5)
    x = (torch.arange(length) + 0.5 - centres[:, None]).abs() / max(step, 1)
    near, far = (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = torch.where(x < 1, near, far * (x < 2))
    return weights / weights.sum(dim=1, keepdim=True)


def _check(images: Tensor) -> None:
    wanted = "The module takes a tensor of floats [N, 3, H, W] on 0 to 1"
    if not isinstance(images, Tensor):
        raise Refusal(f"{wanted}, and got {type(images).__name__}.")
    if not (images.is_floating_point() and images.ndim == 4 and images.shape[1] == 3):
        raise Refusal(f"{wanted}, and got {images.dtype} {list(images.shape)}.")
    if not images.numel():
        raise Refusal(f"{wanted}, and got an empty one.")
    low, high = map(float, images.detach().aminmax())
    if low < -_MOST_OVERSHOOT or high > 1 + _MOST_OVERSHOOT:
        raise Refusal(f"{wanted}, and these run from {low:.3g} to {high:.3g}. Rescale or clamp.")
