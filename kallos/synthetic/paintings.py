"""Drawn paintings whose eight attributes are known: each is one independent dial of the drawing.

| Attribute  | What rises with it                         |
|------------|--------------------------------------------|
| brightness | The lightness of paper and paint           |
| excitement | The paint's saturation                     |
| roughness  | The grain                                  |
| singleness | How close the shapes' hues are             |
| chaos      | The number of scribbles                    |
| emptiness  | The share of bare paper                    |
| simplicity | How few the shapes are                     |
| regularity | How exactly the shapes lie on their grid   |
"""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kallos.data.targets import PAINTING_ATTRIBUTES

SIDE = 128
SCALE = (0, 10)


def draw_painting(index: int, seed: int = 0) -> tuple[Image.Image, dict[str, float]]:
    """The picture, and its attributes on 0 to 10."""
    rng = np.random.default_rng([seed, index])
    dials = dict(zip(PAINTING_ATTRIBUTES, rng.random(8).tolist(), strict=True))
    light, first_hue = 0.45 + 0.5 * dials["brightness"], rng.random()
    picture = Image.new("RGB", (SIDE, SIDE), _colour(0.12, 0.05, light))
    draw = ImageDraw.Draw(picture)

    across = 2 + int(5 * (1 - dials["simplicity"]))
    cell = SIDE / across
    radius = cell * (0.48 - 0.28 * dials["emptiness"])
    for place in np.ndindex(across, across):
        stray = rng.uniform(-0.45, 0.45, 2) * (1 - dials["regularity"])
        x, y = (np.array(place) + 0.5 + stray) * cell
        hue = first_hue + rng.uniform(-0.5, 0.5) * (1 - dials["singleness"])
        paint = _colour(hue % 1, 0.2 + 0.8 * dials["excitement"], 0.85 * light)
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape((x - radius, y - radius, x + radius, y + radius), fill=paint)
    for _ in range(round(12 * dials["chaos"])):
        path = rng.uniform(0, SIDE, 2) + rng.normal(0, SIDE / 8, (4, 2)).cumsum(axis=0)
        draw.line(path.flatten().tolist(), fill=_colour(0, 0, 0.1), width=2)

    grain = rng.normal(0, 22 * dials["roughness"], (SIDE // 2, SIDE // 2, 1))
    pixels = np.asarray(picture) + grain.repeat(2, axis=0).repeat(2, axis=1)
    ratings = {name: round(SCALE[1] * dial, 2) for name, dial in dials.items()}
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), ratings


def write_paintings(folder: Path, count: int = 500, seed: int = 0) -> Path:
    """Returns the ratings table. The pictures are in `images`, beside it."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = [",".join(("image", *PAINTING_ATTRIBUTES))]
    for index in range(count):
        picture, ratings = draw_painting(index, seed)
        picture.save(folder / (name := f"images/painting-{index:04}.png"))
        lines.append(",".join((name, *map(str, ratings.values()))))
    table = folder / "ratings.csv"
    table.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return table


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, value))
