"""What every image encoder gives, whichever library it comes from."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kallos.compute.kernels import use_fast_linear
from kallos.compute.onnx_runtime import Exportable

DOCUMENT = "image_encoder"


class Encoding(NamedTuple):
    # Up to four maps [B, C, H, W], from early to late.
    stages: list[Tensor]
    # The output map [B, C, H, W].
    grid: Tensor
    # The encoder's own summary [B, C], else the map's mean.
    pooled: Tensor
    # A late map or token sequence that the output follows from. Heat maps are drawn on it.
    inner: Tensor
    # Every layer's map [B, C, H, W], or every stage's in a CNN. `forward` keeps the chosen few.
    layers: Sequence[Tensor]


class Normalise(nn.Module):
    """uint8 [B, S, S, 3] to standardised floats [B, 3, S, S]."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], bgr: bool = False) -> None:
        super().__init__()
        self.bgr = bgr
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        standardised = (pixels.permute(0, 3, 1, 2) - self.mean) / self.std
        return standardised.flip(1) if self.bgr else standardised


class ImageEncoder(Exportable):
    """`description` is the bundle's document. A key that it lacks means what older bundles did."""

    def __init__(self, network: nn.Module, description: dict[str, Any], size: int | None) -> None:
        super().__init__()
        use_fast_linear(network)
        self.network = network
        self.description = description
        self.size: int = size or description["size"]
        self.normalise = Normalise(description["mean"], description["std"], "bgr" in description)
        probe = self._encode_black()
        self._layer_widths = [layer.shape[1] for layer in probe.layers]
        self.depth = len(probe.layers)
        # The layers that `forward` gives, counted from 0.
        self.kept_layers: list[int] = []
        self.stage_widths = [stage.shape[1] for stage in probe.stages]
        self.width, self.grid_side = probe.grid.shape[1:3]
        self.pooled_width = probe.pooled.shape[1]

    @abstractmethod
    def encode(self, pixels: Tensor) -> Encoding:
        """From pixels [B, S, S, 3] on 0 to 255."""

    def pool(self, grid: Tensor) -> Tensor:
        """`pooled` from the output map alone, for heat maps. A class token is taken for a mean."""
        return grid.mean(dim=(2, 3))

    def check(self) -> None:
        """Raises for a network that runs, but whose output would mislead."""
        first, second = self._encode_black(), self._encode_black()
        if not torch.allclose(first.grid, second.grid, rtol=1e-3, atol=1e-4):
            raise ValueError("it gives the same picture another output each time")
        if any(maps.shape[2] != maps.shape[3] for maps in (first.grid, *first.layers)):
            raise ValueError("its layers are not square maps with their channels first")

    def keep_layers(self, most: int) -> list[int]:
        """Have `forward` give that many, evenly spaced up to the last. Returns their widths."""
        ends = (math.ceil(self.depth * n / most) for n in range(1, most + 1))
        self.kept_layers = sorted({end - 1 for end in ends})
        return [self._layer_widths[layer] for layer in self.kept_layers]

    def forward(self, pixels: Tensor) -> Encoding:
        # The graph takes only uint8.
        outputs = self.compute(pixels) if pixels.is_floating_point() else self.run(pixels)
        stages = len(self.stage_widths)
        grid, pooled, inner, *layers = outputs[stages:]
        return Encoding(list(outputs[:stages]), grid, pooled, inner, layers)

    def compute(self, *inputs: Tensor) -> Sequence[Tensor]:
        encoding = self.encode(*inputs)
        layers = [encoding.layers[layer] for layer in self.kept_layers]
        return [*encoding.stages, encoding.grid, encoding.pooled, encoding.inner, *layers]

    def example(self, rows: int) -> tuple[Tensor, ...]:
        return (torch.randint(256, (rows, self.size, self.size, 3), dtype=torch.uint8),)

    def _encode_black(self) -> Encoding:
        with torch.no_grad():
            return self.eval().encode(torch.zeros(1, self.size, self.size, 3))


def quarters(depth: int) -> list[int]:
    """The layers that end each quarter of a transformer, counted from 0. They are its stages."""
    return sorted({math.ceil(depth * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})


def inner_layer(depth: int) -> int:
    """The stage before the last. After the last, a class token no longer reads the patches."""
    return quarters(depth)[-2:][0]


def as_map(features: Tensor) -> Tensor:
    """Tokens [B, L, C] or a map, as a map [B, C, H, W]."""
    if features.ndim == 4:
        return features
    # Class and register tokens come first, and are fewer than would fill a larger square.
    side = math.isqrt(features.shape[1])
    return features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
