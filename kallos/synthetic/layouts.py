"""Synthetic photos in the layouts of AVA, Photo.net and DPC-Captions, for runs at tiny size."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kallos.synthetic.photos import Photo, draw_photo


def write_ava(folder: Path, count: int = 500) -> Path:
    lines: list[str] = []
    ids = []
    for photo_id, photo in _saved(folder, range(count), 10, "AVA-Comments"):
        lines.append(f"{len(lines) + 1} {photo_id} {_spaced(photo.votes)} 0 0 0\n")
        ids.append(f"{photo_id}\n")
    (folder / "AVA.txt").write_text("".join(lines))
    (lists := folder / "aesthetics_image_lists").mkdir(exist_ok=True)
    (lists / "generic_test.jpgl").write_text("".join(ids[::9]))
    return folder


def write_photonet(folder: Path, count: int = 500) -> Path:
    lines: list[str] = []
    for photo_id, photo in _saved(folder, range(10_000, 10_000 + count), 7, "comments"):
        votes = np.repeat(np.arange(1, 8), photo.votes)
        summary = f"{len(votes)} {votes.mean():.2f} {votes.var():.4f}"
        lines.append(f"{len(lines) + 1} {photo_id} {summary} {_spaced(photo.votes)}\r\n")
    (folder / "photonet_dataset.txt").write_bytes("".join(lines).encode())
    return folder


def write_dpc(folder: Path, count: int = 400) -> Path:
    """Like the real one, it shares some photos with AVA."""
    photos = _saved(folder, range(400, 400 + count), 10, None)
    comments = {f"{photo_id}.jpg": photo.comments for photo_id, photo in photos}
    (folder / "impression_and_subject.json").write_text(json.dumps(comments))
    return folder


def _saved(
    folder: Path, ids: range, bins: int, comments_in: str | None
) -> Iterator[tuple[int, Photo]]:
    for name in filter(None, ("images", comments_in)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for photo_id in ids:
        photo = draw_photo(photo_id, comments=True, bins=bins)
        photo.picture.save(folder / "images" / f"{photo_id}.jpg", quality=95)
        if comments_in:
            (folder / comments_in / f"{photo_id}.txt").write_text("\n".join(photo.comments))
        yield photo_id, photo


def _spaced(votes: list[int]) -> str:
    return " ".join(map(str, votes))
