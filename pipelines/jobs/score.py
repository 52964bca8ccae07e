"""The score job: a line for each image, with its prediction or its error."""

from __future__ import annotations

import contextlib
import json
import pickle
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import kallos
from cluster import registry
from cluster.console import progress_bar, say
from cluster.data.image_files import Input, list_inputs, read_image
from cluster.storage import Location
from kallos import bundle
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, column
from kallos.errors import Refusal
from pipelines.jobs.score_journal import Journal
from pipelines.output.overwriting import check_is_no_input
from pipelines.output.score_table import Line, ScoreTable

if TYPE_CHECKING:
    from kallos.predictor import Predictor

# For this many files, starting Ray would cost more than it saves.
MOST_FILES_WITHOUT_RAY = 200
_BATCH = 16


def score(model: str, paths: Sequence[str], comments: Sequence[str]) -> Iterator[Line]:
    if not paths and not comments:
        raise Refusal("Name the images to score, or for a model of comments alone give --comment.")
    inputs = list_inputs(paths)
    predictor = _scorer(model)
    if not paths:
        return iter([{"image": None} | predictor.score(None, comments)])
    return _lines(predictor, inputs, comments)


def score_to_file(
    model: str, paths: Sequence[str], comments: Sequence[str], out: Location
) -> Iterator[Line]:
    """Add to the table what an earlier run for it did not score. Returns the inputs' lines."""
    if not paths:
        raise Refusal("Name the images to score.")
    inputs = list(dict.fromkeys(list_inputs(paths)))
    check_is_no_input(out, (item.file for item in inputs))
    ScoreTable.open(out)
    folder = registry.bundle_of(model)
    journal = Journal.open(out, bundle.digest(folder), comments)
    missing = journal.lacks(inputs)
    say(f"Scoring {len(missing)} of {len(inputs)} images")
    if missing:
        journal.record(missing, _lines(_scorer(str(folder)), missing, comments))
    # Opened again, because scoring may have taken hours.
    if kept := ScoreTable.open(out).add(inputs, lambda: journal.lines(inputs)):
        say(f"Kept the earlier rows of {kept} other images")
    return journal.lines(inputs)


def _scorer(model: str) -> Predictor:
    predictor = kallos.load(registry.bundle_of(model))
    predictor.scorer  # noqa: B018  A model that gives no scores is refused once, not for each file.
    return predictor


def _lines(predictor: Predictor, inputs: list[Input], comments: Sequence[str]) -> Iterator[Line]:
    preprocessing = predictor.card.preprocessing
    chunks = [inputs[start : start + _BATCH] for start in range(0, len(inputs), _BATCH)]

    def decode(chunk: list[Input]) -> Iterator[Rows]:
        # Packed, because a file that fails has none of the others' columns.
        packed = [pickle.dumps(_decoded(item, preprocessing, comments)) for item in chunk]
        yield {"packed": np.array(packed, dtype=object)}

    with contextlib.ExitStack() as stack:
        batches: Iterator[Rows]
        if len(inputs) <= MOST_FILES_WITHOUT_RAY:
            batches = (_answer(predictor, rows) for chunk in chunks for rows in decode(chunk))
        else:
            from cluster.ray_session import ray_session
            from training.inference import run_model

            stack.enter_context(ray_session())
            local = any(item.file.is_local for item in inputs)
            batches = run_model(predictor, chunks, decode, _answer, _BATCH, on_this_node=local)
        show, done = stack.enter_context(progress_bar("Scoring", len(inputs))), 0
        for batch in batches:
            yield from map(json.loads, batch["line"])
            show(done := done + len(batch["line"]))


def _decoded(
    item: Input, preprocessing: Preprocessing, comments: Sequence[str]
) -> tuple[Line, dict[str, Any] | None]:
    try:
        return {"image": item.name}, preprocessing.request(read_image(item.file), comments)
    except Refusal as error:
        return {"image": item.name, "error": str(error)}, None


def _answer(predictor: Predictor, rows: Rows) -> Rows:
    decoded = list(map(pickle.loads, rows["packed"]))
    usable = [row for _, row in decoded if row is not None]
    replies = iter(predictor.score_rows(usable) if usable else ())
    lines = [line if row is None else line | next(replies) for line, row in decoded]
    return {"line": column(list(map(json.dumps, lines)))}
