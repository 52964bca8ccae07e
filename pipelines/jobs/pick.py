"""The pick job: the best images of a collection, one from each burst."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cluster.console import say
from cluster.data.containers import file_of
from cluster.data.file_cache import FileCache
from cluster.executor import Executor
from cluster.storage import Location
from kallos.config import suggestion
from kallos.data import bursts
from kallos.data.rows import Row
from kallos.errors import Refusal
from kallos.tasks.predictions import Description
from pipelines.ingest.listing import IngestOptions
from pipelines.jobs.inputs import Input
from pipelines.jobs.per_image import decode_each
from pipelines.jobs.score import Scoring, distinct_inputs
from pipelines.output import contact_sheet
from pipelines.output.picks import Criterion, Pick, Picked, Scored
from pipelines.output.picture_copies import copy_into


@dataclass(frozen=True)
class PickOptions:
    top: int
    criterion: Criterion
    # Let several frames of a burst be picked.
    keep_bursts: bool = False
    copy_to: Location | None = None
    report: Location | None = None
    # A table for the scores of all the images.
    out: Location | None = None


def pick(
    model: str,
    paths: Sequence[str],
    comments: Sequence[str],
    picking: PickOptions,
    rater: str | None = None,
    options: IngestOptions | None = None,
) -> Picked:
    inputs = distinct_inputs(paths, options, picking.out, picking.report)
    if picking.report:
        contact_sheet.check_file(picking.report)
    if picking.copy_to:
        inputs = _outside(picking.copy_to, inputs)
        picking.copy_to.check_writable()
    with Executor() as executor:
        executor.expect(len(inputs))
        scoring = Scoring(executor, model, comments, rater)
        _check(description := scoring.predictor.describe(), criterion := picking.criterion)
        if picking.out:
            pairs = scoring.into_table(inputs, picking.out).entries()
        else:
            pairs = zip(inputs, scoring.lines(inputs), strict=True)
        place_of = {item: place for place, item in enumerate(inputs)}
        every = [Scored(item, line, place_of[item]) for item, line in pairs]
        ranked = criterion.ranked([each for each in every if "error" not in each.line])
        groups = ([each] for each in ranked) if picking.keep_bursts else _bursts(executor, ranked)
        picks = [Pick(best, rest) for best, *rest in itertools.islice(groups, picking.top)]
    failed = [each for each in every if "error" in each.line]
    picked = Picked(description, criterion, picks, ranked, failed)
    say(picked.summary)
    if picking.copy_to:
        copies = copy_into(picking.copy_to, [pick.best.item for pick in picks])
        for pick, copy in zip(picks, copies, strict=True):
            pick.copy = copy
    if picking.report:
        contact_sheet.write(picked, picking.report)
    return picked


def _outside(folder: Location, inputs: list[Input]) -> list[Input]:
    """Earlier copies may lie among the originals, and must not take their places."""

    def real(location: Location) -> str:
        return str(Path(location.path).resolve()) if location.is_local else location.uri

    parents = [item.image and file_of(item.image).parent for item in inputs]
    inside = {p for p in set(parents) if p and f"{real(p)}/".startswith(f"{real(folder)}/")}
    kept = [item for item, parent in zip(inputs, parents, strict=True) if parent not in inside]
    if not kept:
        raise Refusal(f"The images are in {folder} already. Give --copy-to another folder.")
    if left_out := len(inputs) - len(kept):
        say(f"Leaving out the {left_out} images that are in {folder} already")
    return kept


def _check(model: Description, criterion: Criterion) -> None:
    name, known, wanted = model["model"], model.get("attributes", []), criterion.attribute
    if not model["reads_image"]:
        raise Refusal(f"{name} reads only comments, and so cannot pick images.")
    if wanted is None and len(known) > 1:
        raise Refusal(
            f"{name} rates {', '.join(known)}, and more of each need not be better. Choose one "
            "with --attribute, and add --lowest if less of it is."
        )
    if wanted is not None and not known:
        raise Refusal(f"{name} gives one score, and has no attributes. Leave out --attribute.")
    if wanted is not None and wanted not in known:
        raise Refusal(
            f"{name} has no attribute {wanted!r}.{suggestion(wanted, known)} "
            f"It rates {', '.join(known)}."
        )


def _bursts(executor: Executor, ranked: list[Scored]) -> Iterable[list[Scored]]:
    if not ranked:
        return []
    cache = FileCache.open({"outline": f"outlines-{bursts.VERSION}"})

    def decode(image: bytes | None, _: Sequence[str]) -> tuple[Row, str | None]:
        return cache.row(image or b"", lambda data: {"outline": bursts.outline(data)})

    # In the order in which they are stored, which a container and the cache read fastest.
    places = sorted(range(len(ranked)), key=lambda at: ranked[at].place)
    found = decode_each(executor, [ranked[at].item for at in places], decode, "Finding bursts")
    outlines = np.empty((len(ranked), bursts.SIDE, bursts.SIDE), np.uint8)
    with cache.filling() as keep:
        for place, decoded in zip(places, found, strict=True):
            if isinstance(decoded, Exception):
                raise Refusal(f"{ranked[place].item.name} changed after it was scored: {decoded}")
            row, key = decoded
            outlines[place] = row["outline"]
            if key:
                keep(key, row)
    return ([ranked[place] for place in burst] for burst in bursts.bursts(outlines))
