"""Computing a task's frozen columns once, for the images that the cache lacks."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cluster import environment, leases
from cluster.console import progress_bar, say
from cluster.data.feature_cache import FeatureCache, write_part
from cluster.data.row_reader import RowReader, squares_of
from cluster.data.selection import Piece, Selection
from cluster.executor import Executor
from kallos.compute.inference import Inference
from kallos.data.rows import Row
from kallos.tasks.precomputed import Precomputed

FEATURES = "features"
# From about this many images, a graph saves more time than it takes to make.
_FEWEST_IMAGES_TO_EXPORT = 128
# An interruption loses no more than this many images, and each write is one request to read.
_IMAGES_A_WRITE = 64


def reader_for(
    model: Inference, selections: Sequence[Selection], executor: Executor, for_loop: bool = False
) -> RowReader:
    """Fill the caches, and return a reader that joins them in and decodes no more than it must."""
    task, caches = model.task, {}
    columns = task.loop_columns if for_loop else task.precomputed
    failures: dict[str, Exception] = {}
    pieces = [piece for selection in selections for piece in selection.pieces]
    precision = model.settle_precision(executor.device)
    for column in columns:
        leases.hold(name := f"{FEATURES}/{column.cache_key(precision)}")
        folder = environment.storage() / name
        failures |= _fill(FeatureCache.open(folder), model, column, pieces, executor)
        caches[column.name] = FeatureCache.open(folder)
    inputs = {column.input_name for column in columns}
    sizes = {key: size for key, size in task.preprocessing.image_sizes.items() if key not in inputs}
    preprocessing = task.preprocessing.model_copy(update={"image_sizes": sizes})
    return RowReader(preprocessing, selections[0].target, caches, failures)


def _fill(
    cache: FeatureCache,
    model: Inference,
    column: Precomputed,
    pieces: list[Piece],
    executor: Executor,
) -> dict[str, Exception]:
    """Returns why each row failed, by its picture."""
    missing = ((piece, cache.missing(piece.values("picture"))) for piece in pieces)
    lacking = [piece.take(np.flatnonzero(which)) for piece, which in missing if which.any()]
    name, view, total = column.name, column.view, sum(map(len, lacking))
    if not total:
        say(f"Reusing the stored {name}")
        return {}
    say(f"Computing {name} for {total} images")
    folder, should_export = cache.folder, total >= _FEWEST_IMAGES_TO_EXPORT

    def read(piece: Piece) -> Iterator[list[tuple[str, Row | Exception]]]:
        rest = iter(squares_of(piece, view).items())
        while batch := list(itertools.islice(rest, _IMAGES_A_WRITE)):
            yield batch

    def store(model: Inference, batch: list[tuple[str, Row | Exception]]) -> tuple[int, dict]:
        nonlocal should_export
        if should_export:
            should_export = False
            model.export_frozen_encoders()
        pictures, rows = zip(*batch, strict=True)
        values = dict(zip(pictures, model.precompute(name, rows), strict=True))
        failed = {key: value for key, value in values.items() if isinstance(value, Exception)}
        write_part(folder, {key: value for key, value in values.items() if key not in failed})
        return len(batch), failed

    done = 0
    failures: dict[str, Exception] = {}
    with progress_bar(f"Computing {name}", total) as show:
        for rows, failed in executor.run_model(model, lacking, read, store, total, join=True):
            failures |= failed
            show(done := done + rows)
    return failures
