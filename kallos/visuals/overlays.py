"""Where a model looked, drawn over the picture. It needs no torch."""

import io

import numpy as np
from PIL import Image, ImageOps

from kallos.data import images

_LONGEST_SIDE = 768
_STRONGEST_TINT = 0.7


def backdrop(data: bytes) -> Image.Image:
    """The picture in its own shape, at a size to look at, and without the file's metadata."""
    picture = images.decode(data, at_least=_LONGEST_SIDE)
    scale = _LONGEST_SIDE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    return Image.fromarray(np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC)))


def heat_over(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat` is [H, W], on 0 to 1. Strong is bright, and the rest is dimmed to show it."""
    levels = Image.fromarray(np.uint8(255 * heat)).resize(picture.size, Image.Resampling.BICUBIC)
    colours = ImageOps.colorize(levels, black="#1b0c41", mid="#dd513a", white="#fcf58c")
    tint = levels.point(lambda level: _STRONGEST_TINT * (150 + level * 105 / 255))
    return Image.composite(colours, picture, tint)


def attention_by_word(picture: Image.Image, caption: str, attention: np.ndarray) -> Image.Image:
    """One panel a word, from attention [T, H, W]."""
    from kallos.visuals import plots

    words = caption.split()
    figure, panels = plots.panels(len(words), inches=2, most_columns=6)
    for word, weights, panel in zip(words, attention, panels, strict=True):
        panel.imshow(heat_over(picture, weights / weights.max()))
        panel.set_title(word, parse_math=False)
        panel.set_axis_off()
    return plots.render(figure)


def as_png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
