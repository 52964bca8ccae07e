"""Files that would decode to something other than their picture: each is right, or refused."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from cluster.data.image_files import find_images, read_image
from cluster.storage import Location
from kallos.data import images
from kallos.errors import Refusal, TooLarge
from tests.support.label_forms import write_files, xmp
from tests.support.pictures import quarters, saved

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8))
JPEG, END = saved(NOISE, "JPEG"), b"\xff\xd9"


def tiff(strips, bits, photometric=1, more=None):
    """Two pixels in one row, uncompressed, with a strip for each channel."""
    count, body = len(strips), b"".join(strips)
    offsets = [8 + n * len(strips[0]) for n in range(count)]
    tags = {256: [2], 257: [1], 258: [bits] * count, 259: [1], 262: [photometric], 273: offsets}
    tags |= {277: [count], 278: [1], 279: [len(strips[0])] * count, 284: [1 + (count > 1)]}
    entries = b""
    for tag, values in sorted((tags | (more or {})).items()):
        packed = struct.pack(f"<{len(values)}H", *values)
        if len(packed) > 4:
            packed, body = struct.pack("<I", 8 + len(body)), body + packed
        entries += struct.pack("<HHI4s", tag, 3, len(values), packed)
    directory = struct.pack("<H", len(entries) // 12) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory


@pytest.mark.parametrize(
    "data",
    [
        tiff([b"\xff\xf4\x04"], bits=12),
        tiff([struct.pack("<2H", 0, 65535 - 64 * 257)], bits=16, photometric=0),
        tiff([bytes([0, 255 - 64])], bits=8, photometric=0),
    ],
    ids=["12 bits", "16 bits, white is zero", "8 bits, white is zero"],
)
def test_deep_grey_is_neither_dark_nor_a_negative(data):
    assert np.asarray(images.decode(data))[0, :, 0].tolist() == [255, 64]


def test_planar_sixteen_bits_are_refused_and_planar_eight_are_read():
    with pytest.raises(Refusal, match="16-bit channels"):
        images.decode(tiff([bytes(4)] * 3, bits=16, photometric=2))
    eight = tiff([bytes([n, n + 3]) for n in (1, 2, 3)], bits=8, photometric=2)
    assert np.asarray(images.decode(eight)).tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize("tags", [{254: [1]}, {50706: [1]}], ids=["thumbnail", "dng"])
def test_a_raw_file_is_never_scored_from_its_thumbnail(tags):
    with pytest.raises(Refusal, match="raw file"):
        images.decode(tiff([bytes(2)], bits=8, more=tags))


@pytest.mark.parametrize(("curve", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_refused_as_such(curve, name):
    pillow_heif.from_pillow(quarters()).save(heif := io.BytesIO(), transfer_characteristics=curve)
    avif = bytearray(saved(quarters(), "AVIF"))
    avif[avif.index(b"colrnclx") + 11] = curve
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, curve, 0, 1]))
    for data in heif.getvalue(), bytes(avif), saved(quarters(), "PNG", pnginfo=chunks):
        with pytest.raises(Refusal, match=rf"HDR \({name}\)"):
            images.decode(data)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}, {"mode": "L"}])
def test_a_jpeg_that_is_half_lost_is_an_error_however_it_ends(options):
    whole = saved(NOISE.convert(options.get("mode", "RGB")), "JPEG", **options)
    half = whole[: len(whole) // 2]
    for data in half, half + END, half.ljust(len(whole), b"\0"):
        with pytest.raises(Refusal, match="truncated or corrupt"):
            images.decode(data)


def test_a_jpeg_that_lacks_only_its_end_marker_or_has_more_after_it_is_whole():
    for data in JPEG.removesuffix(END), JPEG + b"a phone's trailer":
        assert images.decode(data).tobytes() == images.decode(JPEG).tobytes()


def test_a_phones_200_megapixels_are_decoded_at_a_reduced_size():
    data = saved(Image.new("L", (16320, 12240), 90), "JPEG")
    assert images.decode(data).size == (8160, 6120)
    assert np.unique(images.square_pixels(data, 32)).tolist() == [90]
    with pytest.raises(TooLarge, match="260 megapixels"):
        images.decode(data.replace(struct.pack(">2H", 12240, 16320), b"\xf0\0\xf0\0", 1))


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "HEIF"])
def test_embedded_xmp_is_found(kind):
    pillow_heif.register_heif_opener()
    packet = xmp('xmp:Rating="4"').encode()
    assert images.embedded_xmp(io.BytesIO(saved(quarters(), kind, xmp=packet))) == packet


def test_raw_and_other_pictures_are_counted_and_a_named_one_is_refused(tmp_path, capfd):
    write_files(tmp_path, dict.fromkeys(["a.jpg", "a.IIQ", "b.iiq", "clip.thm"], JPEG))
    assert [file.name for file in find_images(Location.of(tmp_path))] == ["a.jpg"]
    assert "Passed over 3 raw or other picture files" in capfd.readouterr().err
    with pytest.raises(Refusal, match="raw file"):
        read_image(Location.of(tmp_path / "a.IIQ"))
