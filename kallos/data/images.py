"""The one image reader: any accepted file becomes upright, opaque, 8-bit sRGB."""

import functools
import io
import warnings
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, UnidentifiedImageError

from kallos.data import image_checks
from kallos.errors import Refusal, TooLarge

MAX_PIXELS = 120_000_000
# A JPEG that is not progressive can be decoded at half its width, in a quarter of the memory.
MAX_JPEG_PIXELS = 260_000_000
MAX_BYTES = 512 * 2**20
# Pillow's JPEG reader also opens a phone's MPO.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")
FORMAT_NAMES = "JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP or GIF"
SIGNATURE_BYTES = 32

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, at_least: int | None = None) -> Image.Image:
    """Decode the first frame. With `at_least`, a JPEG may be reduced to no less than that."""
    if not data:
        raise Refusal("the file is empty")
    check_file_size(len(data))
    try:
        image = _checked(data)
        if image.width * image.height > MAX_PIXELS:
            half = min(image.size) // 2
            at_least = min(at_least or half, half)
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        turn = _upright_turn(image)
        picture = _to_srgb(image)
    except Refusal:
        raise
    except Image.DecompressionBombError:
        raise TooLarge(f"the image has more than {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise Refusal(f"the file is not a readable image ({FORMAT_NAMES})") from None
    except Exception as error:  # Decoders raise nearly any type on damaged input.
        raise Refusal(f"the image is truncated or corrupt: {error}") from error
    return picture if turn is None else picture.transpose(turn)


def square_pixels(data: bytes, size: int) -> np.ndarray:
    """The whole picture, resized and never cropped, as uint8 [size, size, 3]."""
    # A margin of two keeps a reduced JPEG decode close to the same picture in another format.
    picture = decode(data, at_least=2 * size)
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC))


def embedded_xmp(file: IO[bytes]) -> bytes | None:
    """None too for a damaged image, which is reported when it is decoded."""
    try:
        image = _open(file)
        if image.format == "PNG" and "xmp" not in image.info:
            # A PNG may keep it after the pixels.
            image.load()
    except Exception:  # Decoders raise nearly any type on damaged input.
        return None
    packet = image.info.get("xmp")
    return packet.encode() if isinstance(packet, str) else packet


def check_file_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"the file is larger than {MAX_BYTES // 2**20} MiB")


def has_image_signature(start: bytes) -> bool:
    """Whether a file's first SIGNATURE_BYTES are those of an accepted format."""
    _prepare_pillow()
    recognisers = (Image.OPEN[name][1] for name in FORMATS)
    return any(recognise(start) for recognise in recognisers if recognise)


@functools.cache
def _prepare_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    # MAX_PIXELS is the limit, and Pillow starts to warn below it.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _open(file: IO[bytes]) -> Image.Image:
    _prepare_pillow()
    try:
        return Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError as error:
        # Pillow's own limit is below a phone's 200 megapixels. Its JPEG reader alone has none.
        file.seek(0)
        try:
            return JpegImagePlugin.JpegImageFile(file)
        except SyntaxError:
            raise error from None


def _checked(data: bytes) -> Image.Image:
    """The image, not yet decoded, once it is known to fit in memory and to be whole."""
    image = _open(io.BytesIO(data))
    is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
    most = MAX_JPEG_PIXELS if is_jpeg and not image.info.get("progressive") else MAX_PIXELS
    if image.width * image.height > most:
        raise TooLarge(f"the image has more than {most // 10**6} megapixels")
    image_checks.check_is_its_picture(image, data)
    if is_jpeg and (whole := image_checks.whole_jpeg(image, data)) is not data:
        return _open(io.BytesIO(whole))
    return image


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    # ImageOps.exif_transpose also rewrites the EXIF block, which fails on many sound photos.
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken EXIF says nothing about the pixels.
        return None


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "CMYK", "L", "LAB"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGBA")
        image = image if image.mode == "L" else image.convert("RGB")
    colours = _apply_profile(image, profile) if profile else image
    colours = colours if colours.mode == "RGB" else colours.convert("RGB")
    if alpha is None:
        return colours
    return Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Deep greyscale: Pillow's own conversion clips at 255 instead of scaling."""
    values = np.asarray(image)
    black, white = image_checks.deep_grey_levels(image)
    levels = (values - np.float32(black)) * np.float32(255 / (white - black))
    grey = Image.fromarray(np.rint(levels).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        return ImageCms.applyTransform(image, _srgb_transform(profile, image.mode)) or image
    except ImageCms.PyCMSError:
        # Viewers also show an image with a broken or mismatched profile as plain sRGB.
        return image


@functools.lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    # Without its one-pixel cache, a transform can be shared between threads.
    return ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        mode,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,
    )
