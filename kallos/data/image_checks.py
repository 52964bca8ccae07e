"""Files that Pillow would open without a word, and decode to something other than their picture."""

import re

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from kallos.errors import Refusal

RAW_FILE = "the file is a camera's raw file: export it as JPEG or TIFF"
_JPEG_END = b"\xff\xd9"
# ITU-T H.273's numbers for the transfer curves of HDR.
_HDR_CURVES = {16: "PQ", 18: "HLG"}
_AVIF_COLOUR = re.compile(rb"colrnclx..\0(.)", re.DOTALL)
_PNG_COLOUR = re.compile(rb"\0\0\0\x04cICP.(.)", re.DOTALL)
_TAG = ExifTags.Base


def check_is_its_picture(image: Image.Image, data: bytes) -> None:
    """From its header alone."""
    if curve := _HDR_CURVES.get(_transfer_curve(image, data)):
        raise Refusal(f"the image is HDR ({curve}): export it in standard dynamic range")
    if image.format != "TIFF":
        return
    tags = image.tag_v2  # type: ignore[attr-defined]
    # A raw file is a TIFF whose first picture is marked as a reduced copy.
    if _TAG.DNGVersion in tags or tags.get(_TAG.NewSubfileType, 0) & 1 or data[8:10] == b"CR":
        raise Refusal(RAW_FILE)
    bits = tags.get(_TAG.BitsPerSample, (1,))
    if tags.get(_TAG.PlanarConfiguration) == 2 and len(bits) > 1 and max(bits) > 8:
        raise Refusal(
            "the TIFF stores its 16-bit channels one after another: save it with interleaved pixels"
        )


def deep_grey_levels(image: Image.Image) -> tuple[float, float]:
    """The samples that stand for black and for white, where they have more than eight bits."""
    tags = getattr(image, "tag_v2", {})
    bits = min(tags.get(_TAG.BitsPerSample, (16,))[0], 16)
    highest = 1.0 if image.mode == "F" else 2.0**bits - 1
    values = np.asarray(image)
    if not (values.min() >= 0 and values.max() <= highest):
        raise ValueError(f"its samples lie outside 0 to {highest:g}")
    return (highest, 0) if tags.get(_TAG.PhotometricInterpretation) == 0 else (0, highest)


def whole_jpeg(image: Image.Image, data: bytes) -> bytes:
    """The file, with its end marker if that is all that it lacks.

    libjpeg paints what is lost grey and only warns. Pillow drops the warning, and simplejpeg
    raises it.
    """
    complaint = _complaint(data, image.mode)
    # A progressive file that is cut between two scans would pass for a whole one.
    if "premature end of jpeg file" in complaint and not image.info.get("progressive"):
        closed = data.rstrip(b"\0") + _JPEG_END
        if not _complaint(closed, image.mode):
            return closed
    if "premature end" in complaint:
        raise Refusal("the image is truncated or corrupt: its data ends before its picture does")
    return data


def _complaint(jpeg: bytes, mode: str) -> str:
    try:
        # At the smallest size, which still reads all of the data.
        simplejpeg.decode_jpeg(
            jpeg, "CMYK" if mode == "CMYK" else "GRAY", min_height=1, min_width=1
        )
    except ValueError as error:
        return str(error).lower()
    return ""


def _transfer_curve(image: Image.Image, data: bytes) -> int:
    if image.format == "HEIF":
        return image.info.get("nclx_profile", {}).get("transfer_characteristics", 0)
    # Pillow tells of neither. The first is the main picture's, where a gain map has another.
    if image.format == "AVIF":
        found = _AVIF_COLOUR.search(data, 0, max(data.find(b"mdat"), 0))
    else:
        found = _PNG_COLOUR.search(data, 0, data.find(b"IDAT")) if image.format == "PNG" else None
    return found[1][0] if found else 0
