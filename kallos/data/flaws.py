"""Spoiled copies of a picture, which nobody would prefer to it."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from kallos.data.images import decode

# Raise this when a flaw changes: the copies' stored features are keyed by it.
VERSION = 1
# A larger picture is reduced first, or its noise and artefacts would vanish when a model reads it.
_LONGEST_SIDE = 512


def _noisy(picture: Image.Image, strength: float) -> Image.Image:
    levels = np.asarray(picture)
    noise = np.random.default_rng(levels.sum()).normal(0, 35 * strength, levels.shape)
    return Image.fromarray((levels + noise).round().clip(0, 255).astype(np.uint8))


def _compressed(picture: Image.Image, strength: float) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=round(6 / strength))
    return Image.open(file).convert("RGB")


# Each takes a picture and a strength, where 1 is what the report measures.
FLAWS: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "blurred": lambda picture, strength: picture.filter(ImageFilter.GaussianBlur(4 * strength)),
    "dark": lambda picture, strength: ImageEnhance.Brightness(picture).enhance(0.3**strength),
    "blown": lambda picture, strength: ImageEnhance.Brightness(picture).enhance(2.4**strength),
    "noisy": _noisy,
    "compressed": _compressed,
}


def spoiled_file(data: bytes, flaw: str | None, strength: float = 1) -> bytes:
    """A lossless file of the picture with that flaw. With none, it is only reduced as they are."""
    picture = decode(data, at_least=_LONGEST_SIDE)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # Its colours are sRGB by now, and its own profile must not be saved with them.
    picture = Image.fromarray(np.asarray(picture))
    (FLAWS[flaw](picture, strength) if flaw else picture).save(file := io.BytesIO(), "BMP")
    return file.getvalue()
