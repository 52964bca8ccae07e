"""What `quick` does with spoiled copies, with noise, and when parts of a picture are hidden.

Each model learns from all but a table's test split, and is tried on that.
"""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.materials import Materials
from benchmarks.rated import Rated, scores_by
from benchmarks.timing import Figure
from kallos import bundle
from kallos.compute.onnx_export import export_task
from kallos.data.flaws import FLAWS, spoiled_file
from kallos.data.seen import Seen
from kallos.models.quick.linear import LinearScorer
from kallos.predictor import Predictor
from training.spoiling import with_each_flaw

_MOST_SPOILED, _MOST_EXPLAINED = 300, 60
_HIDDEN_SHARE = 0.2
_NOISE_SIDES = (32, 224, 500, 2000)


def flaws(materials: Materials) -> Iterator[Figure]:
    for rated in Rated.each(materials):
        tasks = [rated.untrained("quick", flaws=taught) for taught in (False, True)]
        plain, taught = map(rated.out_of_sample, tasks)
        case = f"SRCC on {rated.name}, without model.flaws and with it"
        yield Figure(case, f"{plain:.3f}", f"{taught:.3f}", taught - plain, at_least=-0.01)
        rows, wins = rated.first_test_rows(_MOST_SPOILED), []
        originals, copies = (
            rated.read(tasks[0], own) for own in (rows, with_each_flaw(rows, (1, 1)))
        )
        for task in tasks:
            rated.fit(task, rated.rows.where(~rated.is_test))
            spoiled = scores_by(task, copies).reshape(len(FLAWS), -1)
            wins.append(np.mean(spoiled > scores_by(task, originals), axis=1))
        for flaw, before, after in zip(FLAWS, *wins, strict=True):
            case = f"{flaw.capitalize()} copies of {len(rows)} that win"
            yield Figure(case, f"{before:.1%}", f"{after:.1%}", after, at_most=0.05)


def unfamiliar(materials: Materials) -> Iterator[Figure]:
    tables, rng = list(Rated.each(materials)), np.random.default_rng(0)
    noise = [
        np.broadcast_to(
            rng.integers(256, size=(side, side, channels), dtype=np.uint8), (side, side, 3)
        )
        for side in _NOISE_SIDES
        for channels in (1, 3)
    ]
    for rated in tables:
        predictor = _trained(rated, task := rated.untrained("quick"))
        for other in tables:
            rows = other.rows.where(other.is_test) if other is rated else other.rows
            share = task.predict(other.read(task, rows))["unfamiliar"].mean()
            case = f"Of {len(rows)} unseen from {other.name}, unfamiliar after {rated.name}"
            yield Figure(case, "", f"{share:.1%}", share, at_most=0.05 if other is rated else None)
        share = sum("unfamiliar" in reply for reply in predictor.score_many(noise)) / len(noise)
        case = f"Of {len(noise)} of noise, unfamiliar after {rated.name}"
        yield Figure(case, "", f"{share:.1%}", share, at_least=1)


def heat_maps(materials: Materials) -> Iterator[Figure]:
    """The regions are hidden under a heavy blur. The others are the same shapes, turned about."""
    for rated in Rated.each(materials):
        predictor = _trained(rated, task := rated.untrained("quick"))
        rows, drops = (
            rated.first_test_rows(_MOST_EXPLAINED),
            [],
        )
        for image in rows.values("image"):
            picture = Image.open(io.BytesIO(spoiled_file(image, None)))
            heat = predictor.heat_map(predictor.prepare(picture))
            low, high = np.quantile(heat, [_HIDDEN_SHARE, 1 - _HIDDEN_SHARE])
            masks = [heat > high, np.rot90(heat > high, 2), heat < low]
            replies: Any = predictor.score_many([picture, *(_hide(picture, m) for m in masks)])
            whole, *hidden = (reply["score"] for reply in replies)
            drops.append((whole - np.array(hidden)) / task.ratings.spreads[0])
        marked, *others = np.transpose(drops)
        for name, other in zip(("the same shapes elsewhere", "the darkest"), others, strict=True):
            yield Figure(
                f"Spreads lost, {len(rows)} of {rated.name}: {name} hidden, or the brightest fifth",
                f"{other.mean():.2f}",
                f"{marked.mean():.2f} (more in {np.mean(marked > other):.0%})",
                marked.mean() - other.mean(),
                at_least=0,
            )


def _hide(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    where = Image.fromarray(np.uint8(255 * mask)).resize(picture.size, Image.Resampling.BILINEAR)
    return Image.composite(picture.filter(ImageFilter.GaussianBlur(32)), picture, where)


def _trained(rated: Rated, task: LinearScorer) -> Predictor:
    rated.fit(task, rated.rows.where(~rated.is_test))
    folder = Path(tempfile.mkdtemp(dir=rated.materials.scratch))
    bundle.save(task, folder, "quick", Seen(), {})
    bundle.write_graphs(folder, export_task(task))
    return Predictor(folder)
