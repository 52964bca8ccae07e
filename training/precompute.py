"""Computing a task's frozen columns once, for the images that the cache lacks."""

import contextlib
import dataclasses
from collections.abc import Sequence

from cluster import environment
from cluster.console import progress_bar, say
from cluster.data.dataset import Piece, Selection
from cluster.data.feature_cache import FeatureCache
from cluster.data.row_reader import RowReader, squares_of
from kallos.compute.onnx_export import ExportFailed, export_encoders
from kallos.data.rows import Rows
from kallos.tasks.task import Task
from training.inference import run_model

# From about this many images, a graph saves more time than it takes to make.
_FEWEST_IMAGES_TO_EXPORT = 128


def reader_for(task: Task, selections: Sequence[Selection]) -> RowReader:
    """Fill the caches, and return a reader that joins them in and decodes no more than it must."""
    caches = {}
    for index, precomputed in enumerate(task.precomputed):
        folder = environment.storage() / "features" / precomputed.cache_key()
        pieces = [piece for selection in selections for piece in selection.pieces]
        _fill(FeatureCache.open(folder), task, index, pieces)
        caches[precomputed.name] = FeatureCache.open(folder)
    inputs = {precomputed.input_name for precomputed in task.precomputed}
    sizes = {key: size for key, size in task.preprocessing.image_sizes.items() if key not in inputs}
    preprocessing = task.preprocessing.model_copy(update={"image_sizes": sizes})
    return RowReader(preprocessing, selections[0].target, caches)


def _fill(cache: FeatureCache, task: Task, index: int, pieces: list[Piece]) -> None:
    precomputed = task.precomputed[index]
    lacking = []
    for piece in pieces:
        missing = cache.missing(piece.table([])["hash"].to_pylist())
        if missing.any():
            lacking.append(dataclasses.replace(piece, indices=piece.indices[missing]))
    total = sum(len(piece.indices) for piece in lacking)
    if not total:
        say(f"Reusing the stored {precomputed.name}")
        return
    say(f"Computing {precomputed.name} for {total} images")
    size = precomputed.image_size
    should_export = total >= _FEWEST_IMAGES_TO_EXPORT

    def store(task: Task, rows: Rows) -> Rows:
        nonlocal should_export
        if should_export and task.device.type == "cpu":
            should_export = False
            with contextlib.suppress(ExportFailed):
                export_encoders(task.precomputed[index].network)
        cache.write(rows["hash"].tolist(), task.precomputed[index](rows["pixels"]))
        return {"hash": rows["hash"]}

    done = 0
    with progress_bar(f"Computing {precomputed.name}", total) as show:
        for stored in run_model(task, lacking, lambda piece: squares_of(piece, size), store):
            show(done := done + len(stored["hash"]))
