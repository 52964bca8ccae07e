"""A view: one square of pixels that a model reads of a picture."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from kallos.data.images import decode, square_pixels


class View(NamedTuple):
    size: int
    # The central square, half as wide as the shorter side, in place of the whole picture.
    crop: bool = False

    def pixels(self, data: bytes) -> np.ndarray:
        """Of a file, as uint8 [size, size, 3]."""
        if not self.crop:
            return square_pixels(data, self.size)
        return self.pixels_of(decode(data, at_least=4 * self.size))

    def pixels_of(self, picture: Image.Image) -> np.ndarray:
        square = (self.size, self.size)
        return np.asarray(picture.resize(square, Image.Resampling.BICUBIC, self.box(*picture.size)))

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What it shows of a picture of that size: left, top, right and bottom."""
        if not self.crop:
            return 0, 0, width, height
        x, y, reach = width / 2, height / 2, min(width, height) / 4
        return x - reach, y - reach, x + reach, y + reach
