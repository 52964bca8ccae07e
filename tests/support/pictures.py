"""Small pictures with known colours, and the files that hold them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = [(200, 50, 50), (50, 180, 70), (50, 70, 200), (230, 220, 90)]
# `quarters()`, stored so that the tests need no HEIC encoder.
HEIC = (Path(__file__).parents[1] / "fixtures" / "quarters.heic").read_bytes()
# The red, green and blue primaries in XYZ, adapted to D50.
_PRIMARIES = {
    "Display P3": [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)],
    "Adobe RGB": [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)],
}
_D50 = (0.9642, 1.0, 0.8249)


def quarters():
    """64 by 48, with one of COLOURS in each quarter."""
    return Image.fromarray(np.uint8(COLOURS).reshape(2, 2, 3).repeat(24, 0).repeat(32, 1))


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def write_distinct(path, number):
    """A tiny PNG that no other number gives."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(saved(Image.new("RGB", (8, 8), tuple(number.to_bytes(3))), "PNG"))
    return path


def rgb_profile(space):
    """A minimal ICC profile: the space's primaries, and a gamma of 2.2."""

    def fixed(values):
        return struct.pack(">3i", *(round(value * 65536) for value in values))

    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(_D50)}
    for channel, primary in zip((b"r", b"g", b"b"), _PRIMARIES[space], strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(primary)
        tags[channel + b"TRC"] = b"curv\0\0\0\0" + struct.pack(">IHxx", 1, round(2.2 * 256))
    table, bodies, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += name + struct.pack(">II", start + len(bodies), len(body))
        bodies += body
    header = struct.pack(">I4xI", start + len(bodies), 0x02100000) + b"mntrRGB XYZ "
    header = (header.ljust(36, b"\0") + b"acsp").ljust(68, b"\0") + fixed(_D50)
    return header.ljust(128, b"\0") + table + bodies


def _png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def raw_png(width, height, depth, lines):
    header = _png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    data = _png_chunk(b"IDAT", zlib.compress(lines))
    return b"\x89PNG\r\n\x1a\n" + header + data + _png_chunk(b"IEND", b"")


def tinted(number):
    """A blotchy picture that no other number gives, and how red it is, on 0 to 1."""
    rng = np.random.default_rng(number)
    redness, blotches = rng.random(), rng.uniform(0, 110, (12, 16, 1))
    pixels = blotches + 140 * np.array([redness, 0.5, 1 - redness])
    return Image.fromarray(np.uint8(pixels)).resize((96, 72), Image.Resampling.BICUBIC), redness


def tagged(jpeg, text="rated in a photo manager"):
    """With a comment segment added, and not a pixel changed."""
    return jpeg[:2] + b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text.encode() + jpeg[2:]
