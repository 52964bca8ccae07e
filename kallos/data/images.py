"""The one image reader: any accepted file becomes upright, opaque, 8-bit sRGB."""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from typing import IO

import numpy as np
import simplejpeg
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
_MOST_PIXELS_TO_COPY = 30_000_000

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
    with _refusing_damage():
        image = _checked(data)
        if image.width * image.height > MAX_PIXELS:
            half = min(image.size) // 2
            at_least = min(at_least or half, half)
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            image = _decoded_jpeg(image, data, at_least)
        return _as_shown(image)


def as_shown(image: Image.Image) -> Image.Image:
    """What `decode` would make of an image that Pillow has opened already."""
    with _refusing_damage():
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not image.width * image.height:
            raise Refusal("the image has no pixels")
        return _as_shown(image)


def ending_of(data: bytes) -> str:
    """What a file of this image is usually called."""
    kind = _open(io.BytesIO(data)).format or ""
    return {"JPEG": ".jpg", "MPO": ".jpg", "HEIF": ".heic"}.get(kind, f".{kind.lower()}")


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
    """The image, not yet decoded, once it is known to fit in memory."""
    image = _open(io.BytesIO(data))
    is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
    most = MAX_JPEG_PIXELS if is_jpeg and not image.info.get("progressive") else MAX_PIXELS
    if image.width * image.height > most:
        raise TooLarge(f"the image has more than {most // 10**6} megapixels")
    image_checks.check_is_its_picture(image, data)
    return image


def _decoded_jpeg(image: Image.Image, data: bytes, at_least: int | None) -> Image.Image:
    """simplejpeg gives Pillow's pixels, and shows in the same pass that the file is whole."""
    reduced = (at_least, at_least) if at_least else None
    full_size = image.size
    image.draft(None, reduced)
    # A large picture is left to Pillow, which needs no second copy of it.
    if image.mode == "RGB" and image.width * image.height <= _MOST_PIXELS_TO_COPY:
        width, height = (0, 0) if image.size == full_size else image.size
        with contextlib.suppress(ValueError):
            pixels = simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
            if (picture := Image.fromarray(pixels)).size == image.size:
                picture.info = image.info
                return picture
    if (whole := image_checks.whole_jpeg(image, data)) is not data:
        (image := _open(io.BytesIO(whole))).draft(None, reduced)
    return image


def _as_shown(image: Image.Image) -> Image.Image:
    image.load()
    turn, picture = _upright_turn(image), _to_srgb(image)
    return picture if turn is None else picture.transpose(turn)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Image.DecompressionBombError:
        raise TooLarge(f"the image has more than {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise Refusal(f"the file is not a readable image ({FORMAT_NAMES})") from None
    except Exception as error:  # Decoders raise nearly any type on damaged input.
        raise Refusal(f"the image is truncated or corrupt: {error}") from error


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
