import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

import kallos
from kallos.data import images
from kallos.errors import Refusal, TooLarge
from tests.support.pictures import COLOURS, HEIC, quarters, raw_png, rgb_profile, saved

PICTURE = quarters()
GREY = PICTURE.convert("L")
FILES = {
    "jpeg": saved(PICTURE, "JPEG", quality=95),
    "progressive": saved(PICTURE, "JPEG", quality=95, progressive=True),
    "cmyk": saved(PICTURE.convert("CMYK"), "JPEG", quality=95),
    "mpo": saved(PICTURE, "MPO", quality=95, save_all=True, append_images=[PICTURE.rotate(180)]),
    "png": saved(PICTURE, "PNG"),
    "palette": saved(PICTURE.quantize(4), "PNG"),
    "webp": saved(PICTURE, "WEBP", quality=95),
    "heic": HEIC,
    "avif": saved(PICTURE, "AVIF", quality=95),
    "tiff": saved(PICTURE, "TIFF", compression="tiff_lzw"),
    "bmp": saved(PICTURE, "BMP"),
    "gif": saved(PICTURE, "GIF"),
    **{
        f"animated {kind}": saved(PICTURE, kind, save_all=True, append_images=[PICTURE.rotate(180)])
        for kind in ("GIF", "PNG", "WEBP")
    },
}


def corners(data):
    """The colour at the middle of each quarter, as a model sees it."""
    return images.square_pixels(data, 32)[8::16, 8::16].reshape(4, 3).astype(int)


def assert_shows(data, expected=COLOURS, within=6):
    assert np.abs(corners(data) - np.array(expected).reshape(4, -1)).max() <= within


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_picture(name):
    assert_shows(FILES[name])


def test_the_same_picture_gets_the_same_score_whatever_its_file_is_called(zoo, tmp_path):
    predictor, photo = (
        kallos.load(zoo.bundle("quick-tiny")),
        Image.open(zoo.image_for("quick-tiny")),
    )
    expected = predictor.score(zoo.image_for("quick-tiny"))
    for kind, options in ("TIFF", {}), ("BMP", {}), ("WEBP", {"lossless": True}):
        (file := tmp_path / f"{kind}.jpg").write_bytes(saved(photo, kind, **options))
        assert predictor.score(file) == expected
    assert predictor.score(photo.convert("RGBA")) == expected


@pytest.mark.parametrize("kind", ["PPM", "TGA", "ICO", "PCX", "JPEG2000", "EPS", "PDF"])
def test_no_other_format_is_read(kind):
    with pytest.raises(Refusal, match="not a readable image"):
        images.decode(saved(PICTURE, kind))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_all_eight_orientations_come_out_upright(orientation, kind):
    upright = np.asarray(PICTURE)
    across = upright.transpose(1, 0, 2)
    # As the EXIF standard words it: where the stored first row and first column belong.
    stored = [
        *(upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]),
        *(across, across[::-1], across[::-1, ::-1], across[:, ::-1]),
    ][orientation - 1]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    quality = {} if kind in ("PNG", "TIFF") else {"quality": 95}
    data = saved(Image.fromarray(stored), kind, exif=exif, **quality)
    assert images.decode(data).size == PICTURE.size
    assert_shows(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("exif", [b"garbage", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff"])
def test_broken_exif_on_a_sound_image_is_no_error(exif):
    assert_shows(saved(PICTURE, "JPEG", quality=95, exif=b"Exif\0\0" + exif))


def test_greyscale_one_bit_and_sixteen_bits():
    levels = np.asarray(GREY)[12::24, 16::32].flatten()
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
    for data in saved(GREY, "PNG"), saved(deep, "PNG"), saved(deep, "TIFF"):
        assert_shows(data, levels, within=0)
    one_bit = GREY.point(lambda level: 255 * (level > 128)).convert("1")
    assert_shows(saved(one_bit, "PNG"), 255 * (levels > 128), within=0)


def test_sixteen_bit_colour():
    deep = (np.asarray(PICTURE).astype(np.uint16) * 257).astype(">u2")
    assert_shows(raw_png(*PICTURE.size, 16, b"".join(b"\0" + line.tobytes() for line in deep)))


def test_transparency_is_laid_on_white():
    clear = Image.new("RGBA", PICTURE.size, (0, 0, 0, 0))
    clear.paste((0, 0, 0, 255), (0, 0, 32, 24))
    expected = [0, 255, 255, 255]
    for data in (
        *(saved(clear, kind) for kind in ("PNG", "TIFF", "GIF", "WEBP")),
        saved(clear.convert("LA"), "PNG"),
        saved(clear.quantize(2), "PNG"),
    ):
        assert_shows(data, expected, within=2)
    assert_shows(saved(Image.new("RGBA", (8, 8), (0, 0, 0, 128)), "PNG"), [127] * 4, within=1)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
@pytest.mark.parametrize("space", ["Display P3", "Adobe RGB"])
def test_an_embedded_profile_is_converted_to_srgb(space, kind):
    profile = rgb_profile(space)
    wide = ImageCms.profileToProfile(PICTURE, ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    assert np.abs(np.asarray(wide).astype(int) - np.asarray(PICTURE)).max() > 20
    assert_shows(saved(wide, kind, icc_profile=profile))


@pytest.mark.parametrize("size", [(1, 1), (4000, 200), (8660, 5774)], ids=["1", "20:1", "50MP"])
def test_extreme_shapes_work(size):
    data = saved(Image.new("RGB", size, COLOURS[0]), "JPEG", quality=95)
    assert_shows(data, [COLOURS[0]] * 4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not a readable image"),
        *(
            (whole[: len(whole) // 2], "truncated or corrupt|not a readable image")
            for kind in ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
            for whole in [saved(Image.effect_noise((200, 200), 60).convert("RGB"), kind)]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_bad_file_is_an_error_and_never_a_grey_picture(data, message):
    with pytest.raises(Refusal, match=message):
        images.square_pixels(data, 32)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(TooLarge, match="120 megapixels"):
        images.decode(raw_png(side, side, 8, b""))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=400)
@given(
    name=st.sampled_from(sorted(FILES)),
    damage=st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=4),
    kept=st.floats(0.5, 2),
)
def test_any_damage_gives_pixels_or_a_refusal(name, damage, kept):
    data = bytearray(FILES[name])
    for place, value in damage:
        data[int(place * len(data))] = value
    with contextlib.suppress(Refusal):
        pixels = images.square_pixels(bytes(data[: int(kept * len(data))]), 16)
        assert (pixels.shape, pixels.dtype) == ((16, 16, 3), np.uint8)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_has_pillows_pixels_at_every_reduction(subsampling, progressive):
    """Stored pictures are known by these pixels, and stored models learned from them."""
    for shape in (301, 403, 3), (264, 256, 3), (17, 9, 3):
        noise = Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
        data = saved(noise, "JPEG", subsampling=subsampling, progressive=progressive)
        for at_least in None, 8, 32, 64, 128, 200:
            expected = Image.open(io.BytesIO(data))
            expected.draft(None, at_least and (at_least, at_least))
            assert np.array_equal(images.decode(data, at_least), expected)
