"""Drawn landscapes, each with one defect. The stronger the defect, the lower the votes.

With comments, the defect's strength is half of the score, and an opinion that only the comments
hold is the other half. The comments name the defect but never its strength.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 96
DEFECTS = ("blurry", "dark", "noisy", "pale")
_OPINIONS = (
    ("terrible", "awful"),
    ("weak", "dull"),
    ("ordinary", "average"),
    ("good", "pleasant"),
    ("wonderful", "brilliant"),
)
_SUBJECTS = ("idea", "story", "mood")
_SENTENCES = ("what a {} {}", "a {} {} overall", "i see a {} {} here", "such a {} {}")
_VOTERS = 200


@dataclass(frozen=True)
class Photo:
    picture: Image.Image
    defect: str
    comments: list[str]
    votes: list[int]


def draw_photo(index: int, comments: bool, seed: int = 0, bins: int = 10) -> Photo:
    rng = np.random.default_rng([seed, index])
    defect, strength = DEFECTS[index % len(DEFECTS)], rng.random()
    picture = _spoil(_landscape(rng), defect, strength, rng)
    quality, said = 1 - strength, []
    if comments:
        level = rng.integers(len(_OPINIONS))
        quality = (quality + (level + 0.5) / len(_OPINIONS)) / 2
        opinion = rng.choice(_OPINIONS[level]), rng.choice(_SUBJECTS)
        said = [f"the photo is too {defect}", rng.choice(_SENTENCES).format(*opinion)]
    on_ten = rng.normal(2.5 + 6 * quality, 1.2, _VOTERS)
    votes = np.rint((on_ten - 1) * (bins - 1) / 9).clip(0, bins - 1).astype(int)
    return Photo(picture, defect, said, np.bincount(votes, minlength=bins).tolist())


def write_photos(folder: Path, count: int, comments: bool = False, seed: int = 0) -> Path:
    """Returns the ratings table."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = []
    for index in range(count):
        photo = draw_photo(index, comments, seed)
        name = f"images/{photo.defect}-{index:04}.png"
        photo.picture.save(folder / name)
        votes = {f"votes_{score}": votes for score, votes in enumerate(photo.votes, 1)}
        said = {"comments": photo.comments} if comments else {}
        lines.append(json.dumps({"image": name} | said | votes) + "\n")
    table = folder / "ratings.jsonl"
    table.write_text("".join(lines), encoding="utf-8")
    return table


def _landscape(rng: np.random.Generator) -> Image.Image:
    def near(*colour: int) -> tuple[int, ...]:
        return tuple((colour + rng.integers(-20, 21, 3)).clip(0, 255).tolist())

    sky = np.linspace(near(60, 120, 220), near(200, 220, 240), SIDE).astype(np.uint8)
    picture = Image.fromarray(sky[:, None].repeat(SIDE, axis=1))
    draw = ImageDraw.Draw(picture)
    draw.circle(rng.uniform((10, 10), (86, 30)).tolist(), 8, fill=near(250, 220, 70))
    for height, colour in ((50, near(90, 100, 130)), (70, near(70, 150, 60))):
        ridge = [(x, height + rng.uniform(-10, 10)) for x in range(0, SIDE + 1, 16)]
        draw.polygon([*ridge, (SIDE, SIDE), (0, SIDE)], fill=colour)
    for x, y in rng.uniform((5, 70), (91, 92), (6, 2)):
        draw.polygon([(x - 5, y), (x + 5, y), (x, y - 18)], fill=near(20, 60, 30))
    return picture


def _spoil(
    picture: Image.Image, defect: str, strength: float, rng: np.random.Generator
) -> Image.Image:
    if defect == "blurry":
        return picture.filter(ImageFilter.GaussianBlur(1 + 5 * strength))
    pixels = np.asarray(picture, dtype=float)
    if defect == "dark":
        pixels *= 0.7 - 0.6 * strength
    elif defect == "pale":
        pixels = 255 - (255 - pixels) * (0.7 - 0.6 * strength)
    else:
        pixels += rng.normal(0, 12 + 70 * strength, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
