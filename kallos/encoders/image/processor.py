"""What a transformers image processor does to pixels, found by showing it plain colours.

Its settings do not say. EfficientNet's divides by `image_std` twice, and MobileViT's ignores it and
swaps red with blue.
"""

from typing import Any

import numpy as np
from PIL import Image

_USUAL_SIZE = 224
# Black and white fix a line for each channel. The third colour checks it, and the channels' order.
_COLOURS = np.array([(0, 0, 0), (255, 255, 255), (40, 130, 200)])
# Enough to drop the processor's fp32 rounding, and so give back a setting such as 0.485 exactly.
_DECIMALS = 6


def describe_processor(name: str, options: dict[str, Any], config: Any) -> dict[str, Any]:
    """Its `size`, the `mean` and `std` of red, green and blue on 0 to 1, and `bgr` if it is so."""
    from transformers import ImageProcessingMixin

    fields, _ = ImageProcessingMixin.get_image_processor_dict(name, **options)
    configured = getattr(getattr(config, "vision_config", config), "image_size", None)
    configured = configured if isinstance(configured, int) else None
    square = (configured or _USUAL_SIZE,) * 2
    pictures = [Image.new("RGB", square, tuple(colour)) for colour in _COLOURS.tolist()]
    processor = _processor(name, options, config, fields)
    pixels = np.asarray(processor(pictures, return_tensors="pt")["pixel_values"], dtype=float)
    if pixels.ndim != 4 or pixels.shape[:2] != (len(_COLOURS), 3):
        raise ValueError(
            "it reads a list of patches or tiles, as NaFlex does, and Kallos gives one square "
            "picture. Choose a checkpoint with a fixed resolution"
        )
    # DINOv2's config says 518, and its processor 224.
    is_sized = fields.get("size") or fields.get("crop_size") or not configured
    size = min(pixels.shape[2:]) if is_sized else configured
    return {"size": size} | _normalisation(pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2])


def _processor(name: str, options: dict[str, Any], config: Any, fields: dict[str, Any]) -> Any:
    from transformers import IMAGE_PROCESSOR_MAPPING, AutoImageProcessor, ViTImageProcessor

    is_named = fields.keys() & {"image_processor_type", "feature_extractor_type"}
    if is_named or type(config) in IMAGE_PROCESSOR_MAPPING:
        return AutoImageProcessor.from_pretrained(name, **options, trust_remote_code=False)
    # A vision half that was saved alone has no processor class. ViT's does only what it is told.
    return ViTImageProcessor.from_dict(fields)


def _normalisation(outputs: np.ndarray) -> dict[str, Any]:
    """From the processor's values for the three colours, [colour, channel]."""
    for order, flag in (outputs, {}), (outputs[:, ::-1], {"bgr": True}):
        black, white, third = order
        std = 1 / (white - black)
        mean = 0 - black * std
        if np.allclose(third * std + mean, _COLOURS[2] / 255, atol=1e-4):
            # A processor that leaves values on 0 to 255 has a small `std`, which needs more places.
            places = _DECIMALS + max(0, int(-np.log10(np.abs(std).min())))
            return {"mean": mean.round(places).tolist(), "std": std.round(places).tolist()} | flag
    raise ValueError("its image processor does more to a colour than shift and scale it")
