"""The XMP packet inside an image file."""

from typing import IO

from PIL import Image

from kallos.data import images


def embedded_xmp(file: IO[bytes]) -> bytes | None:
    """None too for a damaged image, which is reported when it is decoded."""
    if not images.has_image_signature(file.read(images.SIGNATURE_BYTES)):
        return None
    file.seek(0)
    try:
        image = Image.open(file, formats=images.FORMATS)
        if image.format == "PNG" and "xmp" not in image.info:
            # A PNG may keep it after the pixels.
            image.load()
    except Exception:  # Decoders raise nearly any type on damaged input.
        return None
    packet = image.info.get("xmp")
    return packet.encode() if isinstance(packet, str) else packet
