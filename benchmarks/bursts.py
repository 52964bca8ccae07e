"""Whether picking tells a burst from other photos. The bursts are simulated from the photos."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.materials import Materials
from benchmarks.timing import Figure
from kallos.data import bursts, images


def frame(picture: Image.Image, rng: np.random.Generator) -> bytes:
    """As from a camera in the hand: turned by up to 1.5°, cropped by 4 to 16% and off centre,
    exposed up to a fifth differently, and perhaps a little blurred."""
    width, height = picture.size
    kept = rng.uniform(0.84, 0.96)
    left, top = rng.uniform(0.01, 0.99 - kept, 2)
    box = (left * width, top * height, (left + kept) * width, (top + kept) * height)
    turned = picture.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BILINEAR)
    shot = ImageEnhance.Brightness(turned.resize(picture.size, box=box)).enhance(
        rng.uniform(0.8, 1.2)
    )
    shot.filter(ImageFilter.BoxBlur(rng.uniform(0, 1.5))).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def recognising_bursts(materials: Materials) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    pictures = (images.decode(file.read_bytes(), at_least=240) for file in materials.photos)
    pairs = np.array([[bursts.outline(frame(picture, rng)) for _ in "12"] for picture in pictures])
    photos = len(pairs)
    found = list(bursts.bursts(np.concatenate([pairs[:, 0], pairs[:, 1]])))
    together = sum(row + photos in burst for burst in found for row in burst)
    case = "Two simulated frames of a photo are one burst"
    yield Figure(case, f"{photos} photos", f"{together} are", together / photos, at_least=0.95)
    lost = photos - len(list(bursts.bursts(pairs[:, 0])))
    case = "A photo is taken for a frame of another"
    yield Figure(case, f"{photos} photos", f"{lost} are", lost / photos, at_most=0.01)
