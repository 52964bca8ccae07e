"""An image as a Python caller holds it, turned into the file that the one reader takes."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from kallos.data import images
from kallos.errors import Refusal

ImageInput = bytes | str | PathLike[str] | Image.Image | np.ndarray | Tensor
_CHANNELS = (1, 3, 4)
# Resizing and image generators overshoot 0 and 1 by a little.
_OVERSHOOT = 0.1


def encoded(image: ImageInput) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | PathLike):
        return _read(Path(image))
    picture = image if isinstance(image, Image.Image) else _from_array(image)
    # A bitmap costs no more than a copy.
    images.as_shown(picture).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def is_one_image(images: object) -> bool:
    """As against a collection of them, which it could be mistaken for."""
    is_array = isinstance(images, np.ndarray | Tensor) and images.ndim == 3
    return is_array or isinstance(images, bytes | str | PathLike | Image.Image)


def _read(path: Path) -> bytes:
    try:
        images.check_file_size(path.stat().st_size)
        return path.read_bytes()
    except Refusal:
        raise
    except (OSError, ValueError) as error:
        raise Refusal(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error


def _from_array(given: Any) -> Image.Image:
    """Where the shape allows either, a tensor's channels come first and an array's last."""
    if is_tensor := isinstance(given, Tensor):
        given = given.detach().cpu()
        given = (given.float() if given.is_floating_point() else given).numpy()
    if not isinstance(given, np.ndarray):
        raise Refusal(
            "an image is a path, a file's bytes, a Pillow image, an array or a tensor, "
            f"not {type(given).__name__}"
        )
    values = given[..., None] if given.ndim == 2 else given
    if (
        given.ndim == 3
        and len(given) in _CHANNELS
        and (is_tensor or given.shape[2] not in _CHANNELS)
    ):
        values = np.moveaxis(given, 0, 2)
    if values.ndim != 3 or values.shape[2] not in _CHANNELS or not values.size:
        raise Refusal(f"an image has a height, a width and 1, 3 or 4 channels, not {given.shape}")
    if values.dtype.kind == "f":
        if not (values.min() >= -_OVERSHOOT and values.max() <= 1 + _OVERSHOOT):
            raise Refusal(
                f"an image of floats lies on 0 to 1, not {values.min():.3g} to {values.max():.3g}"
            )
        values = np.rint(255 * values.astype(np.float32).clip(0, 1)).astype(np.uint8)
    if values.dtype != np.uint8:
        raise Refusal(f"an image holds uint8 or floats, not {values.dtype}")
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
