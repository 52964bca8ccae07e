"""The picks as one HTML file that needs nothing else."""

import os
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cluster.data.containers import read_images
from cluster.storage import Location
from kallos.compute.threads import in_threads
from kallos.errors import Refusal, attempt
from pipelines.output import overwriting
from pipelines.output.embedding import embedded, thumbnail
from pipelines.output.picks import Pick, Picked, Scored

# Each thumbnail adds about 30 kB. Picks and frames past these are listed by name.
_MOST_PICKS_SHOWN, _MOST_FRAMES_SHOWN = 500, 12
_PICK_SIDE, _FRAME_SIDE = 560, 280
_MOST_FAILURES_LISTED = 200
_BARS = 48
_SIGNATURE = re.compile(rb"<!doctype html>.*: contact sheet</title>", re.DOTALL)


def check_file(file: Location) -> None:
    overwriting.check_is_ours(file, _SIGNATURE, "a contact sheet")


def write(picked: Picked, file: Location) -> None:
    check_file(file)
    template = Path(__file__).with_name("contact_sheet.html").read_text(encoding="utf-8")
    # The folder that all the names share is given once.
    shared = os.path.commonprefix([each.item.name for each in picked.ranked])  # noqa: RUF071
    folder = shared[: shared.rfind("/") + 1]

    def frame(scored: Scored, side: int | None) -> dict[str, Any]:
        line = scored.line
        return {
            "name": scored.item.name.removeprefix(folder),
            "value": picked.criterion.value(line),
            "percentile": picked.criterion.percentile(line),
            "unfamiliar": line.get("unfamiliar"),
            "rater": line.get("rater"),
        } | (_picture(scored, side) if side else {})

    def card(pick: Pick) -> dict[str, Any]:
        others = [
            frame(other, _FRAME_SIDE if place < _MOST_FRAMES_SHOWN else None)
            for place, other in enumerate(pick.stands_for)
        ]
        return frame(pick.best, _PICK_SIDE) | {"others": others}

    page = jinja2.Template(template, autoescape=True).render(
        picked=picked,
        folder=folder,
        model="/".join(filter(None, (picked.model["model"], picked.model.get("version")))),
        cards=list(in_threads(card, picked.picks[:_MOST_PICKS_SHOWN])),
        further=[frame(pick.best, None) for pick in picked.picks[_MOST_PICKS_SHOWN:]],
        failures=[each.line for each in picked.failed[:_MOST_FAILURES_LISTED]],
        histogram=_histogram(picked),
    )
    file.write(page.encode(errors="backslashreplace"))


def _picture(scored: Scored, side: int) -> dict[str, Any]:
    """Nothing, for a file that has gone since it was scored."""
    assert scored.item.image is not None
    (data,) = read_images([scored.item.image])
    picture = data if isinstance(data, Refusal) else attempt(thumbnail, data, side)
    if isinstance(picture, Refusal):
        return {}
    return {"source": embedded(picture, "jpeg")}


def _histogram(picked: Picked) -> dict[str, Any] | None:
    """Of every image's value: each bar's height in percent, and the part of it that was picked."""
    if len(picked.ranked) <= len(picked.picks):
        return None
    value = picked.criterion.value
    counts, edges = np.histogram([value(each.line) for each in picked.ranked], _BARS)
    chosen, _ = np.histogram([value(pick.best.line) for pick in picked.picks], edges)
    heights = 100 * np.stack([counts, chosen], axis=1) / counts.max()
    return {"bars": heights.round(1).tolist(), "low": edges[0], "high": edges[-1]}
